package audit

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// highCollisionCount is beyond chance: two templates' hashes of 32 bits almost never meet even once.
const highCollisionCount = 3

// Webhook is a mutating webhook that sees ReplicaSets. If it changes their
// templates, their Deployments no longer recognise them, and create more without end.
type Webhook struct {
	Configuration string `json:"configuration"`
	Name          string `json:"name"`
}

// Collision is a Deployment that has often found a ReplicaSet of its name with another template.
type Collision struct {
	workload.Workload
	Count int32 `json:"collisionCount"`
}

func replicaSetWebhooks(c *admissionv1.MutatingWebhookConfiguration) (found []Webhook) {
	for i := range c.Webhooks {
		if slices.ContainsFunc(c.Webhooks[i].Rules, writesReplicaSets) {
			found = append(found, Webhook{c.Name, c.Webhooks[i].Name})
		}
	}
	return found
}

func writesReplicaSets(r admissionv1.RuleWithOperations) bool {
	return hasAny(r.Operations, admissionv1.OperationAll, admissionv1.Create, admissionv1.Update) &&
		hasAny(r.APIGroups, "*", appsv1.GroupName) && hasAny(r.APIVersions, "*", "v1") &&
		hasAny(r.Resources, "*", "*/*", "replicasets", "replicasets/*") &&
		ptr.Deref(r.Scope, admissionv1.AllScopes) != admissionv1.ClusterScope
}

func hasAny[T comparable](list []T, wanted ...T) bool {
	return slices.ContainsFunc(list, func(item T) bool { return slices.Contains(wanted, item) })
}

func collisions(d *appsv1.Deployment) []Collision {
	if count := ptr.Deref(d.Status.CollisionCount, 0); count >= highCollisionCount {
		return []Collision{{template.Of(d).Workload, count}}
	}
	return nil
}
