package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestFilteredCopyCannotDamageTheOriginal(t *testing.T) {
	s := newSite(t, `
filters:
  - type: topology
  - {type: cel, name: site-name, resources: [configmaps], patch: "[{'op': 'add', 'path': '/data/site', 'value': node.name}]"}
  - type: strip`)
	e := s.joinWriter(inGroup(unique("north")))
	s.grant(e.user(), fullRule("discovery.k8s.io", "endpointslices"))
	s.publish(e.Node, newNode(t, nil))
	s.put("site", "1")
	s.awaitAddresses(e, "10.0.0.1")

	for filter, path := range map[string]string{"topology": s.grouped("discovery.k8s.io/v1", "endpointslices/web"), "site-name": s.core("configmaps/site")} {
		s.run(filter, func(s *site) {
			original, filtered := s.get(cluster.Clients, path), s.get(e.Clients, path).is(http.StatusOK)
			for name, r := range map[string]reply{
				"PUT":                   s.send(e.Clients, http.MethodPut, path, filtered.body),
				"PUT without a version": s.send(e.Clients, http.MethodPut, path, filtered.with("", "metadata", "resourceVersion")),
				"merge":                 s.patch(e.Clients, path, mergePatch, filtered.body),
				"strategic":             s.patch(e.Clients, path, strategicPatch, filtered.body),
				"apply":                 s.patch(e.Clients, path, applyPatch, filtered.with("", "metadata", "managedFields")),
				"JSON":                  s.patch(e.Clients, path, jsonPatch, `[{"op":"replace","path":"","value":`+filtered.body+`}]`),
			} {
				if err := r.mismatch(http.StatusForbidden, "the filter "+filter); err != nil {
					s.Errorf("%s: %v", name, err)
				}
			}
			s.same("the stored object", s.get(cluster.Clients, path).body, original.body)

			s.patch(e.Clients, path, mergePatch, `{"metadata":{"annotations":{"note":"1"}}}`).is(http.StatusOK)
			s.same("the stored content", s.get(cluster.Clients, path).is(http.StatusOK, "note").field("[endpoints,data]"), original.field("[endpoints,data]"))
		})
	}
	s.run("protobuf", func(s *site) {
		client := s.typed(e.Clients, runtime.ContentTypeProtobuf).DiscoveryV1().EndpointSlices(s.namespace)
		_, err := client.Update(s.Context(), rig.Must(client.Get(s.Context(), "web", metav1.GetOptions{}))(s), metav1.UpdateOptions{})
		s.contains("the error", fmt.Sprint(err), "the filter topology")
	})
}

