package guard

import (
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/internal/inputlimit/inputtest"
)

func TestAPatchThatExpandsIsNotDecoded(t *testing.T) {
	for mediaType, body := range map[string]string{
		jsonPatch: "[" + strings.Repeat("{},", 1_000_000) + "{}]",
		merge:     `{"status":` + inputtest.JSON()["empty maps"].Text + "}",
		apply:     inputtest.YAML()["aliases of a scalar"].Text,
	} {
		var got string
		c := guardCase{request: "PATCH " + node + "/status", mediaType: mediaType, body: body, raw: true, stored: labelled}
		if allocated := inputtest.Allocated(func() { got = c.decide(t) }); !strings.HasPrefix(got, "error 413") || allocated > 16<<20 {
			t.Errorf("%s: got %.200s, after allocating %d MiB", mediaType, got, allocated>>20)
		}
	}
}
