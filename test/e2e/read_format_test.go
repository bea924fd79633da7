package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/test/rig"
)

const readAsTable = "application/json;as=Table;v=v1;g=meta.k8s.io"

// readGadgetDefinition takes the API group.
const readGadgetDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns: [{name: Colour, type: string, jsonPath: .spec.colour}]
      selectableFields: [{jsonPath: .spec.colour}]
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {colour: {type: string}, serial: {type: integer}}}
`

func (r *reader) gadgets() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: r.group, Version: "v1", Resource: "gadgets"}
}

// cells returns a table's rows by column name, without Age, which moves.
func (r *reader) cells(table *metav1.Table) (rows []map[string]string) {
	r.Helper()
	for _, row := range table.Rows {
		if len(row.Cells) != len(table.ColumnDefinitions) {
			r.Fatalf("a row has the cells %v for the columns %v", row.Cells, table.ColumnDefinitions)
		}
		cells := map[string]string{}
		for i, column := range table.ColumnDefinitions {
			cells[column.Name] = fmt.Sprint(row.Cells[i])
		}
		delete(cells, "Age")
		rows = append(rows, cells)
	}
	return rows
}

func (r *reader) table(path string) *metav1.Table {
	r.Helper()
	var table metav1.Table
	r.equal("status of "+path, r.getJSON(path, readAsTable, &table), http.StatusOK)
	r.equal("type of "+path, table.TypeMeta, metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "Table"})
	return &table
}

func (r *reader) testTables() {
	r.put("a", "1", "")
	for query, kind := range map[string]string{"": "PartialObjectMetadata", "?includeObject=Object": "ConfigMap", "?includeObject=None": ""} {
		table := r.table(r.path("configmaps" + query))
		r.version(table.ResourceVersion)
		if len(table.Rows) != 1 {
			r.Fatalf("table%s has the rows %v, want one", query, table.Rows)
		}
		var object metav1.PartialObjectMetadata
		if raw := table.Rows[0].Object.Raw; raw != nil {
			rig.Check(r, json.Unmarshal(raw, &object))
		}
		r.equal("kind of the row's object in table"+query, object.Kind, kind)
	}

	rig.Check(r, cluster.ApplyObjects(r.Context(), r.pod("app", r.node), rig.Service(r.namespace, "web"),
		rig.EndpointSlice(r.namespace, "web-1", "web", rig.Endpoint("10.0.0.1", r.node))))
	direct := *r
	direct.Clients = cluster.Clients
	for _, path := range []string{
		r.path("configmaps"), r.path("configmaps/a"), r.path("pods"), r.path("services"),
		"/apis/discovery.k8s.io/v1/namespaces/" + r.namespace + "/endpointslices",
	} {
		var want, got []map[string]string
		rig.Eventually(r, func() error {
			if want, got = r.cells(direct.table(path)), r.cells(r.table(path)); len(want) != 1 || len(got) != 1 {
				return fmt.Errorf("%s has %d rows, and %d in the cluster; want 1", path, len(got), len(want))
			}
			return nil
		})
		r.equal("cells of "+path, got, want)
	}
}

func (r *reader) testTableWatch() {
	r.put("a", "1", "")
	_, _, body := r.open(r.path("configmaps?watch=true"), readAsTable)
	events := json.NewDecoder(body)
	var columns []metav1.TableColumnDefinition
	expect := func(kind watch.EventType) {
		r.Helper()
		var event struct {
			Type   watch.EventType
			Object metav1.Table
		}
		rig.Check(r, events.Decode(&event))
		// Only the first event must define the columns.
		if columns == nil {
			columns = event.Object.ColumnDefinitions
		}
		event.Object.ColumnDefinitions = columns
		r.equal("event", event.Type, kind)
		r.equal("cells", r.cells(&event.Object), []map[string]string{{"Name": "a", "Data": "1"}})
	}
	expect(watch.Added)
	r.remove("a")
	expect(watch.Deleted)
}

func (r *reader) testMetadata() {
	r.put("a", "1", "tier=edge")
	var raw unstructured.UnstructuredList
	r.getJSON(r.path("configmaps"), "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io", &raw)
	r.equal("kind", raw.GetKind(), "PartialObjectMetadataList")
	r.equal("names", r.names(&raw), "a")
	for _, item := range raw.Items {
		r.equal("data", item.Object["data"], nil)
	}

	// This client asks for protobuf.
	client := rig.Must(metadata.NewForConfig(r.Config))(r).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(r.namespace)
	r.equal("labels", rig.Must(client.Get(r.Context(), "a", metav1.GetOptions{}))(r).Labels, map[string]string{"tier": "edge"})
	list := rig.Must(client.List(r.Context(), metav1.ListOptions{}))(r)
	r.equal("names", r.names(list), "a")
	w := rig.Must(client.Watch(r.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion}))(r)
	r.put("a", "1", "tier=cloud")
	r.equal("labels in the event", r.expect(w, watch.Modified, "a").GetLabels(), map[string]string{"tier": "cloud"})
}

func (r *reader) testProtobuf() {
	r.put("a", "1", "tier=edge")
	for path, want := range map[string]string{
		"configmaps":            runtime.ContentTypeProtobuf,
		"configmaps/a":          runtime.ContentTypeProtobuf,
		"configmaps?watch=true": runtime.ContentTypeProtobuf + ";stream=watch",
	} {
		_, contentType, _ := r.open(r.path(path), runtime.ContentTypeProtobuf+", application/json")
		r.equal("content type of "+path, contentType, want)
	}

	for _, stream := range []string{runtime.ContentTypeProtobuf + ";stream=watch", "application/json;stream=watch"} {
		status, _, _ := r.open(r.path("configmaps?watch=true"), stream)
		r.equal("status of a watch as "+stream, status, http.StatusOK)
	}

	config := rest.CopyConfig(r.Config)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	client := rig.Must(kubernetes.NewForConfig(config))(r).CoreV1().ConfigMaps(r.namespace)
	var asJSON corev1.ConfigMapList
	r.getJSON(r.path("configmaps"), "application/json", &asJSON)
	list := rig.Must(client.List(r.Context(), metav1.ListOptions{}))(r)
	r.equal("difference from JSON", readDiff(asJSON.Items, list.Items), "")
	r.equal("value", rig.Must(client.Get(r.Context(), "a", metav1.GetOptions{}))(r).Data["value"], "1")
	w := rig.Must(client.Watch(r.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion}))(r)
	r.put("a", "2", "")
	r.expectValue(w, watch.Modified, "a", "2")
}

func (r *reader) testCustomResources() {
	const serial = int64(1<<53 + 1) // which a float64 cannot hold
	put := func(name, colour string) {
		r.Helper()
		rig.Check(r, cluster.Apply(r.Context(), fmt.Sprintf(
			`{"apiVersion": "%s/v1", "kind": "Gadget", "metadata": {"namespace": %q, "name": %q}, "spec": {"colour": %q, "serial": %d}}`,
			r.group, r.namespace, name, colour, serial)))
	}
	gadgets := r.gadgets()
	client := r.Dynamic.Resource(gadgets).Namespace(r.namespace)
	put("a", "red")
	put("b", "blue")
	r.awaitNames(gadgets, r.namespace, metav1.ListOptions{}, "a b")
	r.awaitNames(gadgets, r.namespace, metav1.ListOptions{FieldSelector: "spec.colour=blue"}, "b")

	list := rig.Must(client.List(r.Context(), metav1.ListOptions{}))(r)
	r.equal("kind", list.GetKind(), "GadgetList")
	r.equal("spec", list.Items[0].Object["spec"], map[string]any{"colour": "red", "serial": serial})

	path := "/apis/" + r.group + "/v1/namespaces/" + r.namespace + "/gadgets"
	r.equal("cells", r.cells(r.table(path)), []map[string]string{{"Name": "a", "Colour": "red"}, {"Name": "b", "Colour": "blue"}})
	_, contentType, _ := r.open(path, runtime.ContentTypeProtobuf+", application/json")
	r.equal("content type where protobuf is preferred", contentType, "application/json")
	status, _, _ := r.open(path, runtime.ContentTypeProtobuf)
	r.equal("status where only protobuf is accepted", status, http.StatusNotAcceptable)

	w := rig.Must(client.Watch(r.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}))(r)
	put("a", "green")
	r.expect(w, watch.Modified, "a")
}

func (r *reader) testDiscovery() {
	r.equal("version", rig.Must(r.Client.Discovery().ServerVersion())(r), rig.Must(cluster.Client.Discovery().ServerVersion())(r))
	for _, groupVersion := range []string{"v1", "discovery.k8s.io/v1", r.group + "/v1"} {
		r.equal("resources of "+groupVersion,
			rig.Must(r.Client.Discovery().ServerResourcesForGroupVersion(groupVersion))(r),
			rig.Must(cluster.Client.Discovery().ServerResourcesForGroupVersion(groupVersion))(r))
	}
	rig.Eventually(r, func() error {
		groups, err := r.Client.Discovery().ServerGroups()
		if err == nil && !slices.ContainsFunc(groups.Groups, func(g metav1.APIGroup) bool { return g.Name == r.group }) {
			return fmt.Errorf("no %s among the groups", r.group)
		}
		return err
	})
}
