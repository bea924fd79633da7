package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/test/rig"
)

// proxySetup is how a proxy differs from one that has the filters of the sample
// config, an administrator's identity and every other setting at its default.
type proxySetup struct {
	Filters       []map[string]any `json:"filters"` // after the sample's
	DeniedNodes   []string         `json:"deniedNodes,omitempty"`
	GracePeriod   string           `json:"gracePeriod,omitempty"`
	AccessRecheck string           `json:"accessRecheck,omitempty"`

	kubeconfig string
}

func (s *site) proxyConfig(setup proxySetup) (string, error) {
	root, err := rig.Root()
	if err != nil {
		return "", err
	}
	data, err := os.ReadFile(filepath.Join(root, "configs", "edgeproxy.yaml"))
	if err != nil {
		return "", err
	}
	var sample proxySetup
	if err := yaml.Unmarshal(data, &sample); err != nil {
		return "", fmt.Errorf("read the sample config: %w", err)
	}
	var types []string
	for _, filter := range sample.Filters {
		types = append(types, fmt.Sprint(filter["type"]))
	}
	s.chain = strings.Join(types, ", ")
	setup.Filters = append(sample.Filters, setup.Filters...)
	data, err = json.Marshal(setup)
	return string(data), err
}

func (s *site) startProxy(ctx context.Context, setup proxySetup) (*rig.Proxy, error) {
	s.logf("starting the proxy")
	config, err := s.proxyConfig(setup)
	if err != nil {
		return nil, err
	}
	return s.cluster.StartProxy(ctx, rig.ProxyOptions{Config: config, Binary: s.binary, Kubeconfig: setup.kubeconfig})
}
