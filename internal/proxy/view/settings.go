package view

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/labels"

	"edgeproxy.io/edgeproxy/internal/wire/settings"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/filter"
)

// sendSettings tells a node that subscribes to pods which filters its agent is to
// run too.
func (cs *chainState) sendSettings(s *subscription) {
	if resource := s.store.Resource(); resource.Group != "" || resource.Resource != "pods" {
		return
	}
	session := s.stream.Session()
	var nodeLabels labels.Set
	if node := cs.stores[filter.Nodes()].Get(cache.Key{Name: session.Node()}); node != nil {
		nodeLabels = node.Labels()
	}
	next := settings.Settings{NodeLabels: map[string]string{}}
	for _, step := range cs.steps {
		runsOnAgent := step.Type == settings.LaunchPriority || step.Type == settings.Sidecar
		selected := step.NodeSelector == nil || step.NodeSelector.Matches(nodeLabels)
		if !runsOnAgent || !selected {
			continue
		}
		next.PodFilters = append(next.PodFilters, step.Type)
		for _, key := range step.Filter.Spec().NodeLabels {
			if nodeLabels.Has(key) {
				next.NodeLabels[key] = nodeLabels[key]
			}
		}
	}
	encoded, _ := json.Marshal(next) // it has only strings
	session.SetSettings(encoded)
}
