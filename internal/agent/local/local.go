// Package local is what a node knows better than the cluster, and the pure
// functions that lay it over the proxy's objects.
//
// The agent has three layers. Upstream is exactly what the proxy sent. Local is
// this package: kubelet's reports on its pods, those of the site's other nodes, the
// proxy's settings, and the addresses by which the agent reaches the proxy. Served is
// what the Serve methods make of the two. Each returns its input itself when it has
// nothing to change.
//
// Nothing here is safe for concurrent use. The store's lock guards it.
package local

import (
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/wire/settings"
)

// Bucket has the layer on disk; docs/store.md gives the format.
const Bucket = "local"

const (
	bootKey      = "boot"
	settingsKey  = "settings"
	routesKey    = "routes"
	reportPrefix = "pod/"
)

// Layer is one node's local knowledge.
type Layer struct {
	node string
	disk disk.Writer

	boot     string
	settings settings.Settings
	routes   []Route
	pods     map[types.NamespacedName]*clusterPod
	reports  map[types.NamespacedName]*report
	peers    map[string]*peer
}

// New returns an empty layer for the named node.
func New(node string, w disk.Writer) *Layer {
	return &Layer{
		node: node, disk: w,
		pods: map[types.NamespacedName]*clusterPod{}, reports: map[types.NamespacedName]*report{}, peers: map[string]*peer{},
	}
}

// Load takes one record of Bucket.
func (l *Layer) Load(key string, value []byte) error {
	switch key {
	case bootKey:
		l.boot = string(value)
		return nil
	case settingsKey:
		return json.Unmarshal(value, &l.settings)
	case routesKey:
		return json.Unmarshal(value, &l.routes)
	}
	pod, isReport := strings.CutPrefix(key, reportPrefix)
	namespace, name, named := strings.Cut(pod, "/")
	if !isReport || !named {
		return fmt.Errorf("%q is no key of the local layer", key)
	}
	r := &report{doubt: doubt{doubted: true}}
	if err := json.Unmarshal(value, r); err != nil {
		return err
	}
	l.reports[types.NamespacedName{Namespace: namespace, Name: name}] = r
	return nil
}

// Start follows Load and SetPod for all that the disk had. boot identifies this
// run of the machine; see BootID. If that is a new one, the stored pods are not
// running, whatever their statuses say.
func (l *Layer) Start(boot string) {
	for key := range l.reports {
		if l.pods[key] == nil {
			l.dropReport(key)
		}
	}
	if boot == l.boot {
		return
	}
	if l.boot != "" && boot != "" {
		for key := range l.pods {
			l.rebooted(key)
		}
	}
	l.boot = boot
	l.disk.Write(disk.Put(Bucket, bootKey, []byte(boot)))
}

// SetSettings takes the proxy's settings, and reports whether they are new.
func (l *Layer) SetSettings(s settings.Settings) (changed bool) {
	encoded := disk.JSON(s)
	if encoded == disk.JSON(l.settings) {
		return false
	}
	l.settings = s
	l.disk.Write(disk.Put(Bucket, settingsKey, []byte(encoded)))
	return true
}
