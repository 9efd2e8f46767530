package explain

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cli/builtin"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier"
)

// run creates one workload's pods, one after another.
type run struct {
	*world
	workload *template.Spec
	// pod is what the webhooks would see of each replica. invalid is set if the API server refuses it.
	pod     *v1.Pod
	invalid error
	// wanted is the number of replicas to predict. A DaemonSet goes by its nodes instead.
	wanted int

	result Result
	// groups are replicas with the same outcome, and notes say what holds for all.
	groups []*group
	notes  []string
	// stays are the reasons for staying on a virtual node that have been given.
	stays []blocker.Kind
	// missingOrdinals are those of the replicas that a StatefulSet lacks, and ordinals those of its predicted pods.
	missingOrdinals []int
	ordinals        map[types.UID]int
	// inPools says why its existing pods are in their pools, once that has been worked out.
	inPools map[types.UID]blocker.Blocker
	// victims names the pods that it preempts.
	victims []string
	// priced counts the replicas on targets with a price, and cost is theirs. noted holds the virtual nodes that have one.
	priced int
	cost   int64
	noted  []*tier.VirtualNode
}

// outcome is what becomes of a replica.
type outcome int

const (
	onReal outcome = iota
	onVirtual
	pending
	refused
)

type group struct {
	outcome outcome
	// cause tells groups of one outcome apart, and text is the reason of the first replica.
	cause, text string
	count       int
	// pool is nil unless they are in one, and each is what one costs there.
	pool *tier.Pool
	each int64
}

func (w *world) newRun(each *template.Spec) *run {
	r := &run{
		world: w, workload: each, pod: each.NewPod(), result: Result{Workload: each.Workload}, ordinals: map[types.UID]int{},
	}
	r.invalid = w.admission.Admit(r.pod)
	if missing, ok := errors.AsType[*builtin.MissingError](r.invalid); ok && !w.knownKinds.Has(missing.Kind) {
		r.note("uncertain: the %s %q is not at hand, and is taken to change nothing", missing.Kind, missing.Name)
		r.invalid = nil
	}
	if r.invalid == nil {
		r.invalid = builtin.CheckQuotas(r.pod, w.state.Quotas.In(each.Namespace))
	}
	r.wanted = r.replicas()
	return r
}

func (r *run) start() {
	r.state.SetTerms(r.workload.Terms(r.wanted))
	if n := r.replaced[r.workload.Workload]; n > 0 {
		r.note("it exists already: the prediction leaves out its %s, and places every replica anew", term.Count(n, "pod"))
	}
	if r.workload.Idle != "" {
		r.note("%s: the prediction is for when it runs", r.workload.Idle)
	}
	if d := r.deployed[r.workload.Workload]; d != nil && len(d.bound) > 0 {
		r.update(d, r.wanted)
	} else if r.workload.Kind == template.DaemonSet {
		r.daemons()
	} else {
		r.create(r.wanted, nil)
	}
	if r.invalid == nil && r.result.Replicas > r.result.Refused {
		r.caveats()
	}
}

// create admits and schedules n pods. If pinned is not nil, it has the node of each.
func (r *run) create(n int, pinned []string) {
	// Room only shrinks, so a replica that stays pending means that the rest do too, unless each has its own volumes.
	var stuck *group
	for i := range n {
		if stuck != nil && r.workload.Ordered {
			r.record(pending, "ordered", n-i, func() string {
				return "a StatefulSet creates a pod only once the one before it is ready"
			})
			return
		}
		pod := r.newReplica(r.nextOrdinal())
		if why := r.refusal(policy.NewPod(pod)); why != "" {
			r.record(refused, "", n-i, func() string { return why })
			return
		}
		switch {
		case pinned != nil:
			r.scheduleDaemon(pod, pinned[i])
		case stuck != nil:
			r.countOnly(pod)
			r.record(pending, stuck.cause, 1, nil)
		default:
			g, spills := r.createOne(pod)
			if g.outcome == pending && (!spills && !r.workload.HasClaims() || r.workload.Ordered) {
				stuck = g
			}
		}
	}
}

// createOne also reports whether the pod spills, or would. Then it counts against caps, and the next may fare
// otherwise.
func (r *run) createOne(pod *v1.Pod) (_ *group, spills bool) {
	if g := r.createUnscheduled(pod); g != nil {
		return g, false
	}
	t := r.admit(pod, false)
	r.settle(t, false)
	return r.recordEnd(t), t.spills > 0 || t.wouldBePlaced()
}

// createUnscheduled records a pod that no scheduler gets to see. It returns nil for any other.
func (r *run) createUnscheduled(pod *v1.Pod) *group {
	switch {
	case len(pod.Spec.SchedulingGates) > 0:
		r.countOnly(pod)
		return r.record(pending, "gated", 1, func() string {
			return blocker.Gated.Of().String() + "; once ungated it can spill by a rescue"
		})
	case pod.Spec.NodeName != "":
		return r.scheduleByName(pod)
	}
	return nil
}

