package test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// syncedRole is an aggregated ClusterRole, and a sync tool that wants other rules in it than its source role gives.
type syncedRole struct {
	client *warnedClient
	want   *rbacv1.ClusterRole
}

func readRule(resource string) []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{resource}, Verbs: []string{"get"}}}
}

func aggregating(group string) *rbacv1.AggregationRule {
	return &rbacv1.AggregationRule{
		ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{"group": group}}},
	}
}

func sourceRole(group, resource string) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: group + "-" + resource, Labels: map[string]string{"group": group}},
		Rules:      readRule(resource),
	}
}

func newSyncedRole(t *testing.T, c *sandboxCluster, name string) *syncedRole {
	r := &syncedRole{client: newWarnedClient(t, c), want: &rbacv1.ClusterRole{
		TypeMeta:   metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole"},
		ObjectMeta: metav1.ObjectMeta{Name: name}, AggregationRule: aggregating(name), Rules: readRule("nodes"),
	}}
	c.create(t, sourceRole(name, "pods"), r.want.DeepCopy())
	r.waitGrants(t, "pods")
	return r
}

func (r *syncedRole) get(t *testing.T) *rbacv1.ClusterRole {
	t.Helper()
	role, err := r.client.RbacV1().ClusterRoles().Get(t.Context(), r.want.Name, metav1.GetOptions{})
	must(t, err)
	return role
}

func grantedResources(role *rbacv1.ClusterRole) string {
	var resources []string
	for _, rule := range role.Rules {
		resources = append(resources, rule.Resources...)
	}
	return strings.Join(resources, ",")
}

func (r *syncedRole) waitGrants(t *testing.T, resources string) {
	t.Helper()
	eventually(t, func() error { return equal("resources", grantedResources(r.get(t)), resources) })
}

func (r *syncedRole) update(ctx context.Context) error {
	_, err := r.client.RbacV1().ClusterRoles().Update(ctx, r.want, metav1.UpdateOptions{FieldManager: "sync"})
	return err
}

func (r *syncedRole) apply(ctx context.Context) error {
	body, err := json.Marshal(r.want)
	if err == nil {
		_, err = r.client.RbacV1().ClusterRoles().Patch(ctx, r.want.Name, types.ApplyPatchType,
			body, metav1.PatchOptions{FieldManager: "sync", Force: new(true)})
	}
	return err
}

var syncMethods = map[string]func(*syncedRole, context.Context) error{
	"update": (*syncedRole).update, "apply": (*syncedRole).apply,
}

func clusterRoleLoops(t *testing.T, c *sandboxCluster, name string) {
	for method, write := range syncMethods {
		role := newSyncedRole(t, c, name+"-"+method)
		// The tool writes only in answer to a change, so each round is one that the controller provoked.
		for range 20 {
			before := role.get(t).ResourceVersion
			must(t, write(role, t.Context()))
			role.waitGrants(t, "pods")
			must(t, equal("the role was rewritten", role.get(t).ResourceVersion != before, true))
		}
	}
}

func clusterRoleDoesNotLoop(t *testing.T, c *sandboxCluster) {
	for method, write := range syncMethods {
		t.Run(method, func(t *testing.T) {
			name := "calm-" + method
			role := newSyncedRole(t, c, name)
			first := role.get(t).ResourceVersion
			changes := map[string]bool{}
			// Longer than two ticks of the timestamps in managedFields.
			consistently(t, 2500*time.Millisecond, func() error {
				err := write(role, t.Context())
				now := role.get(t)
				if now.ResourceVersion != first {
					changes[now.ResourceVersion] = true
				}
				return errors.Join(err, equal("resources", grantedResources(now), "pods"),
					role.client.wasWarned("keep the stored rules"))
			})
			t.Logf("%d writes changed the role", len(changes))
			if len(changes) > 1 {
				t.Error("want one at most")
			}

			// The tool writes again after each step, as it would.
			step := func(resources string) {
				t.Helper()
				role.waitGrants(t, resources)
				must(t, write(role, t.Context()))
			}
			c.create(t, sourceRole(name, "services"))
			step("pods,services")
			must(t, c.objects.Delete(t.Context(), sourceRole(name, "pods")))
			step("services")
			must(t, c.objects.Delete(t.Context(), sourceRole(name, "services")))
			step("") // the last revocation works only if the controller still owns the rules

			c.create(t, sourceRole(name+"-next", "events"))
			role.want.AggregationRule, role.want.Labels = aggregating(name+"-next"), map[string]string{"edited": "yes"}
			must(t, write(role, t.Context()))
			step("events")
			must(t, equal("label", role.get(t).Labels["edited"], "yes"))

			role.want.AggregationRule = nil
			must(t, role.update(t.Context()))
			role.waitGrants(t, "nodes")
		})
	}
}
