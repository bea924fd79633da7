package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// noise returns 64 hexadecimal digits that depend on the arguments alone.
func noise(kind string, i int) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, kind, i)))
}

func uidOf(kind string, i int) types.UID {
	id := noise(kind, i)
	return types.UID(id[:8] + "-" + id[8:12] + "-" + id[12:16] + "-" + id[16:20] + "-" + id[20:32])
}

// placement is what tells one pod from another.
type placement struct {
	serial, app, node int
	account           string
}

// appName also names the application's ConfigMap and Secret.
func appName(app int) string { return fmt.Sprintf("app-%03d", app) }

func (p placement) owner() string  { return appName(p.app) + "-" + noise("template", p.app)[:10] }
func (p placement) name() string   { return fmt.Sprintf("%s-%05d", p.owner(), p.serial) }
func (p placement) uid() types.UID { return uidOf("pod", p.serial) }

// apply makes a copy of any pod from newPod into this one.
func (p placement) apply(pod *corev1.Pod) {
	app, id, owner := appName(p.app), noise("template", p.app), &pod.OwnerReferences[0]
	ownerUID := uidOf("owner", p.app)
	for _, entry := range pod.ManagedFields {
		entry.FieldsV1.SetRawBytes(bytes.ReplaceAll(entry.FieldsV1.GetRawBytes(), []byte(owner.UID), []byte(ownerUID)))
	}
	owner.Name, owner.UID = p.owner(), ownerUID
	pod.Name, pod.GenerateName, pod.UID = p.name(), p.owner()+"-", p.uid()
	pod.Labels["app.kubernetes.io/name"], pod.Labels["pod-template-hash"], pod.Annotations["checksum/config"] = app, id[:10], id
	spec := &pod.Spec
	spec.NodeName, spec.ServiceAccountName, spec.DeprecatedServiceAccount = nodeName(p.node), p.account, p.account
	spec.Containers[0].Image = "registry.example.com/shop/" + app + ":1.24.3"
	spec.Volumes[0].ConfigMap.Name, spec.Volumes[1].Secret.SecretName = app, app
}

// newPod builds a pod of a Deployment, which has yet to be placed. Admission adds
// the token volume and the usual tolerations.
func newPod() *corev1.Pod {
	probe := func(path string) *corev1.Probe {
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString("http")}}}
	}
	resources := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: quantity.MustParse(cpu), corev1.ResourceMemory: quantity.MustParse(memory)}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Labels:          map[string]string{"app.kubernetes.io/part-of": "shop"},
			Annotations:     map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": "8080"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Controller: new(true), BlockOwnerDeletion: new(true)}},
		},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{{
				Name: "app", Args: []string{"--config=/etc/app/config.yaml"},
				Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}},
				Env: []corev1.EnvVar{
					{Name: "LOG_LEVEL", Value: "info"},
					{Name: "UPSTREAM", Value: "http://stock.default.svc:80"},
					{Name: "POD_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
				},
				Resources:     corev1.ResourceRequirements{Requests: resources("50m", "64Mi"), Limits: resources("500m", "256Mi")},
				LivenessProbe: probe("/healthz"), ReadinessProbe: probe("/readyz"),
				VolumeMounts:    []corev1.VolumeMount{{Name: "config", MountPath: "/etc/app", ReadOnly: true}, {Name: "keys", MountPath: "/etc/keys", ReadOnly: true}},
				SecurityContext: &corev1.SecurityContext{RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false)},
			}},
			Volumes: []corev1.Volume{
				{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{}}},
				{Name: "keys", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{}}},
			},
		},
	}
}

// markRunning fills in the status that a kubelet would.
func (p placement) markRunning(pod *corev1.Pod) {
	now, status, container := metav1.Now(), &pod.Status, pod.Spec.Containers[0]
	status.Phase, status.StartTime = corev1.PodRunning, &now
	status.HostIP, status.PodIP = "192.0.2.10", podAddress(p.serial)
	status.HostIPs, status.PodIPs = []corev1.HostIP{{IP: status.HostIP}}, []corev1.PodIP{{IP: status.PodIP}}
	status.Conditions = nil
	for _, kind := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: container.Name, Ready: true, Started: new(true), Image: container.Image,
		ImageID: container.Image + "@sha256:" + noise("image", p.app), ContainerID: "containerd://" + noise("container", p.serial),
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
	}}
}

func flipReadiness(pod *corev1.Pod) {
	container := &pod.Status.ContainerStatuses[0]
	container.Ready = !container.Ready
	status, reason := corev1.ConditionFalse, "ContainersNotReady"
	if container.Ready {
		status, reason = corev1.ConditionTrue, ""
	}
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Type == corev1.PodReady || c.Type == corev1.ContainersReady {
			c.Status, c.Reason, c.LastTransitionTime = status, reason, metav1.Now()
		}
	}
}
