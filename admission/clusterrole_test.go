package admission

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/config"
)

func TestClusterRoleGuard(t *testing.T) {
	// role is aggregated, with one rule per verb, owned by owner.
	role := func(owner string, verbs ...string) *rbacv1.ClusterRole {
		r := &rbacv1.ClusterRole{AggregationRule: &rbacv1.AggregationRule{}}
		for _, verb := range verbs {
			r.Rules = append(r.Rules, rbacv1.PolicyRule{Verbs: []string{verb}})
		}
		if owner != "" {
			r.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: owner, FieldsV1: metav1.NewFieldsV1(`{"f:rules":{}}`)}}
		}
		return r
	}
	plain := func(r *rbacv1.ClusterRole) *rbacv1.ClusterRole { r.AggregationRule = nil; return r }
	edited := func(r *rbacv1.ClusterRole) *rbacv1.ClusterRole {
		r.Labels, r.Annotations = map[string]string{"a": "b"}, map[string]string{"c": "d"}
		r.AggregationRule.ClusterRoleSelectors = []metav1.LabelSelector{{MatchLabels: r.Labels}}
		return r
	}
	const controller = "clusterrole-aggregation-controller"

	for name, tc := range map[string]struct {
		manager      string
		stored, sent *rbacv1.ClusterRole
		want         *rbacv1.ClusterRole // nil: as sent
	}{
		"other rules":      {"sync", role(controller, "get"), role("sync", "list"), role(controller, "get")},
		"no rules":         {"sync", role(controller, "get"), role(""), role(controller, "get")},
		"none stored":      {"sync", role(""), role("sync", "list"), role("")},
		"no managedFields": {"", role("", "get"), role(""), role("", "get")},
		"only rules are kept": {
			"sync", role(controller, "get"), edited(role("sync", "list")), edited(role(controller, "get")),
		},
		"adding to unaggregated ones": {"sync", role("sync", "get"), role("sync", "get", "list"), role("sync", "get")},
		"removing unaggregated ones":  {"admin", role("sync", "get", "list"), role("admin", "list"), nil},
		"the controller":              {controller, role(controller, "get"), role(""), nil},
		"same rules":                  {"sync", role(controller, "get"), edited(role(controller, "get")), nil},
		"aggregation removed":         {"sync", role(controller, "get"), plain(role("sync", "list")), nil},
		"aggregation added":           {"sync", plain(role("sync", "get")), role(""), nil},
		"creation":                    {"sync", nil, role("sync", "get"), nil},
	} {
		t.Run(name, func(t *testing.T) {
			call := guardCall[rbacv1.ClusterRole]{kind: "ClusterRole", manager: tc.manager, sent: tc.sent, stored: tc.stored}
			answer, got := call.send(t, guardServer(config.Enforce))
			warning := "keep the stored rules"
			if tc.want == nil {
				tc.want, warning = tc.sent, ""
			}
			if diff := cmp.Diff(tc.want, got, cmpopts.EquateEmpty()); diff != "" || !answer.Allowed {
				t.Errorf("allowed = %t; -want +got:\n%s", answer.Allowed, diff)
			}
			wantGuardWarning(t, answer, warning)
		})
	}
}
