// Package audit finds what Spillway's guards would refuse in a cluster as it is, before they are turned on.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cli/builtin"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Report is the result of an audit. Its findings are those of enforce mode, whatever the mode is.
type Report struct {
	// Passed is false if the mode is enforce and any of the next three is set.
	Passed bool        `json:"passed"`
	Mode   config.Mode `json:"mode"`
	// Namespace is set if no other was audited.
	Namespace string `json:"namespace,omitzero"`

	Refused []Refusal `json:"refused"`
	// CriticalDaemonSets are not exempt, and have no grant that would work while Spillway is down.
	CriticalDaemonSets []workload.Workload `json:"criticalDaemonSets"`
	// DefaultClass is the global default class, if it is above the threshold.
	DefaultClass *Class `json:"defaultClass,omitzero"`
	// Settings fixes CriticalDaemonSets and DefaultClass.
	Settings *Settings `json:"settings,omitzero"`

	// TightGrants hold today's pods, but leave no room for their rollouts.
	TightGrants        []workload.Workload `json:"tightGrants"`
	Webhooks           []Webhook           `json:"replicaSetWebhooks"`
	Collisions         []Collision         `json:"collisions"`
	DistortedSpreads   []DistortedSpread   `json:"distortedSpreads"`
	BlanketTolerations []BlanketToleration `json:"blanketTolerations"`
	EmptyTargets       []EmptyTarget       `json:"emptyTargets"`
	BlockingBudgets    []BlockingBudget    `json:"blockingBudgets"`
	// These two are empty unless the settings list pools.
	EmptyPools []EmptyTarget `json:"emptyPools,omitempty"`
	Conflicts  []Conflict    `json:"autoscalerConflicts,omitempty"`
	// CountedVirtualNodes use up Cluster Autoscaler's limits on cores and memory.
	CountedVirtualNodes []string         `json:"countedVirtualNodes"`
	LowPlaceholders     []LowPlaceholder `json:"lowPlaceholders"`

	// Grants are the quotas to apply so that nothing is refused.
	Grants []Grant `json:"-"`
}

// Refusal is a workload, or a bare pod, that could not get its pods back after a restart.
type Refusal struct {
	workload.Workload
	Class string `json:"priorityClassName"`
	// Pods is how many it has or asks for, and at least one. Refused is how many of them the guard would refuse.
	Pods    int            `json:"pods"`
	Refused int            `json:"refused"`
	Reason  blocker.Reason `json:"reason"`
	Detail  string         `json:"detail"`
}

// Class is a priority class.
type Class struct {
	Name  string `json:"name"`
	Value int32  `json:"value"`
}

// Settings is a settings file with the priority section alone.
type Settings struct {
	Priority config.Priority `json:"priority"`
}

var wants = []source.Want{
	{Kind: "Node"},
	{Kind: "Pod", Without: "no running pod is checked"},
	{
		Kind:    "PriorityClass",
		Without: "assuming no global default class, and judging other classes than the system's by running pods alone",
	},
	{Kind: "ResourceQuota", Without: "assuming no grants"},
	{Kind: template.Deployment, Without: "workloads are judged by their pods, and no collisionCount is checked"},
	{Kind: template.DaemonSet},
	{Kind: template.StatefulSet},
	{Kind: template.ReplicaSet},
	{Kind: template.ReplicationController},
	{Kind: template.Job},
	{Kind: template.CronJob},
	{Kind: "MutatingWebhookConfiguration", Optional: true, Without: "no webhook is checked"},
	{Kind: "PodDisruptionBudget", Optional: true},
	{Kind: "Namespace", Optional: true},
	{Kind: "PersistentVolumeClaim", Optional: true},
}

type auditor struct {
	*source.Cluster
	// state holds the nodes, classes and quotas. Pods are not fed to it, since each is judged as if it were created again.
	state             *cluster.State
	admission         *builtin.Admission
	census            census
	spreads, blankets examples
	drained           sets.Set[drainedPod]
	nodePools         []nodePool
	report            Report
}

