package deploy

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestRolloutRightsFollowTheSwitch(t *testing.T) {
	type rights struct {
		Rules    []rbacv1.PolicyRule
		Subjects []rbacv1.Subject
	}
	const role = name + "-rollout"
	rightsIn := func(all objects) (found rights) {
		for _, r := range ofKind[rbacv1.ClusterRole](t, all, "ClusterRole") {
			if r.Name == role {
				found.Rules = r.Rules
			}
		}
		for _, binding := range ofKind[rbacv1.ClusterRoleBinding](t, all, "ClusterRoleBinding") {
			if binding.RoleRef.Name == role {
				found.Subjects = slices.Concat(found.Subjects, binding.Subjects)
			}
		}
		return found
	}
	plain := rightsIn(parse(t, read(t, "../../configs/rbac/rollout.yaml")))
	if len(plain.Rules) == 0 || len(plain.Subjects) == 0 {
		t.Fatalf("configs/rbac/rollout.yaml grants %+v", plain)
	}
	for values, want := range map[string]rights{
		"config.controllers.rollout.enabled=true":                   plain,
		"config.controllers.rollout.enabled=true,rbac.create=false": {},
		"config.controllers.identitySync.enabled=true":              {},
	} {
		if diff := cmp.Diff(want, rightsIn(render(t, chart, "-n", "kube-system", "--set", values))); diff != "" {
			t.Errorf("--set %s (-want +chart):\n%s", values, diff)
		}
	}
}
