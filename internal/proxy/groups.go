package proxy

import "slices"

// groupLabels returns the keys of the labels that name a node's groups: those that
// the running topology filters read, and metrics.groupLabels. It returns nil only
// while no chain runs, when they are not known.
func (p *proxy) groupLabels() []string {
	steps, running := p.views.Steps()
	if !running {
		return nil
	}
	keys := append([]string{}, p.Config.Metrics.GroupLabels...)
	for _, step := range steps {
		if step.Type == "topology" {
			keys = append(keys, step.Filter.Spec().NodeLabels...)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