// Run audits a cluster. If namespace is not empty, the objects of other namespaces are left out.
func Run(ctx context.Context, c *source.Cluster, namespace string) (*Report, error) {
	enforced, settings := *c, *c.Settings
	settings.Priority.Mode, enforced.Settings = config.Enforce, &settings
	a := &auditor{
		Cluster: &enforced, state: enforced.NewState(enforced.Clock), admission: builtin.New(),
		spreads: newExamples(hasSpread), blankets: newExamples(hasBlanket),
		census: newCensus(settings.Priority.Threshold), drained: sets.New[drainedPod](),
	}
	matched := false
	all := wants
	if a.state.Fleet().Pools.Ordered() {
		all = append(slices.Clone(wants), source.Want{Kind: "NodePool", Optional: true})
	}
	_, err := c.Read(ctx, all, func(obj manifest.Object) error {
		if ns := obj.GetNamespace(); namespace == "" || ns == "" || ns == namespace {
			matched = matched || ns == namespace
			a.add(obj)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if namespace != "" && !matched {
		return nil, fmt.Errorf("the namespace %q has no pod, workload or quota to audit: check its name", namespace)
	}
	users := a.census.users(a.admission)
	guarded, others := a.splitByGuard(users)
	a.findRefusals(guarded, others)
	a.suggestSettings(guarded)
	a.grant(guarded, others)
	a.findDistortedSpreads()
	a.findBlanketTolerations()
	a.findEmptyTargets()
	a.findBlockingBudgets()
	a.auditPools()
	a.findAutoscalerTraps(users)

	r := &a.report
	slices.SortFunc(r.Collisions, func(x, y Collision) int { return x.Compare(y.Workload) })
	slices.SortFunc(r.Webhooks, func(x, y Webhook) int {
		return cmp.Or(cmp.Compare(x.Configuration, y.Configuration), cmp.Compare(x.Name, y.Name))
	})
	r.Mode, r.Namespace = c.Settings.Priority.Mode, namespace
	if r.Settings != nil {
		r.Settings.Priority.Mode = r.Mode
	}
	r.Passed = r.Mode != config.Enforce || !r.hasFindings()
	return r, nil
}

func (r *Report) hasFindings() bool { return len(r.Refused) > 0 || r.Settings != nil }

func (a *auditor) add(obj manifest.Object) {
	a.spreads.add(obj)
	a.blankets.add(obj)
	switch o := obj.(type) {
	case *v1.Pod:
		a.census.addPod(o)
		a.addDrained(o)
	case *v1.PersistentVolumeClaim:
		a.state.Room.Fit.SetStorage(o)
	case *admissionv1.MutatingWebhookConfiguration:
		a.report.Webhooks = append(a.report.Webhooks, replicaSetWebhooks(o)...)
	case *appsv1.Deployment:
		a.report.Collisions = append(a.report.Collisions, collisions(o)...)
		a.census.addWorkload(o)
		a.auditClusterAutoscaler(o)
		a.state.SetTerms(workload.TermsOf(o))
	case *manifest.NodePool:
		a.addNodePool(o)
	default:
		source.Feed(a.state, obj)
		a.admission.Add(obj)
		a.census.addWorkload(obj)
	}
}

// splitByGuard returns the users that need a grant, and the others, which use up any grant that names their class.
func (a *auditor) splitByGuard(users []*user) (guarded, others []*user) {
	for _, u := range users {
		facts := a.state.GrantFacts(u.Namespace)
		grant := policy.CheckGrant(u.replica(0), &facts, policy.GrantRequest{ByNode: true})
		if !grant.Allowed() || grant.Why.Kind == blocker.Granted {
			guarded = append(guarded, u)
		} else if !u.idle {
			others = append(others, u)
		}
	}
	return guarded, others
}

// findRefusals checks every guarded pod as if all were created again, after the others.
func (a *auditor) findRefusals(guarded, others []*user) {
	for _, u := range others {
		if len(a.state.Quotas.In(u.Namespace)) == 0 {
			continue
		}
		for i := range u.pods {
			a.state.Grants.Set(u.replica(i).Charge())
		}
	}
	for _, u := range guarded {
		facts := a.state.GrantFacts(u.Namespace)
		for i := range u.pods {
			grant := a.state.CheckGrant(u.replica(i), &facts, policy.GrantRequest{ByNode: true}, false)
			if !grant.Allowed() {
				u.ungranted = grant.Why.Kind == blocker.NoGrant
				refusal := Refusal{u.Workload, u.class, u.pods, u.pods - i, grant.Why.Kind.Reason(), grant.Why.String()}
				a.report.Refused = append(a.report.Refused, refusal)
				break
			}
		}
	}
}

// suggestSettings finds the problems that need other settings, not a grant.
func (a *auditor) suggestSettings(guarded []*user) {
	r, suggested := &a.report, a.Settings.Priority
	suggested.ExemptNamespaces = slices.Clone(suggested.ExemptNamespaces)
	for _, u := range guarded {
		if !u.neededByNodes() || a.outlivesOutage(u) {
			continue
		}
		r.CriticalDaemonSets = slices.Compact(append(r.CriticalDaemonSets, u.Workload))
		if !suggested.Exempts(u.Namespace) {
			suggested.ExemptNamespaces = append(suggested.ExemptNamespaces, u.Namespace)
		}
	}
	if class := policy.DefaultClass(a.state.Classes.In("")); class != nil && class.Value > suggested.Threshold {
		r.DefaultClass, suggested.Threshold = &Class{class.Name, class.Value}, class.Value
	}
	if r.DefaultClass != nil || len(r.CriticalDaemonSets) > 0 {
		r.Settings = &Settings{suggested}
	}
}

// outlivesOutage reports whether a user's grant, or the one that is printed for it, gets into the table of grants.
func (a *auditor) outlivesOutage(u *user) bool {
	coversClass := func(q *v1.ResourceQuota) bool { return policy.CoversClass(q, u.class) }
	return a.Settings.Priority.GrantsWhenDown &&
		(u.ungranted || slices.ContainsFunc(a.state.Quotas.In(u.Namespace), coversClass))
}

// useWith measures the users' pods, with as many more of each as extra says.
func (a *auditor) useWith(users []*user, extra func(*user) int) quantity.Measure {
	grants := ledger.NewGrants()
	for _, u := range users {
		for i := range u.pods + extra(u) {
			grants.Set(u.replica(i).Charge())
		}
	}
	return grants.UsedAt(a.state.Now())
}
