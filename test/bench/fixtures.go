package main

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"edgeproxy.io/edgeproxy/test/rig"
)

// Of the Services of Fleet and Many Services, one in scopedEvery is scoped, and
// each has a slice of serviceEndpoints.
const (
	scopedEvery      = 10
	serviceEndpoints = 10
)

func serviceName(i int) string { return fmt.Sprintf("service-%05d", i) }

func sliceName(service string) string { return service + "-x7k2p" }

// createServices creates those from first up to, but without, end.
func (s *site) createServices(ctx context.Context, first, end int) error {
	return s.each(ctx, "creating Services", end-first, writers, func(ctx context.Context, i int) error {
		i += first
		service, index := rig.Service(namespace, serviceName(i)), i
		if i%scopedEvery == scopedEvery-1 {
			// Counted apart, so that every group gets some of the scoped endpoints.
			service, index = rig.ScopedService(namespace, serviceName(i)), i/scopedEvery
		}
		_, err := s.createService(ctx, service, index, serviceEndpoints)
		return err
	})
}

// createApps creates the ConfigMap and the Secret of some applications, of about 1 kB each.
func (s *site) createApps(ctx context.Context, count int) error {
	return s.each(ctx, "creating ConfigMaps and Secrets", count, writers, func(ctx context.Context, app int) error {
		var text strings.Builder
		for line := range 12 {
			fmt.Fprintf(&text, "setting-%d: %s\n", line, noise(appName(app), line))
		}
		meta := metav1.ObjectMeta{Name: appName(app)}
		configMap := &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"config.yaml": text.String()}}
		if _, err := s.client.CoreV1().ConfigMaps(namespace).Create(ctx, configMap, metav1.CreateOptions{}); err != nil {
			return err
		}
		secret := &corev1.Secret{ObjectMeta: meta, StringData: map[string]string{"keys.yaml": text.String()}}
		_, err := s.client.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{})
		return err
	})
}

// toProtobuf encodes an object of a built-in kind as clients send it and etcd holds it.
func toProtobuf(o runtime.Object) ([]byte, error) {
	kinds, _, err := scheme.Scheme.ObjectKinds(o)
	if err != nil {
		return nil, err
	}
	o.GetObjectKind().SetGroupVersionKind(kinds[0])
	return runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), o)
}

// templatePod returns a running pod as the API server makes it, and removes it again.
func (s *site) templatePod(ctx context.Context) (*corev1.Pod, error) {
	client, place, pod := s.client.CoreV1().Pods(namespace), placement{account: "default"}, newPod()
	place.apply(pod)
	pod.Name, pod.UID = "template", ""
	pod, err := client.Create(ctx, pod, metav1.CreateOptions{FieldManager: "kube-controller-manager"})
	if err != nil {
		return nil, err
	}
	place.markRunning(pod)
	if pod, err = client.UpdateStatus(ctx, pod, metav1.UpdateOptions{FieldManager: "kubelet"}); err != nil {
		return nil, err
	}
	pod.ResourceVersion = ""
	return pod, client.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
}

// createPods creates running pods, and waits until the Node authoriser knows the
// last. They go straight into etcd, since two writes for each would take minutes.
func (s *site) createPods(ctx context.Context, count int, place func(int) placement) error {
	template, err := s.templatePod(ctx)
	if err != nil {
		return err
	}
	seeder := s.cluster.NewSeeder(writers)
	defer seeder.Close()
	create := func(ctx context.Context, i int) error {
		pod := template.DeepCopy()
		place(i).apply(pod)
		place(i).markRunning(pod)
		data, err := toProtobuf(pod)
		if err != nil {
			return err
		}
		return seeder.Put(ctx, "pods/"+namespace+"/"+pod.Name, data)
	}
	if err := s.each(ctx, "creating pods", count-1, writers, create); err != nil {
		return err
	}
	if err := create(ctx, count-1); err != nil {
		return err
	}
	last := place(count - 1)
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: "system:node:" + nodeName(last.node), Groups: []string{"system:nodes"},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: string(pods), Namespace: namespace, Name: last.name()},
	}}
	return rig.Poll(ctx, func() error {
		answer, err := s.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err == nil && !answer.Status.Allowed {
			return fmt.Errorf("%s may not yet get its pod %s", nodeName(last.node), last.name())
		}
		return err
	})
}
