package table

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

func services() Printer {
	return typed(func(s *corev1.Service, now time.Time) []any {
		ip := s.Spec.ClusterIP
		if len(s.Spec.ClusterIPs) > 0 {
			ip = s.Spec.ClusterIPs[0]
		}
		ports := joined(s.Spec.Ports, func(p corev1.ServicePort) string {
			if p.NodePort > 0 {
				return fmt.Sprintf("%d:%d/%s", p.Port, p.NodePort, p.Protocol)
			}
			return fmt.Sprintf("%d/%s", p.Port, p.Protocol)
		})
		return []any{
			s.Name, string(s.Spec.Type), cmp.Or(ip, none), externalAddresses(s), cmp.Or(ports, none),
			since(s.CreationTimestamp, now), labels.FormatLabels(s.Spec.Selector),
		}
	}, nameColumn(),
		text("Type", "How the Service is exposed."),
		text("Cluster-IP", "Its address inside the cluster."),
		text("External-IP", "Its addresses outside the cluster."),
		text("Port(s)", "Its ports, each with any node port."),
		ageColumn(),
		wide("Selector", "The labels of its pods."))
}

func externalAddresses(s *corev1.Service) string {
	switch s.Spec.Type {
	case corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort:
		return cmp.Or(strings.Join(s.Spec.ExternalIPs, ","), none)
	case corev1.ServiceTypeExternalName:
		return s.Spec.ExternalName
	case corev1.ServiceTypeLoadBalancer:
		balancers := each(s.Status.LoadBalancer.Ingress, func(i corev1.LoadBalancerIngress) string { return cmp.Or(i.IP, i.Hostname) })
		balancers = sets.List(sets.New(balancers...).Delete(""))
		return cmp.Or(strings.Join(slices.Concat(balancers, s.Spec.ExternalIPs), ","), "<pending>")
	}
	return unknown
}

//nolint:staticcheck // Endpoints are deprecated, and still served.
func endpoints() Printer {
	return typed(func(e *corev1.Endpoints, now time.Time) []any {
		var targets []string
		for _, subset := range e.Subsets {
			if len(subset.Ports) == 0 {
				targets = append(targets, each(subset.Addresses, func(a corev1.EndpointAddress) string { return a.IP })...)
			}
			for _, port := range subset.Ports {
				for _, a := range subset.Addresses {
					targets = append(targets, net.JoinHostPort(a.IP, strconv.Itoa(int(port.Port))))
				}
			}
		}
		shown := firstFew(targets)
		if len(e.Subsets) == 0 {
			shown = none
		}
		return []any{e.Name, shown, since(e.CreationTimestamp, now)}
	}, nameColumn(), text("Endpoints", "The ready addresses and their ports."), ageColumn())
}

func endpointSlices() Printer {
	return typed(func(s *discoveryv1.EndpointSlice, now time.Time) []any {
		ports := each(s.Ports, func(p discoveryv1.EndpointPort) string {
			if p.Port != nil {
				return strconv.Itoa(int(*p.Port))
			}
			return ptr.Deref(p.Name, "*")
		})
		var addresses []string
		for _, e := range s.Endpoints {
			addresses = append(addresses, e.Addresses...)
		}
		return []any{
			s.Name, string(s.AddressType), cmp.Or(firstFew(ports), unset), cmp.Or(firstFew(addresses), unset),
			since(s.CreationTimestamp, now),
		}
	}, nameColumn(),
		text("AddressType", "The family of its addresses."),
		text("Ports", "The ports of every endpoint."),
		text("Endpoints", "The addresses, ready or not."),
		ageColumn())
}

func serviceCIDRs() Printer {
	return typed(func(c *networkingv1.ServiceCIDR, now time.Time) []any {
		return []any{c.Name, strings.Join(c.Spec.CIDRs, ","), since(c.CreationTimestamp, now)}
	}, nameColumn(), text("CIDRs", "The ranges that Services take addresses from."), ageColumn())
}
