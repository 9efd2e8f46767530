package policy

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/ledger"
)

// The table of grants says which classes a namespace may use while no replica answers. The API server's quota admission
// is then all that holds a pod to its grant, so the table has only what that enforces exactly.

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
			covered[entry] = covered[entry] || CoversClass(quota, class)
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
