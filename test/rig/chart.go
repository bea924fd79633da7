package rig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// Helm runs Helm with none of the user's settings, and with no cluster unless args name one.
func Helm(t testing.TB, args ...string) (string, error) {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), Must(Tool("helm"))(t), args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir()}, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("helm %s: %w\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return string(out), err
}

// NewChartProxy runs the proxy with the files, flags and account of the chart's
// Deployment. Only the addresses differ: it listens on loopback, unless listen is set.
func (c *Cluster) NewChartProxy(t testing.TB, namespace, name, listen string) *Proxy {
	t.Helper()
	root := t.TempDir()
	pod := Must(c.Client.AppsV1().Deployments(namespace).Get(t.Context(), name, metav1.GetOptions{}))(t).Spec.Template.Spec
	c.mount(t, namespace, pod, root)
	args := pod.Containers[0].Args
	path := filepath.Join(root, strings.TrimPrefix(args[1], "--config="))

	var config map[string]any
	Check(t, yaml.Unmarshal(Must(os.ReadFile(path))(t), &config))
	for _, key := range []string{"listen", "admin", "peers"} {
		delete(config, key)
	}
	if listen != "" {
		config["listen"] = listen
	}
	// The rig keeps the config in a folder of its own.
	files := config["tls"].(map[string]any)
	for key, file := range files {
		files[key] = filepath.Join(filepath.Dir(path), file.(string))
	}
	token := Must(c.ServiceAccountToken(t.Context(), namespace, pod.ServiceAccountName))(t)
	return c.NewProxy(t, ProxyOptions{
		Config: string(Must(yaml.Marshal(config))(t)), Flags: args[2:], Kubeconfig: Must(c.WithToken(token))(t).Kubeconfig,
		Env: podIPOf(pod.Containers[0]),
	})
}

// podIPOf sets the variable that a container takes from its pod's address.
func podIPOf(container corev1.Container) []string {
	at := slices.IndexFunc(container.Env, func(v corev1.EnvVar) bool {
		return v.ValueFrom != nil && v.ValueFrom.FieldRef != nil && v.ValueFrom.FieldRef.FieldPath == "status.podIP"
	})
	if at < 0 {
		return nil
	}
	return []string{container.Env[at].Name + "=127.0.0.1"}
}

// mount lays out the pod's volumes below root, as kubelet would.
func (c *Cluster) mount(t testing.TB, namespace string, pod corev1.PodSpec, root string) {
	t.Helper()
	volumes := map[string]corev1.Volume{}
	for _, volume := range pod.Volumes {
		volumes[volume.Name] = volume
	}
	for _, mount := range pod.Containers[0].VolumeMounts {
		if mount.SubPath != "" {
			t.Errorf("the mount %s has a subPath, so it would never be updated", mount.Name)
		}
		files := map[string][]byte{}
		if volume := volumes[mount.Name]; volume.Secret != nil {
			files = Must(c.Client.CoreV1().Secrets(namespace).Get(t.Context(), volume.Secret.SecretName, metav1.GetOptions{}))(t).Data
		} else {
			data := Must(c.Client.CoreV1().ConfigMaps(namespace).Get(t.Context(), volume.ConfigMap.Name, metav1.GetOptions{}))(t).Data
			for _, item := range volume.ConfigMap.Items {
				files[item.Path] = []byte(data[item.Key])
			}
			for key, value := range data {
				if volume.ConfigMap.Items == nil {
					files[key] = []byte(value)
				}
			}
		}
		Check(t, os.MkdirAll(filepath.Join(root, mount.MountPath), 0o700))
		for file, content := range files {
			Check(t, WriteFile(filepath.Join(root, mount.MountPath, file), content))
		}
	}
}