func TestWhatStripRemovedIsRestored(t *testing.T) {
	s := newSite(t, "filters: [{type: strip, fields: [/endpoints/*/hostname, /metadata/annotations/log]}]")
	e := s.join(nil)
	s.grant(e.user(), fullRule("discovery.k8s.io", "endpointslices"))
	// Each write sets the label "written" in a stripped copy.
	label := func(r reply) string { return r.with("yes", "metadata", "labels", "written") }
	for name, write := range map[string]func(s *site, path string, stripped reply){
		"PUT": func(s *site, path string, stripped reply) {
			s.send(e.Clients, http.MethodPut, path, label(stripped)).is(http.StatusOK)
		},
		"protobuf PUT": func(s *site, _ string, stripped reply) {
			client := s.typed(e.Clients, runtime.ContentTypeProtobuf).DiscoveryV1().EndpointSlices(s.namespace)
			slice := rig.Must(client.Get(s.Context(), stripped.field("metadata.name"), metav1.GetOptions{}))(s)
			slice.Labels = map[string]string{"written": "yes"}
			rig.Must(client.Update(s.Context(), slice, metav1.UpdateOptions{}))(s)
		},
		"merge patch": func(s *site, path string, stripped reply) {
			s.patch(e.Clients, path, mergePatch, label(stripped)).is(http.StatusOK)
		},
		"strategic patch": func(s *site, path string, stripped reply) {
			s.patch(e.Clients, path, strategicPatch, label(stripped)).is(http.StatusOK)
		},
		"JSON patch": func(s *site, path string, stripped reply) {
			s.patch(e.Clients, path, jsonPatch, `[{"op":"replace","path":"","value":`+label(stripped)+`}]`).is(http.StatusOK)
		},
		"apply patch": func(s *site, path string, stripped reply) {
			s.patch(e.Clients, path, applyPatch, label(stripped)).is(http.StatusOK)
		},
	} {
		s.run(name, func(s *site) {
			name := unique("slice")
			s.apply(`
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  namespace: NAMESPACE
  name: %s
  annotations: {log: long, kubectl.kubernetes.io/last-applied-configuration: "{}"}
addressType: IPv4
endpoints: [{addresses: [10.0.0.1], hostname: one}, {addresses: [10.0.0.2], hostname: two}]`, name)
			path := s.grouped("discovery.k8s.io/v1", "endpointslices/"+name)
			stripped := s.get(e.Clients, path).is(http.StatusOK)
			for _, text := range []string{"hostname", "long", "last-applied", "managedFields"} {
				s.lacks("the node's copy", stripped.body, text)
			}
			write(s, path, stripped)
			stored := s.get(cluster.Clients, path).is(http.StatusOK, `"written":"yes"`, `"log":"long"`, `"manager":"rig"`)
			s.same("the stored host names", stored.field("endpoints.#.hostname"), `["one","two"]`)
			s.contains("the stored annotations", stored.field("metadata.annotations"), "last-applied")
		})
	}
}

func TestRaisedVersions(t *testing.T) {
	s := newSite(t, "")
	e := s.joinWriter(nil)
	writes := map[string]func(s *site, path string, from reply) reply{
		"put": func(s *site, path string, from reply) reply {
			return s.send(e.Clients, http.MethodPut, path, from.with("2", "data", "value"))
		},
		"merge": func(s *site, path string, from reply) reply {
			return s.patch(e.Clients, path, mergePatch, `{"metadata":{"resourceVersion":"`+from.version()+`"},"data":{"value":"2"}}`)
		},
		"strategic": func(s *site, path string, from reply) reply {
			return s.patch(e.Clients, path, strategicPatch, `{"metadata":{"resourceVersion":"`+from.version()+`"},"data":{"value":"2"}}`)
		},
		"json": func(s *site, path string, from reply) reply {
			return s.patch(e.Clients, path, jsonPatch,
				`[{"op":"replace","path":"/metadata/resourceVersion","value":"`+from.version()+`"},{"op":"add","path":"/data/value","value":"2"}]`)
		},
		"apply": func(s *site, path string, from reply) reply {
			return s.patch(e.Clients, path, applyPatch, reply{site: s, body: from.with("2", "data", "value")}.with("", "metadata", "managedFields"))
		},
		"protobuf": func(s *site, path string, from reply) reply {
			var configMap corev1.ConfigMap
			rig.Check(s, json.Unmarshal([]byte(from.with("2", "data", "value")), &configMap))
			return s.sendProtobuf(e.Clients, http.MethodPut, path, &configMap)
		},
		"delete-protobuf": func(s *site, path string, from reply) reply {
			options := metav1.NewRVDeletionPrecondition(from.version())
			options.APIVersion, options.Kind = "v1", "DeleteOptions"
			return s.sendProtobuf(e.Clients, http.MethodDelete, path, options)
		},
		"delete": func(s *site, path string, from reply) reply {
			return s.send(e.Clients, http.MethodDelete, path, `{"apiVersion":"v1","kind":"DeleteOptions","preconditions":{"resourceVersion":"`+from.version()+`"}}`)
		},
	}
	f := s.followConfigMaps(e.Clients)
	for name := range writes {
		s.put(name, "1")
		f.expect(watch.Added, name)
	}
	// A rule comes and goes. The feed checks that each version rises, though no object changes.
	changeView := func(config, want string) {
		s.reload(config)
		for range writes {
			kind, object := f.next()
			s.same("the event and what the rule adds", []any{kind, dataOf(object, "added")}, []any{watch.Modified, want})
		}
	}
	changeView(`filters: [{type: cel, resources: [configmaps], patch: "[{'op': 'add', 'path': '/data/added', 'value': 'yes'}]"}]`, "yes")
	filtered := map[string]reply{}
	for name := range writes {
		filtered[name] = s.get(e.Clients, s.core("configmaps/"+name)).is(http.StatusOK, "added")
	}
	changeView("", "")
	// The translation outlasts the agent.
	rig.Check(t, e.Stop(t.Context()))
	rig.Check(t, e.Restart(t.Context()))
	rig.Check(t, e.AwaitReady(t.Context()))

	for name, write := range writes {
		s.run(name, func(s *site) {
			path := s.core("configmaps/" + name)
			original, current := s.get(cluster.Clients, path), s.get(e.Clients, path)
			if s.number(current.version()) <= s.number(filtered[name].version()) {
				s.Fatalf("a get has version %s, after %s", current.version(), filtered[name].version())
			}
			write(s, path, filtered[name]).is(http.StatusConflict)
			write(s, path, original).is(http.StatusConflict)
			written := write(s, path, current).is(http.StatusOK)
			if strings.HasPrefix(name, "delete") {
				s.get(cluster.Clients, path).is(http.StatusNotFound)
				return
			}
			s.same("the stored data", s.stored(name).Data, map[string]string{"value": "2"})
			write(s, path, current).is(http.StatusConflict)
			write(s, path, written).is(http.StatusOK)
		})
	}
}

