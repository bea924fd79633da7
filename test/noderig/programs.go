//go:build node

package noderig

import (
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

// Lend puts tools, such as kubectl or kube-proxy, on the PATH of the containers
// of a pod from Node.Pod, in place of an image that would hold them. The
// machine's own programs and libraries come too, read-only: kube-proxy runs nft
// or iptables.
func Lend(pod *corev1.Pod, tools ...string) error {
	sources := map[string]string{}
	for _, dir := range []string{"/usr", "/lib", "/lib64", "/etc/alternatives"} {
		if _, err := os.Stat(dir); err == nil {
			sources[dir] = dir
		}
	}
	for _, tool := range tools {
		path, err := rig.Tool(tool)
		if err != nil {
			return err
		}
		sources[filepath.Join("/tools", tool)] = path
	}
	var mounts []corev1.VolumeMount
	for target, source := range sources {
		name := "lent" + strings.ReplaceAll(target, "/", "-")
		mounts = append(mounts, corev1.VolumeMount{Name: name, MountPath: target, ReadOnly: true})
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
			Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: source}},
		})
	}
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		container.VolumeMounts = append(container.VolumeMounts, mounts...)
		container.Env = append(container.Env, corev1.EnvVar{Name: "PATH", Value: "/tools:/bin:/usr/sbin"})
	}
	return nil
}

// KubeProxyPod builds kube-proxy as kubeadm runs it: in kube-system, as the
// service account kube-proxy, with config.conf and kubeconfig.conf from the
// ConfigMap kube-proxy. The config must choose mode, and leave the kernel's
// settings alone. The pod counts as the one kube-proxy of the namespaces.
func (n *Node) KubeProxyPod(mode ProxyMode) (*corev1.Pod, error) {
	n.proxyMode = mode
	container := Container("kube-proxy", "exec kube-proxy --config=/var/lib/kube-proxy/config.conf --hostname-override="+n.Name)
	container.SecurityContext = &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN"}}}
	container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "kube-proxy", MountPath: "/var/lib/kube-proxy"})
	pod := n.Pod("kube-system", "kube-proxy-"+n.Name, container)
	pod.Spec.ServiceAccountName = "kube-proxy"
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "kube-proxy", VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "kube-proxy"}},
	}})
	return pod, Lend(pod, "kube-proxy")
}
