package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheIdentityFilterAndControllerAgreeOnScope(t *testing.T) {
	for _, tt := range []struct{ controller, filters, want string }{
		{"enabled: true", "{type: identity}", ""},
		{"enabled: true, crossNamespace: true", "{type: identity, crossNamespace: true}", ""},
		{"enabled: true, crossNamespace: true", "{type: strip}", ""},
		{"crossNamespace: true", "{type: identity}", ""},
		{"enabled: true, crossNamespace: true", "{type: identity}", "c.yaml:4: filters[0].crossNamespace: is false, but"},
		{"enabled: true", "{type: identity}, {type: identity, name: wide, crossNamespace: true}", "c.yaml:4: filters[1].crossNamespace: is true, but"},
	} {
		text := fmt.Sprintf("%scontrollers: {identitySync: {%s}}\nfilters: [%s]\n", head, tt.controller, tt.filters)
		_, err := Parse("c.yaml", []byte(text), registry(t))
		if (err == nil) != (tt.want == "") || !strings.Contains(fmt.Sprint(err), tt.want) {
			t.Errorf("%s: got %v, want %q", text, err, tt.want)
		}
	}
}
