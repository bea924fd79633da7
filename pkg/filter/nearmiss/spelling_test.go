package nearmiss

import "testing"

func TestSpelling(t *testing.T) {
	for _, c := range []struct {
		got, want     string
		typo, similar bool
	}{
		{"scope", "scope", false, false},
		{"Scope ", "scope", true, true},
		{"scpoe", "scope", true, true},
		{"scopes", "scope", true, true},
		{"store", "scope", false, false},
		{"tie", "tier", false, false},
		{"site-2", "site-1", false, false},
		{"kubeedge.io/service_topology", "apps.kubeedge.io/service-topology", false, true},
		{"topologyKeys", "openyurt.io/topologyKeys", false, true},
		{"openyurt.io/nodepool", "apps.openyurt.io/nodepool", false, true},
		{"CONTAINER_PRIORITY", "KRUISE_CONTAINER_PRIORITY", false, true},
		{"service.kubernetes.io/topology-mode", "openyurt.io/topologyKeys", false, false},
		{"apps.kubeedge.io/belonging-to", "apps.kubeedge.io/service-topology", false, false},
	} {
		if typo, similar := Typo(c.got, c.want), resembles(c.got, c.want); typo != c.typo || similar != c.similar {
			t.Errorf("%q for %q: Typo is %t and resembles is %t", c.got, c.want, typo, similar)
		}
	}
}
