package policy

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spillway-k8s/spillway/internal/ledger"
)

// The table of grants says which classes a namespace may use while no replica answers. The API server's quota admission
// is then all that holds a pod to its grant, so the table has only what that enforces exactly.
// A replica that turns a review away, or answers too late, counts as one that does not answer.

// mostTableBytes keeps the table well within what etcd stores. One that could not be written would keep revoked grants.
const mostTableBytes = 512 << 10

// GrantTable returns the table's entries, as "namespace:class", and how many did not fit. The system's classes come
// first. f has the quotas of all namespaces.
func GrantTable(f *GrantFacts) (entries []string, leftOut int) {
	if !f.Priority.KeepsGrants() {
		return nil, 0
	}
	covered, inexact := map[string]bool{}, map[string]bool{}
	for _, quota := range f.Quotas {
		if f.Exempts(quota.Namespace) {
			continue
		}
		for _, class := range GrantedClasses(quota) {
			entry := quota.Namespace + ":" + class
			covered[entry] = covered[entry] || backsEntry(quota, class)
			inexact[entry] = inexact[entry] || !Enforced(quota) // every grant of a class must hold
		}
	}
	for entry, whole := range covered {
		if whole && !inexact[entry] {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b string) int {
		return cmp.Or(trueLast(strings.Contains(b, ":system-"), strings.Contains(a, ":system-")), cmp.Compare(a, b))
	})
	size := 0
	for i, entry := range entries {
		size += len(entry) + len(`"",`)
		if size > mostTableBytes {
			return entries[:i], len(entries) - i
		}
	}
	return entries, 0
}

// GrantBinding ties the table's entries for some classes to a quota, so that they end when it is deleted.
type GrantBinding struct {
	Quota   types.NamespacedName
	UID     types.UID
	Classes []string
}

// Equal reports whether both are the same.
func (b GrantBinding) Equal(other GrantBinding) bool {
	return b.UID == other.UID && slices.Equal(b.Classes, other.Classes)
}

// GrantBindings returns one for each quota that an entry can rest on, by its UID. f has the quotas of all namespaces.
// Unlike the table, they do not change while a quota's status catches up with its limits.
func GrantBindings(f *GrantFacts) map[types.UID]GrantBinding {
	bindings := map[types.UID]GrantBinding{}
	for _, quota := range f.Quotas {
		if !f.Priority.KeepsGrants() || f.Exempts(quota.Namespace) {
			continue
		}
		classes := slices.DeleteFunc(GrantedClasses(quota), func(class string) bool { return !backsEntry(quota, class) })
		if len(classes) > 0 {
			slices.Sort(classes)
			key := types.NamespacedName{Namespace: quota.Namespace, Name: quota.Name}
			bindings[quota.UID] = GrantBinding{Quota: key, UID: quota.UID, Classes: slices.Compact(classes)}
		}
	}
	return bindings
}

// longestClass leaves room for the table's name, with which a class makes the name of a ServiceAccount.
const longestClass = 195

func backsEntry(quota *v1.ResourceQuota, class string) bool {
	nameable := len(class) <= longestClass && len(validation.IsDNS1123Subdomain(class)) == 0
	return nameable && quota.DeletionTimestamp == nil && CoversClass(quota, class)
}

// CoversClass reports whether a quota is a grant for every pod of a class in its namespace: it is one for some pod, and
// none of its scopes looks at more than the class.
func CoversClass(quota *v1.ResourceQuota, class string) bool {
	if !slices.Contains(GrantedClasses(quota), class) {
		return false
	}
	scopes := slices.Clone(quota.Spec.Scopes)
	for _, r := range quota.Spec.ScopeSelector.MatchExpressions {
		scopes = append(scopes, r.ScopeName)
	}
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: quota.Namespace}, Spec: v1.PodSpec{PriorityClassName: class}}
	beyondClass := func(s v1.ResourceQuotaScope) bool { return s != v1.ResourceQuotaScopePriorityClass }
	return !slices.ContainsFunc(scopes, beyondClass) && ledger.NewCharge(pod).Under(quota)
}

// Enforced reports whether the API server holds pods to a quota's limits. It goes by the status alone.
func Enforced(quota *v1.ResourceQuota) bool {
	for name := range quota.Spec.Hard {
		if _, counted := quota.Status.Used[name]; !counted {
			return false
		}
	}
	return equality.Semantic.DeepEqual(quota.Spec.Hard, quota.Status.Hard)
}
