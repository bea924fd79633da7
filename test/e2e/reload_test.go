package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

const dropConfig = `filters: [{type: cel, resources: [configmaps], nodeSelector: tier=edge, match: "object.metadata.name == 'cloud'", drop: true}]`

func TestReload(t *testing.T) {
	for name, replace := range map[string]func(s *site, content []byte){
		"in place":  func(s *site, content []byte) { rig.Check(s, os.WriteFile(s.proxy.ConfigFile, content, 0o600)) },
		"by rename": func(s *site, content []byte) { rig.Check(s, rig.WriteFile(s.proxy.ConfigFile, content)) },
		// As kubelet updates a ConfigMap volume: the file is a link through ..data, which is swapped.
		"by symlink swap": func(s *site, content []byte) {
			link := func(target, name string) {
				rig.Check(s, os.Symlink(target, name+".new"))
				rig.Check(s, os.Rename(name+".new", name))
			}
			folder := rig.Must(os.MkdirTemp(s.proxy.Dir, "..version"))(s)
			rig.Check(s, os.WriteFile(filepath.Join(folder, "config.yaml"), content, 0o600))
			link(filepath.Base(folder), filepath.Join(s.proxy.Dir, "..data"))
			if _, err := os.Readlink(s.proxy.ConfigFile); err != nil {
				link("..data/config.yaml", s.proxy.ConfigFile)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "")
			selected, other := s.joinWriter(map[string]string{"tier": "edge"}), s.joinWriter(nil)
			selectedFeed, otherFeed := s.followConfigMaps(selected.Clients), s.followConfigMaps(other.Clients)
			s.put("cloud", "1")
			selectedFeed.expect(watch.Added, "cloud")
			otherFeed.expect(watch.Added, "cloud")
			s.fence(selectedFeed, otherFeed)

			plain := rig.Must(os.ReadFile(s.proxy.ConfigFile))(t)
			replace(s, fmt.Append(nil, string(plain), dropConfig))
			selectedFeed.expect(watch.Deleted, "cloud")
			replace(s, plain)
			selectedFeed.expect(watch.Added, "cloud")
			s.fence(selectedFeed, otherFeed)

			for e, objects := range map[*edge]float64{selected: 5, other: 3} {
				s.awaitMetric(s.proxy.Admin, objects, "edgeproxy_node_sent_objects_total", "node", e.Node)
				s.same("connections", e.link.Connections(), 1)
			}
		})
	}
}

func TestReloadFaults(t *testing.T) {
	s := newSite(t, dropConfig)
	e := s.joinWriter(map[string]string{"tier": "edge"})
	f := s.followConfigMaps(e.Clients)
	s.put("cloud", "1")
	const reloads, successful = "edgeproxy_config_reloads_total", "edgeproxy_config_last_reload_successful"

	// The file is unchanged, so only the signal can be the cause.
	rig.Check(t, s.proxy.Signal(syscall.SIGHUP))
	s.awaitMetric(s.proxy.Admin, 1, reloads, "result", "success")

	for want, spoil := range map[string]func() error{
		"bad-rule": func() error {
			return s.proxy.WriteConfig(`filters: [{type: cel, name: bad-rule, resources: [configmaps], match: "1 +", drop: true}]`)
		},
		"filterz":      func() error { return s.proxy.WriteConfig("filterz: []") },
		"empty":        func() error { return rig.WriteFile(s.proxy.ConfigFile, nil) },
		"no such file": func() error { return os.Remove(s.proxy.ConfigFile) },
	} {
		before := s.metric(s.proxy.Admin, reloads, "result", "failure")
		rig.Check(t, spoil())
		s.awaitAbove(s.proxy.Admin, before, reloads, "result", "failure")
		rig.Check(t, s.proxy.AwaitLog(t.Context(), want))
		s.awaitMetric(s.proxy.Admin, 0, successful)
		rig.Check(t, s.proxy.Ready(t.Context()))
		s.fence(f)
	}

	s.reload("gracePeriod: 7m")
	f.expect(watch.Added, "cloud")
	s.contains("the log", s.proxy.Log(), `only after a restart" keys=[gracePeriod]`)
	s.awaitMetric(s.proxy.Admin, 1, successful)
	s.same("connections", e.link.Connections(), 1)
}

func TestMisspeltResourceIsLogged(t *testing.T) {
	s := newSite(t, "")
	group := unique("spelling") + ".example.com"
	s.defineGadgets(group)
	s.reload(`filters: [{type: strip}, {type: cel, name: hide, resources: [configmaps, gadgets.` + group + `, gadget.` + group + `], drop: true}]`)
	rig.Check(t, s.proxy.AwaitLog(t.Context(), "filter=hide resource=gadget."+group))
	s.same("warnings", strings.Count(s.proxy.Log(), "that the cluster does not serve"), 1)
}

func TestReloadsNeverExposeWhatBothChainsHide(t *testing.T) {
	// A mixture of the two chains would hide nothing: each drops by its own mark.
	// The second also needs informers that the first lets go.
	chain := func(mark string) string {
		config := fmt.Sprintf(`
filters:
  - {type: cel, name: mark, resources: [configmaps], patch: "[{'op': 'add', 'path': '/data/mark', 'value': '%s'}]"}
  - {type: cel, name: hide, resources: [configmaps], match: "object.data.mark == '%[1]s' && object.data.value.startsWith('classified')", drop: true}`, mark)
		if mark == "b" {
			config += "\n  - type: topology"
		}
		return config + "\ngracePeriod: 1s"
	}
	s := newSite(t, chain("a"))
	e := s.joinWriter(nil)
	f := s.followConfigMaps(e.Clients)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var churn errgroup.Group
	churn.Go(func() error {
		// Objects keep crossing between hidden and shown.
		for i := 0; ctx.Err() == nil && i < 5000; i++ {
			name, value := fmt.Sprint("object-", i%7), []string{"classified", "open"}[i%2]
			if err := cluster.ApplyObjects(t.Context(), &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name}, Data: map[string]string{"value": fmt.Sprint(value, i)},
			}); err != nil {
				return err
			}
			r, err := s.try(t.Context(), e.Clients, "GET", s.core("configmaps/"+name), "")
			if err != nil || strings.Contains(r.body, "classified") {
				return fmt.Errorf("a get gave %s (%w)", r.body, err)
			}
		}
		return nil
	})
	until := func(done func(name, mark string) bool) {
		for {
			kind, object := f.next()
			s.lacks(string(kind), dataOf(object, "value"), "classified")
			if done(object.GetName(), dataOf(object, "mark")) {
				return
			}
		}
	}
	for i := range 20 {
		want := []string{"b", "a"}[i%2]
		s.reload(chain(want))
		until(func(_, mark string) bool { return mark == want })
	}
	stop()
	rig.Check(t, churn.Wait())
	s.put("last", "open")
	until(func(name, _ string) bool { return name == "last" })
	s.same("connections", e.link.Connections(), 1)
}
