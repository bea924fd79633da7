// Package settings is what a proxy tells an agent about its config, so that the
// agent can act on it without the link. It travels as JSON in a Settings record.
package settings

// Settings are those of one node.
type Settings struct {
	// PodFilters are the types of the filters that apply to the node and that an
	// agent can run too. An agent ignores those that it does not know.
	PodFilters []string `json:"podFilters,omitempty"`
	// NodeLabels are those of the node's labels that these filters read.
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	// SiteNotice, if it is not zero, asks the agent to fetch its roster again. Such a
	// record has nothing else, and goes only to an agent that has fetched it before.
	SiteNotice uint64 `json:"siteNotice,omitempty"`
}

// The filter types that PodFilters may name.
const (
	LaunchPriority = "launch-priority"
	Sidecar        = "sidecar"
)