func TestRootCAHasTheAgentsAppended(t *testing.T) {
	s := newSite(t, "")
	e, bundle := s.joinWriter(nil), string(cluster.CA.CertPEM)
	f := s.followConfigMaps(e.Clients)
	for _, name := range []string{rootCA, "other"} {
		s.apply("apiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: NAMESPACE, name: %s}\ndata: {ca.crt: %q}", name, bundle)
	}
	both, path := bundle+string(e.Config.CAData), s.core("configmaps/"+rootCA)
	s.same("the bundle in a watch", dataOf(f.expect(watch.Added, rootCA), "ca.crt"), both)
	s.same("another ConfigMap", dataOf(f.expect(watch.Added, "other"), "ca.crt"), bundle)
	s.same("the bundle in a list", s.get(e.Clients, s.core("configmaps")).field(`items.0.data.ca\.crt`), both)
	local := s.get(e.Clients, path)
	s.same("the bundle in a get", local.field(`data.ca\.crt`), both)

	s.send(e.Clients, http.MethodPut, path, local.body).is(http.StatusForbidden, "would store the CA")
	s.patch(e.Clients, path, mergePatch, local.body).is(http.StatusForbidden, "would store the CA")
	s.same("the stored bundle", s.stored(rootCA).Data["ca.crt"], bundle)

	// As kubectl replace --force does.
	s.remove(rootCA)
	s.send(e.Clients, http.MethodPost, s.core("configmaps"), local.with("", "metadata", "resourceVersion")).is(http.StatusForbidden, "would store the CA")
}

