package audit

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// reviewAnnotation flags a grant for a system class, in every output format.
const reviewAnnotation = "spillway.dev/review"

// Grant is a ResourceQuota to apply, without the fields that only the server sets.
type Grant struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name        string            `json:"name"`
		Namespace   string            `json:"namespace"`
		Labels      map[string]string `json:"labels,omitempty"`
		Annotations map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec v1.ResourceQuotaSpec `json:"spec"`

	comments []string
}

// headroom is what a printed grant adds to a user's pods. A quota counts a pod until it has terminated, so even
// a workload with no surge gets some. A DaemonSet grows with the cluster, so it gets as many again.
func headroom(u *user) int {
	if u.Kind == template.DaemonSet {
		return max(u.surge, u.pods)
	}
	return max(u.surge, (u.pods+3)/4)
}

// grant works out the quotas to add and to raise. Every grant that covers a pod
// must hold, so one that is too small cannot be fixed by adding another.
func (a *auditor) grant(guarded, others []*user) {
	byNamespace := map[string][]*user{}
	for _, u := range guarded {
		byNamespace[u.Namespace] = append(byNamespace[u.Namespace], u)
	}
	// A grant that covers no guarded pod is not the guard's concern.
	var needed []*v1.ResourceQuota
	for _, quota := range a.state.Quotas.All() {
		covers := func(u *user) bool { return ledger.NewCharge(u.pod).Under(quota) }
		if len(policy.GrantedClasses(quota)) > 0 && slices.ContainsFunc(byNamespace[quota.Namespace], covers) {
			needed = append(needed, quota)
		}
	}
	counted := slices.Clone(guarded)
	for _, u := range others {
		if len(byNamespace[u.Namespace]) > 0 {
			counted, byNamespace[u.Namespace] = append(counted, u), append(byNamespace[u.Namespace], u)
		}
	}
	today := a.useWith(counted, func(*user) int { return 0 })
	rolling := a.useWith(counted, func(u *user) int { return u.surge })
	roomy := a.useWith(counted, headroom)

	for _, quota := range needed {
		if !exceeds(rolling, quota) {
			continue
		}
		if !exceeds(today, quota) {
			tight := workload.Workload{Kind: "ResourceQuota", Namespace: quota.Namespace, Name: quota.Name}
			a.report.TightGrants = append(a.report.TightGrants, tight)
		}
		a.print(quota.DeepCopy(), roomy, byNamespace[quota.Namespace], "This grant exists, and is raised.")
	}
	printed := map[[2]string]bool{}
	for _, u := range guarded {
		if key := [2]string{u.Namespace, u.class}; u.ungranted && u.class != "" && !printed[key] {
			printed[key] = true
			quota, comments := a.newQuota(u), []string(nil)
			neededByNodes := func(o *user) bool { return o.class == u.class && o.neededByNodes() }
			if slices.ContainsFunc(byNamespace[u.Namespace], neededByNodes) {
				quota.Spec.Hard = nil
				comments = []string{"It has no limit, since one would keep a DaemonSet off new nodes as the cluster grows."}
			}
			a.print(quota, roomy, byNamespace[u.Namespace], comments...)
		}
	}
	slices.SortFunc(a.report.Grants, func(x, y Grant) int {
		return cmp.Or(cmp.Compare(x.Metadata.Namespace, y.Metadata.Namespace), cmp.Compare(x.Metadata.Name, y.Metadata.Name))
	})
}

func exceeds(used quantity.Measure, quota *v1.ResourceQuota) bool {
	limits := quantity.QuotaLimits(quota, used)
	return slices.ContainsFunc(limits, func(l quantity.QuotaLimit) bool { return l.Used > l.Hard })
}

// newQuota limits only pods: a limit on CPU would refuse every pod that has no requests.
func (a *auditor) newQuota(u *user) *v1.ResourceQuota {
	quota := &v1.ResourceQuota{Spec: v1.ResourceQuotaSpec{
		Hard: v1.ResourceList{v1.ResourcePods: resource.Quantity{}},
		ScopeSelector: &v1.ScopeSelector{MatchExpressions: []v1.ScopedResourceSelectorRequirement{
			{ScopeName: v1.ResourceQuotaScopePriorityClass, Operator: v1.ScopeSelectorOpIn, Values: []string{u.class}},
		}},
	}}
	quota.Namespace, quota.Name = u.Namespace, policy.GrantName(u.class)
	// Applying it must not overwrite another quota.
	for i := 2; ; i++ {
		if _, taken := a.state.Quotas.Get(quota.Namespace, quota.Name); !taken {
			return quota
		}
		quota.Name = fmt.Sprintf("grant%d-%.240s", i, u.class)
	}
}

// print raises a quota's limits to what is used, and adds it to the report.
func (a *auditor) print(quota *v1.ResourceQuota, used quantity.Measure, users []*user, comments ...string) {
	for _, l := range quantity.QuotaLimits(quota, used) {
		if l.Used > l.Hard {
			quota.Spec.Hard[l.Name] = resource.MustParse(quantity.Format(quantity.ResourceOf(l.Name), l.Used))
		}
	}
	g := Grant{APIVersion: "v1", Kind: "ResourceQuota", Spec: quota.Spec, comments: comments}
	delete(quota.Annotations, v1.LastAppliedConfigAnnotation)
	g.Metadata.Name, g.Metadata.Namespace = quota.Name, quota.Namespace
	g.Metadata.Labels, g.Metadata.Annotations = quota.Labels, quota.Annotations

	review := false
	for _, u := range users {
		if ledger.NewCharge(u.pod).Under(quota) {
			review = review || u.critical()
			comment := fmt.Sprintf("%s %s: %s", u.Kind, u.Name, term.Count(u.pods, "pod"))
			if len(quota.Spec.Hard) > 0 {
				comment += fmt.Sprintf(", and room for %d more", headroom(u))
			}
			g.comments = append(g.comments, comment)
		}
	}
	if review {
		const why = "a system class can evict any pod, and today's use may be the abuse"
		if g.Metadata.Annotations == nil {
			g.Metadata.Annotations = map[string]string{}
		}
		g.Metadata.Annotations[reviewAnnotation] = why
		g.comments = slices.Insert(g.comments, 0, "REVIEW: "+why+".")
	}
	if s := a.report.Settings; s != nil && s.Priority.Exempts(quota.Namespace) {
		g.comments = append(g.comments,
			"Leave this grant out if you exempt the namespace, as the audit advises: any limit would hold all the same.")
	}
	a.report.Grants = append(a.report.Grants, g)
}
