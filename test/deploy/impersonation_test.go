package deploy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestConstrainedImpersonationReplacesTheWideRight(t *testing.T) {
	impersonation := func(args ...string) (rights []string) {
		for _, role := range ofKind[rbacv1.ClusterRole](t, render(t, chart, args...), "ClusterRole") {
			for _, rule := range role.Rules {
				for _, verb := range rule.Verbs {
					if strings.HasPrefix(verb, "impersonate") {
						rights = append(rights, fmt.Sprint(verb, " ", slices.Concat(rule.APIGroups, rule.Resources, rule.ResourceNames, rule.NonResourceURLs)))
					}
				}
			}
		}
		return rights
	}
	wide := []string{"impersonate [ users]", "impersonate [ groups system:nodes]"}
	if diff := cmp.Diff(wide, impersonation("--kube-version", "1.36.0")); diff != "" {
		t.Errorf("by default (-want +got):\n%s", diff)
	}

	const on = "rbac.constrainedImpersonation=true"
	narrow := []string{"impersonate:arbitrary-node [authentication.k8s.io nodes]"}
	for _, verb := range []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"} {
		narrow = append(narrow, "impersonate-on:arbitrary-node:"+verb+" [* *]")
	}
	narrow = append(narrow, "impersonate-on:arbitrary-node:get [*]")
	if diff := cmp.Diff(narrow, impersonation("--kube-version", "v1.36.1-vendor.2", "--set", on)); diff != "" {
		t.Errorf("constrained (-want +got):\n%s", diff)
	}

	_, err := helm(t, "template", name, chart, "--kube-version", "1.34.3", "--set", on)
	if !strings.Contains(fmt.Sprint(err), "lacks this feature") {
		t.Errorf("on 1.34: got %v", err)
	}
}
