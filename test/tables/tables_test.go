// Package tables compares the agent's tables with a real API server's.
package tables

import (
	"encoding/json"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"edgeproxy.io/edgeproxy/internal/agent/table"
	"edgeproxy.io/edgeproxy/test/rig"
)

func TestTablesMatchTheAPIServer(t *testing.T) {
	cluster := rig.NewCluster(t, rig.ClusterOptions{})
	createFixtures(t, cluster)
	createRandomPods(t, cluster)

	for prefix, resources := range map[string]string{
		"/api/v1": "pods nodes services endpoints configmaps secrets namespaces serviceaccounts events " +
			"persistentvolumes persistentvolumeclaims",
		"/apis/apps/v1":                "deployments replicasets daemonsets statefulsets",
		"/apis/batch/v1":               "jobs cronjobs",
		"/apis/coordination.k8s.io/v1": "leases",
		"/apis/discovery.k8s.io/v1":    "endpointslices",
		"/apis/events.k8s.io/v1":       "events",
		"/apis/networking.k8s.io/v1":   "servicecidrs",
		"/apis/node.k8s.io/v1":         "runtimeclasses",
		"/apis/storage.k8s.io/v1":      "csidrivers csinodes",
	} {
		for resource := range strings.FieldsSeq(resources) {
			gr := schema.GroupResource{Resource: resource}
			if prefix != "/api/v1" {
				gr.Group = path.Base(path.Dir(prefix))
			}
			t.Run(gr.String(), func(t *testing.T) {
				printer, ok := table.Builtin(gr)
				if !ok {
					t.Fatal("no printer")
				}
				compare(t, cluster, prefix+"/"+resource, printer)
			})
		}
	}
	t.Run("default", func(t *testing.T) { compare(t, cluster, "/api/v1/limitranges", table.Default()) })

	var crd struct {
		Spec struct {
			Versions []struct {
				Name                     string
				AdditionalPrinterColumns []table.Column
			}
		}
	}
	request := cluster.Client.Discovery().RESTClient().Get().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com")
	rig.Check(t, json.Unmarshal(rig.Must(request.DoRaw(t.Context()))(t), &crd))
	if len(crd.Spec.Versions) != 2 {
		t.Fatalf("versions: %v", crd.Spec.Versions)
	}
	for _, version := range crd.Spec.Versions {
		t.Run("custom "+version.Name, func(t *testing.T) {
			compare(t, cluster, "/apis/example.com/"+version.Name+"/widgets", table.Custom(version.AdditionalPrinterColumns))
		})
	}
}

func createFixtures(t *testing.T, cluster *rig.Cluster) {
	var list unstructured.UnstructuredList
	rig.Check(t, list.UnmarshalJSON(rig.Must(yaml.YAMLToJSON(rig.Must(os.ReadFile("testdata/objects.yaml"))(t)))(t)))
	for _, object := range list.Items {
		status, hasStatus := object.Object["status"]
		delete(object.Object, "status")
		rig.Check(t, cluster.Apply(t.Context(), string(rig.Must(object.MarshalJSON())(t))))
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		client := cluster.Dynamic.Resource(resource).Namespace("default")
		if kind := object.GetKind(); kind == "Node" || kind == "Namespace" || kind == "PersistentVolume" {
			client = cluster.Dynamic.Resource(resource)
		}
		if hasStatus {
			patch := rig.Must(json.Marshal(map[string]any{"status": status}))(t)
			rig.Must(client.Patch(t.Context(), object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}, "status"))(t)
		}
		if len(object.GetFinalizers()) > 0 {
			rig.Check(t, client.Delete(t.Context(), object.GetName(), metav1.DeleteOptions{}))
		}
	}
}

func compare(t *testing.T, cluster *rig.Cluster, collection string, printer table.Printer) {
	before := time.Now()
	body := rig.Must(cluster.Client.Discovery().RESTClient().Get().AbsPath(collection).Param("includeObject", "Object").
		SetHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").DoRaw(t.Context()))(t)
	after := time.Now()
	var want metav1.Table
	rig.Check(t, json.Unmarshal(body, &want))
	if diff := cmp.Diff(want.ColumnDefinitions, printer.Columns(), cmpopts.IgnoreFields(metav1.TableColumnDefinition{}, "Description")); diff != "" {
		t.Fatalf("columns (-API server +agent):\n%s", diff)
	}
	if len(want.Rows) == 0 {
		t.Fatal("no objects to compare")
	}
	for _, row := range want.Rows {
		// The API server read its clock at some moment during the request.
		diff := difference(t, row, printer, after)
		for now := before; diff != "" && now.Before(after); now = now.Add(500 * time.Millisecond) {
			diff = difference(t, row, printer, now)
		}
		if diff != "" {
			t.Errorf("cells (-API server +agent):\n%s\nof %s", diff, row.Object.Raw)
		}
	}
}

// difference compares cells as a client gets them, in JSON.
func difference(t *testing.T, row metav1.TableRow, printer table.Printer, now time.Time) string {
	var got []any
	rig.Check(t, json.Unmarshal(rig.Must(json.Marshal(rig.Must(printer.Cells(row.Object.Raw, now))(t)))(t), &got))
	return cmp.Diff(row.Cells, got)
}
