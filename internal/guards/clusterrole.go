package guards

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/spillway-k8s/spillway/internal/guards/ownership"
)

// aggregationManager is the controller's field manager. Its user depends on how the cluster is set up, and failing
// to recognise the controller would freeze revocations.
const aggregationManager = "clusterrole-aggregation-controller"

// ClusterRole keeps the stored rules of an aggregated ClusterRole.
func ClusterRole(sent, stored *rbacv1.ClusterRole, fieldManager string) (f Finding) {
	if stored == nil || fieldManager == aggregationManager || stored.AggregationRule == nil ||
		sent.AggregationRule == nil || equality.Semantic.DeepEqual(sent.Rules, stored.Rules) {
		return f
	}

	// When no source role is left, the controller clears the rules only if it alone owns them.
	// Rules that it does not own stay until someone else removes them, so let them.
	owners := ownership.Managers(stored.ManagedFields, "rules")
	if len(owners) > 0 && !slices.Contains(owners, aggregationManager) && onlyRemoves(sent.Rules, stored.Rules) {
		return f
	}

	// For the same reason the sender must not become their owner, which the API server has already made it.
	managedFields, err := ownership.Keep(stored.ManagedFields, sent.ManagedFields, "rules")
	if err != nil {
		return Finding{Unchecked: err}
	}
	f.Patch.Add("/rules", append([]rbacv1.PolicyRule{}, stored.Rules...))
	if !equality.Semantic.DeepEqual(managedFields, sent.ManagedFields) {
		f.Patch.Add("/metadata/managedFields", managedFields)
	}
	f.correct("keep the stored rules",
		"this ClusterRole has an aggregationRule, so the aggregation controller sets them. "+
			"Leave rules out, or change a source role")
	return f
}

func onlyRemoves(sent, stored []rbacv1.PolicyRule) bool {
	// One pass, in order: comparing every pair would be quadratic in the size of the request.
	for i := range stored {
		if len(sent) > 0 && equality.Semantic.DeepEqual(sent[0], stored[i]) {
			sent = sent[1:]
		}
	}
	return len(sent) == 0
}
