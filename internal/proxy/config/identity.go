package config

import (
	"encoding/json"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

// identityFilter is what an identity filter must agree on with the controller.
type identityFilter struct {
	CrossNamespace bool `json:"crossNamespace"`
	path           string
}

// noteIdentityFilter reads the options by their keys, as their Go type is the
// filter's own affair.
func (d *decoder) noteIdentityFilter(t filter.Type, path string, options any) {
	if t.Name() != "identity" {
		return
	}
	noted := identityFilter{path: path}
	if data, err := json.Marshal(options); err == nil && json.Unmarshal(data, &noted) == nil {
		d.identityFilters = append(d.identityFilters, noted)
	}
}

func (d *decoder) checkIdentityScope(controller IdentitySync) {
	for _, f := range d.identityFilters {
		if controller.Enabled && f.CrossNamespace != controller.CrossNamespace {
			d.addf(f.path+".crossNamespace", "is %t, but controllers.identitySync.crossNamespace is %t, so pods' identities and their assignments would differ; give both the same value",
				f.CrossNamespace, controller.CrossNamespace)
		}
	}
}
