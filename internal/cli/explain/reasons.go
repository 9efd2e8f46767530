package explain

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

const toChange = "to change that: "

func (r *run) noteCure(kind blocker.Kind) {
	if kind.Cure() != "" {
		r.note("%s", toChange+kind.Cure())
	}
}

// noteStay says why a pod is on its virtual node still, in some words.
func (r *run) noteStay(kind blocker.Kind, words string) {
	if kind.Action() != blocker.Wait {
		words = "it stays on the virtual node: " + words
	}
	r.note("%s", words)
	r.noteCure(kind)
}

// noteLastStay gives the leader's last word on a pod. Its event has the details, until that expires.
func (r *run) noteLastStay(pod *v1.Pod, events source.Events) {
	kind := blocker.LastStay(pod)
	words := "Spillway's reason is " + string(kind.Reason())
	if e := events.Last(pod.UID, func(e *v1.Event) bool { return source.KindOf(e, blocker.NoMove) == kind }); e != nil {
		words = cmp.Or(e.Annotations[names.Detail], e.Message)
	}
	r.noteStay(kind, words)
}

// noRoomNow returns why no real node takes the pod just now. It leaves the words, which are slow, until they are
// needed.
func (w *world) noRoomNow(p *policy.Pod) func() string {
	if name := w.lacks(p.Request); name != "" {
		return func() string { return "no real node has " + string(name) }
	}
	return w.state.Room.Explain(p.Room).String
}

// whyNoSpill describes a decision that leaves a pod pending.
func (w *world) whyNoSpill(p *policy.Pod, d *policy.Placement) string {
	if d.Why.Kind != blocker.NotOptedIn {
		return inWords(p, d)
	}
	facts := w.state.Facts(p.Key.Namespace)
	facts.Namespace = optedIn(facts.Namespace, p.Key.Namespace)
	then := policy.Place(p, &facts, policy.AfterEveryWait(p))
	if then.Action() == blocker.Spill {
		return "it would spill to the target " + then.Target.Name + " if its namespace opted in"
	}
	return "even if its namespace opted in, " + inWords(p, &then)
}

func inWords(p *policy.Pod, d *policy.Placement) string {
	switch {
	case d.Action() == blocker.Spill:
		return fmt.Sprintf("burst.mode is %s, and enforce would spill it to %s", config.Warn, d.Quote(p))
	case d.Pool != nil:
		return fmt.Sprintf("burst.mode is %s, and enforce would send it to %s", config.Warn, d.Quote(p))
	case d.Action() == blocker.Blocked:
		return "it cannot spill: " + d.Blockers().WithFigures()
	}
	return d.Why.String()
}

// optedIn returns a namespace, which may be nil, as it would be if it opted in.
func optedIn(namespace *v1.Namespace, name string) *v1.Namespace {
	in := cmp.Or(namespace.DeepCopy(), &v1.Namespace{})
	in.Name, in.Labels = name, labels.Merge(in.Labels, map[string]string{names.Burst: names.Enabled})
	return in
}

// noteNamespace says so if the pod's namespace keeps it from spilling.
func (r *run) noteNamespace() {
	facts := r.state.Facts(r.pod.Namespace)
	switch why := policy.Ineligible(r.pod, facts.Burst, facts.Namespace); {
	case facts.Namespace == nil && r.knownKinds.Has("Namespace"):
		r.note("the namespace %s does not exist: the prediction takes it to be created, and not opted in (%s=%s)",
			r.pod.Namespace, names.Burst, names.Enabled)
	case why.Kind == blocker.NotOptedIn && r.AssumeOptIn && r.LeavesAlone(r.pod.Namespace):
		r.note("Spillway leaves the namespace %s alone", r.pod.Namespace)
	case why.Kind == blocker.NotOptedIn && !workload.IsDaemon(r.pod):
		r.note("%s; --assume-opt-in predicts as if it had", why)
	}
}

// caveats says what the prediction could not take into account.
func (r *run) caveats() {
	r.noteNamespace()
	// A dry run shows what admission makes of the pod, whatever room there is.
	p := policy.NewPod(r.state.Admit(policy.NewPod(r.replica(0)), policy.Attempt{}).Pod)
	own, e := policy.NewPod(r.replica(0)), r.state.Room.First.Explain(p.Request)
	if name := r.lacks(p.Request); name != "" {
		r.note("uncertain: a DeviceClass could supply %s on a real node, and the prediction takes it that none does", name)
	} else if e.Unmodelled != "" {
		r.note("uncertain: it depends on %s, which the prediction does not model", e.Unmodelled)
	}
	plugin := r.usesPlugin(p.Object)
	if name := r.pod.Spec.SchedulerName; name != v1.DefaultSchedulerName && !plugin {
		r.note("uncertain: the scheduler %q is taken to run, and to act as the stock one does", name)
	}
	reached := func(v *tier.VirtualNode) bool { return v.ToleratedBy(r.pod) && own.Selects(v.Node) }
	switch {
	case r.workload.Kind == template.DaemonSet || r.pod.Spec.NodeName != "" || !slices.ContainsFunc(r.virtual, reached):
	case p.PrefersReal:
		r.note("it tolerates a virtual node by itself, and is given the preference for real nodes")
	case !plugin && p.Target == "" && e.Nodes > e.Cordoned+e.Tainted+e.Unselected:
		r.note("uncertain: both real and virtual nodes are open to it, so the scheduler's scores decide")
	}
}
