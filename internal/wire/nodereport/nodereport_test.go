package nodereport

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func TestAReportIsSmallAndComesBackWhole(t *testing.T) {
	sent := Report{Version: "v1.2.3-4-gabcdef0", CertificateExpires: 1_800_000_000, StoreFailing: true}
	if got, err := Decode(sent.Encode()); got != sent || err != nil || len(sent.Encode()) > 64 {
		t.Errorf("%s is read as %+v, with %v", sent.Encode(), got, err)
	}
}

func TestANodesWordIsSafeToPrint(t *testing.T) {
	got, err := Decode(Report{Version: "a b\n\x1b[2J" + strings.Repeat("x", 1000), CertificateExpires: 1 << 62}.Encode())
	if err != nil || len(got.Version) != maxVersion || !strings.HasPrefix(got.Version, "a_b__[2Jx") {
		t.Errorf("got %+v and %v", got, err)
	}
	if _, err := json.Marshal(time.Unix(got.CertificateExpires, 0).UTC()); err != nil {
		t.Error(err)
	}
}
