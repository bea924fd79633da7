package deploy

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestAutonomysRightsFollowItsSwitch(t *testing.T) {
	const role, on = name + "-autonomy", "config.controllers.autonomy.enabled=true"
	rights := func(all objects) (rules []rbacv1.PolicyRule, subjects []rbacv1.Subject) {
		for _, r := range ofKind[rbacv1.ClusterRole](t, all, "ClusterRole") {
			if r.Name == role {
				rules = append(rules, r.Rules...)
			}
		}
		for _, b := range ofKind[rbacv1.ClusterRoleBinding](t, all, "ClusterRoleBinding") {
			if b.RoleRef.Name == role {
				subjects = append(subjects, b.Subjects...)
			}
		}
		return rules, subjects
	}
	enabled := render(t, chart, "-n", "kube-system", "--set", on)
	rules, subjects := rights(enabled)
	wantRules, wantSubjects := rights(parse(t, read(t, "../../configs/rbac/autonomy.yaml")))
	if diff := cmp.Diff(wantRules, rules) + cmp.Diff(wantSubjects, subjects); diff != "" || len(rules) == 0 || len(subjects) == 0 {
		t.Errorf("%d rules and %d subjects (-configs/rbac +chart):\n%s", len(rules), len(subjects), diff)
	}
	if !slices.ContainsFunc(ofKind[rbacv1.Role](t, enabled, "Role"), func(r rbacv1.Role) bool { return r.Name == name+"-leader-election" }) {
		t.Error("autonomy alone has no right to the Lease")
	}
	for _, values := range []string{"config.controllers.identitySync.enabled=true", on + ",rbac.create=false"} {
		if rules, subjects := rights(render(t, chart, "--set", values)); len(rules)+len(subjects) > 0 {
			t.Errorf("--set %s grants %v to %v", values, rules, subjects)
		}
	}
}
