package main

import (
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const replicasPerApp = 100

// noise returns 64 hexadecimal digits that depend on the arguments alone.
func noise(kind string, i int) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, kind, i)))
}

// newPod builds a pod of a Deployment. Admission adds the token volume and the
// usual tolerations.
func newPod(i int, node string) *corev1.Pod {
	app := fmt.Sprintf("app-%03d", i/replicasPerApp)
	id := noise("template", i/replicasPerApp)
	owner := app + "-" + id[:10]
	probe := func(path string) *corev1.Probe {
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString("http")}}}
	}
	resources := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: quantity.MustParse(cpu), corev1.ResourceMemory: quantity.MustParse(memory)}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("%s-%05d", owner, i), GenerateName: owner + "-",
			Labels:      map[string]string{"app.kubernetes.io/name": app, "app.kubernetes.io/part-of": "shop", "pod-template-hash": id[:10]},
			Annotations: map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": "8080", "checksum/config": id},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: "apps/v1", Kind: "ReplicaSet", Name: owner, Controller: new(true), BlockOwnerDeletion: new(true),
				UID: types.UID(id[10:18] + "-" + id[18:22] + "-" + id[22:26] + "-" + id[26:30] + "-" + id[30:42]),
			}},
		},
		Spec: corev1.PodSpec{
			NodeName: node,
			Containers: []corev1.Container{{
				Name: "app", Image: "registry.example.com/shop/" + app + ":1.24.3", Args: []string{"--config=/etc/app/config.yaml"},
				Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}},
				Env: []corev1.EnvVar{
					{Name: "LOG_LEVEL", Value: "info"},
					{Name: "UPSTREAM", Value: "http://stock.default.svc:80"},
					{Name: "POD_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
				},
				Resources:     corev1.ResourceRequirements{Requests: resources("50m", "64Mi"), Limits: resources("500m", "256Mi")},
				LivenessProbe: probe("/healthz"), ReadinessProbe: probe("/readyz"),
				VolumeMounts:    []corev1.VolumeMount{{Name: "config", MountPath: "/etc/app", ReadOnly: true}},
				SecurityContext: &corev1.SecurityContext{RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false)},
			}},
			Volumes: []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{
				ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: app}},
			}}},
		},
	}
}

// markRunning fills in the status that a kubelet would.
func markRunning(pod *corev1.Pod, i int) {
	now, status, container := metav1.Now(), &pod.Status, pod.Spec.Containers[0]
	status.Phase, status.StartTime = corev1.PodRunning, &now
	status.HostIP, status.PodIP = "192.0.2.10", podAddress(i)
	status.HostIPs, status.PodIPs = []corev1.HostIP{{IP: status.HostIP}}, []corev1.PodIP{{IP: status.PodIP}}
	status.Conditions = nil
	for _, kind := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: container.Name, Ready: true, Started: new(true), Image: container.Image,
		ImageID: container.Image + "@sha256:" + noise("image", i/replicasPerApp), ContainerID: "containerd://" + noise("container", i),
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