// No subscription tells the agent that these copies are outdated, and the proxy
// no longer has a filter to check them against.
func TestLiveCopyFromBeforeAViewChangeConflicts(t *testing.T) {
	s := newSite(t, `
filters:
  - {type: cel, resources: [configmaps], match: "object.metadata.name != 'stripped'", patch: "[{'op': 'remove', 'path': '/data/value'}]"}
  - {type: strip, fields: [/data/value]}`)
	e := s.joinWithoutWatch()
	copies := map[string]reply{}
	for _, name := range []string{"got", "listed", "stripped", "kept"} {
		s.put(name, "1")
		if name != "listed" {
			copies[name] = s.get(e.Clients, s.core("configmaps/"+name)).is(http.StatusOK)
		}
	}
	copies["listed"] = reply{site: s, body: s.get(e.Clients, s.core("configmaps?fieldSelector=metadata.name%3Dlisted")).field("items.0")}
	s.cut(e)
	rig.Check(t, e.Restart(t.Context()))
	s.same("the version from the store", s.get(e.Clients, s.core("configmaps/kept")).version(), copies["kept"].version())
	s.reload("")
	s.restore(e)

	for name, old := range copies {
		s.run(name, func(s *site) {
			path := s.core("configmaps/" + name)
			s.send(e.Clients, http.MethodPut, path, old.body).is(http.StatusConflict)
			s.patch(e.Clients, path, mergePatch, `{"metadata":{"resourceVersion":"`+old.version()+`"},"data":null}`).is(http.StatusConflict)
			s.patch(e.Clients, path, jsonPatch, `[{"op":"replace","path":"/metadata/resourceVersion","value":"`+old.version()+`"}]`).is(http.StatusConflict)

			current := s.get(e.Clients, path)
			s.same("a dry run's version", s.patch(e.Clients, path+"?dryRun=All", mergePatch, `{"data":null}`).version(), current.version())
			s.send(e.Clients, http.MethodPut, path, old.body).is(http.StatusConflict)
			s.send(e.Clients, http.MethodPut, path, current.with("2", "data", "other")).is(http.StatusOK)
			s.same("the stored data", s.stored(name).Data, map[string]string{"value": "1", "other": "2"})
		})
	}

	s.run("the version rises when a filter begins", func(s *site) {
		before := s.get(e.Clients, s.core("configmaps/got"))
		s.reload(maskConfig)
		if after := s.get(e.Clients, s.core("configmaps/got")).is(http.StatusOK, "masked"); s.number(after.version()) <= s.number(before.version()) {
			s.Errorf("a get has version %s, after %s", after.version(), before.version())
		}
	})
}

// A pod's collection does not hear of a change between the agent's start and the pod's next list.
func TestCopyFromAnOutdatedCollectionConflicts(t *testing.T) {
	s := newSite(t, maskConfig)
	e := s.join(nil)
	app, path := s.account(e, "app", fullRule("", "configmaps")), s.core("configmaps/a")
	s.put("a", "1")
	listed := reply{site: s, body: s.await(app, s.core("configmaps"), http.StatusOK, "masked").field("items.0")}
	s.patch(app, path+"?dryRun=All", mergePatch, `{"metadata":{"resourceVersion":"`+listed.version()+`"}}`).is(http.StatusOK)
	rig.Check(t, e.Restart(t.Context()))
	rig.Check(t, e.AwaitReady(t.Context()))
	s.reload("")
	s.send(app, http.MethodPut, path, listed.body).is(http.StatusConflict)

	current := s.get(app, path)
	s.send(app, http.MethodPut, path, listed.body).is(http.StatusConflict)
	s.same("the version in a new list", s.await(app, s.core("configmaps"), http.StatusOK, `"value":"1"`).field("items.0.metadata.resourceVersion"), current.version())
	s.send(app, http.MethodPut, path, current.with("2", "data", "value")).is(http.StatusOK)
}

// While the view stays, a filtered copy's version is the cluster's in every form.
func TestFilteredCopyKeepsItsVersion(t *testing.T) {
	s := newSite(t, `filters: [{type: cel, resources: [deployments.apps], patch: "[{'op': 'add', 'path': '/spec/minReadySeconds', 'value': 7}]"}]`)
	e := s.join(nil)
	s.grant(e.user(), fullRule("apps", "deployments", "deployments/scale", "deployments/status"))
	s.apply(deploymentManifest)
	path := s.grouped("apps/v1", "deployments/app")
	want := s.get(cluster.Clients, path).version()
	for _, suffix := range []string{"", "/scale", "/status", ""} {
		s.same("the version of app"+suffix, s.get(e.Clients, path+suffix).is(http.StatusOK).version(), want)
	}
	s.same("the version in a list", s.get(e.Clients, s.grouped("apps/v1", "deployments")).field("items.0.metadata.resourceVersion"), want)
	s.patch(e.Clients, path, mergePatch, `{"metadata":{"resourceVersion":"`+want+`"},"spec":{"replicas":2}}`).is(http.StatusOK)
}
