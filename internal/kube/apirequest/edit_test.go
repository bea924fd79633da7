package apirequest_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

func wireField(number protowire.Number, content ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(content...))
}

func wireOf(t *testing.T, m interface{ Marshal() ([]byte, error) }) []byte {
	t.Helper()
	data, err := m.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// podFromNewerClient has extra in the pod itself, in its metadata and in its container.
func podFromNewerClient(t *testing.T, extra []byte) []byte {
	t.Helper()
	const metadata, spec, containers = 1, 2, 2
	meta := metav1.ObjectMeta{Name: "a", ResourceVersion: "9", CreationTimestamp: metav1.Unix(1000, 0)}
	raw := slices.Concat(
		wireField(metadata, wireOf(t, &meta), extra),
		wireField(spec, wireField(containers, wireOf(t, &corev1.Container{Name: "main", Image: "app"}), extra)),
		extra)
	return append([]byte("k8s\x00"), wireOf(t, &runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Pod"}, Raw: raw})...)
}

func TestEditBodyKeepsNewerFields(t *testing.T) {
	newer := wireField(999, []byte("from the future"))
	inContainer := func(pod map[string]any, key string, value any) map[string]any {
		return cow.Set(pod, []any{cow.Set(cow.Map(cow.List(pod, "spec", "containers")[0]), value, key)}, "spec", "containers")
	}
	for name, c := range map[string]struct {
		edit    func(map[string]any) map[string]any
		refused bool
	}{
		"nothing":             {edit: func(pod map[string]any) map[string]any { return pod }},
		"the version":         {edit: func(pod map[string]any) map[string]any { return cow.Set(pod, "7", "metadata", "resourceVersion") }},
		"an annotation":       {edit: func(pod map[string]any) map[string]any { return cow.Set(pod, "b", "metadata", "annotations", "a") }},
		"a container's field": {edit: func(pod map[string]any) map[string]any { return inContainer(pod, "workingDir", "/") }},
		"a field without a number": {
			edit: func(pod map[string]any) map[string]any { return inContainer(pod, "newer", "x") }, refused: true,
		},
		"a list whose items cannot be matched": {
			edit: func(pod map[string]any) map[string]any {
				return cow.Set(pod, cow.Append(cow.Map(pod, "spec"), "containers", map[string]any{"name": "second"}), "spec")
			},
			refused: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			body := podFromNewerClient(t, newer)
			pod, err := apirequest.DecodeBody(runtime.ContentTypeProtobuf, body)
			if err != nil {
				t.Fatal(err)
			}
			want := c.edit(pod)
			if mediaType, _, err := apirequest.EditBody(runtime.ContentTypeProtobuf, podFromNewerClient(t, nil), want); mediaType != runtime.ContentTypeJSON {
				t.Errorf("without newer fields the result is %q, %v", mediaType, err)
			}

			mediaType, edited, err := apirequest.EditBody(runtime.ContentTypeProtobuf, body, want)
			if c.refused {
				if !apierrors.IsUnsupportedMediaType(err) {
					t.Errorf("got %v, want a 415", err)
				}
				return
			}
			got, decodeErr := apirequest.DecodeBody(mediaType, edited)
			if diff := cmp.Diff(want, got); err != nil || decodeErr != nil || diff != "" {
				t.Errorf("errors %v and %v; the pod differs (-want +got):\n%s", err, decodeErr, diff)
			}
			if n := bytes.Count(edited, newer); n != 3 {
				t.Errorf("%d of 3 newer fields are left", n)
			}
		})
	}
}
