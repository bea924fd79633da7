package rig

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GroupLabel is the node label by which the topology filter groups by default.
const GroupLabel = "apps.kubeedge.io/belonging-to"

// Service builds a Service on port 80. It has no selector, so no controller
// touches its slices.
func Service(namespace, name string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP}}},
	}
}

// ScopedService builds a Service whose endpoints stay within a node group.
func ScopedService(namespace, name string) *corev1.Service {
	service := Service(namespace, name)
	service.Annotations = map[string]string{"apps.kubeedge.io/service-topology": "range-nodegroup"}
	return service
}

// Endpoint builds a ready endpoint on a node, or on none if node is empty.
func Endpoint(address, node string) discoveryv1.Endpoint {
	endpoint := discoveryv1.Endpoint{
		Addresses:  []string{address},
		Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
	}
	if node != "" {
		endpoint.NodeName = &node
	}
	return endpoint
}

// EndpointSlice builds an IPv4 slice of a Service, with target port 8080.
func EndpointSlice(namespace, name, service string, endpoints ...discoveryv1.Endpoint) *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080)), Protocol: new(corev1.ProtocolTCP)}},
		Endpoints:   endpoints,
	}
}

// Addresses returns the sorted addresses in some slices.
func Addresses(endpointSlices ...discoveryv1.EndpointSlice) []string {
	var addresses []string
	for i := range endpointSlices {
		for _, endpoint := range endpointSlices[i].Endpoints {
			addresses = append(addresses, endpoint.Addresses...)
		}
	}
	slices.Sort(addresses)
	return addresses
}

// ServiceAddresses lists the slices of a Service and returns their sorted addresses.
func (c *Clients) ServiceAddresses(ctx context.Context, namespace, service string) ([]string, error) {
	list, err := c.Client.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service})
	if err != nil {
		return nil, err
	}
	return Addresses(list.Items...), nil
}

// AwaitAddresses waits until the slices of a Service hold exactly these addresses.
func (c *Clients) AwaitAddresses(ctx context.Context, namespace, service string, want ...string) error {
	want = slices.Sorted(slices.Values(want))
	return Poll(ctx, func() error {
		got, err := c.ServiceAddresses(ctx, namespace, service)
		if err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("service %s/%s has the addresses %v, want %v", namespace, service, got, want)
		}
		return err
	})
}
