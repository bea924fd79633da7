//go:build node

package noderig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"edgeproxy.io/edgeproxy/test/rig"
)

// DNSService is the reference site's Service for DNS, in kube-system. Its pods have that name as their k8s-app.
const DNSService = "site-dns"

// applyReferenceSite applies examples/site. There is no registry, so busybox and the
// machine's programs stand in for each image. DNS gets an address that tests know.
func (w *World) applyReferenceSite(t testing.TB) {
	t.Helper()
	pattern := filepath.Join(rig.Must(rig.Root())(t), "examples", "site", "*.yaml")
	for _, path := range rig.Must(filepath.Glob(pattern))(t) {
		for document := range strings.SplitSeq(string(rig.Must(os.ReadFile(path))(t)), "\n---\n") {
			object, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(document), nil, nil)
			rig.Check(t, err)
			switch object := object.(type) {
			case *appsv1.DaemonSet:
				replaceImage(t, &object.Spec.Template.Spec)
			case *corev1.Service:
				if object.Name == DNSService {
					object.Spec.ClusterIP = DNSAddress
				}
			}
			rig.Check(t, w.ApplyObjects(t.Context(), object))
		}
	}
}

// replaceImage mounts programs, since the runtime makes a whole copy of an image for each container.
func replaceImage(t testing.TB, spec *corev1.PodSpec) {
	t.Helper()
	pod := &corev1.Pod{Spec: *spec}
	container := &pod.Spec.Containers[0]
	container.Image = Image
	switch container.Command[0] {
	case "/coredns":
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "program", MountPath: "/coredns", ReadOnly: true})
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
			Name: "program", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: rig.Must(rig.Tool("coredns"))(t)}},
		})
	case "kube-proxy":
		rig.Check(t, Lend(pod, "kube-proxy"))
	case "/edgeproxy":
		// Unlike a release, a test's build needs the machine's C library.
		rig.Check(t, Lend(pod))
	}
	*spec = pod.Spec
}