// nextOrdinal returns that of the next replica to create.
func (r *run) nextOrdinal() int {
	if len(r.missingOrdinals) == 0 {
		return r.result.Replicas
	}
	next := r.missingOrdinals[0]
	r.missingOrdinals = r.missingOrdinals[1:]
	return next
}

// newReplica is replica, with a name and a UID.
func (r *run) newReplica(ordinal int) *v1.Pod {
	r.serial++
	pod := r.replica(ordinal)
	pod.Name = "predicted:" + strconv.Itoa(r.serial)
	pod.UID = types.UID(pod.Name)
	if r.workload.Kind == template.StatefulSet {
		r.ordinals[pod.UID] = ordinal
	}
	return pod
}

// replica returns the pod with an ordinal, and creates the volume claims that its controller would.
func (r *run) replica(ordinal int) *v1.Pod {
	pod := *r.pod
	for _, claim := range r.workload.UseClaims(&pod.Spec, ordinal) {
		r.storage.apply(claim)
	}
	return &pod
}

// needsPartner reports whether the workload's required affinity is to pods that are not there, or not yet.
func (w *world) needsPartner(each *template.Spec) bool {
	pod := each.NewPod()
	a := pod.Spec.Affinity
	if a == nil || a.PodAffinity == nil || len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) == 0 {
		return false
	}
	return w.state.Room.First.Check(new(fit.NewRequest(pod))) == fit.NoFit
}

// refusal says why admission refuses the pod, or returns "".
func (r *run) refusal(p *policy.Pod) string {
	if r.invalid != nil {
		return r.invalid.Error()
	}
	facts := r.state.GrantFacts(p.Key.Namespace)
	d := policy.CheckGrant(p, &facts, policy.GrantRequest{})
	if d.Refuses {
		return d.Why.String()
	}
	if !d.Allowed() {
		r.note("priority.mode is warn, and enforce would refuse pods of the class %q in this namespace",
			p.Object.Spec.PriorityClassName)
	}
	if len(facts.Quotas) == 0 {
		return ""
	}
	if excess := r.quotaUse.Check(p.Charge(), nil, facts.Quotas, r.now); excess != nil {
		return excess.String()
	}
	return ""
}

// replace stands for the controller of a predicted pod that a later workload preempted.
func (r *run) replace(victim *resident) {
	i := slices.IndexFunc(r.groups, func(g *group) bool {
		return g.outcome == onReal && g.count > 0 && g.pool == victim.pool
	})
	r.record(onReal, r.groups[i].cause, -1, nil)
	if r.workload.Kind == template.Pod || r.workload.Kind == template.DaemonSet {
		r.record(pending, "preempted", 1, func() string { return "a later workload of the input preempts it" })
		return
	}
	r.note("a later workload of the input preempts some of its pods (priority %d), which are created again",
		victim.priority)
	if ordinal, ok := r.ordinals[victim.uid]; ok {
		r.missingOrdinals = slices.Insert(r.missingOrdinals, 0, ordinal)
	}
	r.create(1, nil)
}

// record counts n replicas. It calls why only for the first of a group, as that is slow.
func (r *run) record(f outcome, cause string, n int, why func() string) *group {
	r.result.Replicas += n
	counts := [...]*int{
		onReal: &r.result.Real, onVirtual: &r.result.Virtual, pending: &r.result.Pending, refused: &r.result.Refused,
	}
	*counts[f] += n
	i := slices.IndexFunc(r.groups, func(g *group) bool { return g.outcome == f && g.cause == cause })
	if i < 0 {
		i, r.groups = len(r.groups), append(r.groups, &group{outcome: f, cause: cause})
		if why != nil {
			r.groups[i].text = why()
		}
	}
	r.groups[i].count += n
	return r.groups[i]
}

func (r *run) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); text != "" && !slices.Contains(r.notes, text) {
		r.notes = append(r.notes, text)
	}
}

func (r *run) finish() Result {
	labels := [...]string{onReal: "real", onVirtual: "virtual", pending: "pending", refused: "refused"}
	slices.SortStableFunc(r.groups, func(a, b *group) int { return int(a.outcome - b.outcome) })
	for _, g := range r.groups {
		if g.count > 0 && g.text != "" {
			r.result.Reasons = append(r.result.Reasons, fmt.Sprintf("%d %s: %s", g.count, labels[g.outcome], g.text))
		}
	}
	if n := len(r.victims); n > 0 {
		reason := fmt.Sprintf("it preempts %s of lower priority: %s", term.Count(n, "pod"), term.Some(r.victims))
		r.result.Reasons = append(r.result.Reasons, reason)
	}
	r.finishPools()
	r.finishCost()
	r.result.Reasons = append(r.result.Reasons, r.notes...)
	return r.result
}
