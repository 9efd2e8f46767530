package explain

import (
	"cmp"
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// asTenant explains a pod or a workload from its own namespace alone. It predicts nothing, and reports what Spillway
// has said.
func asTenant(ctx context.Context, c *source.Cluster, key workload.Workload) ([]Result, error) {
	in := []string{key.Namespace}
	wants := []source.Want{
		{Kind: "Pod", In: in}, {Kind: "Event", In: in, Optional: true}, {Kind: "Namespace", In: in, Optional: true},
	}
	if key.Kind != template.Pod {
		wants = append(wants, source.Want{Kind: key.Kind, In: in})
	}
	var (
		all, own  []*v1.Pod
		spec      *template.Spec
		refusal   *v1.Event
		namespace *v1.Namespace
	)
	w, past := newWorld(c, Options{}), newHistory(key)
	var err error
	w.knownKinds, err = c.Read(ctx, wants, func(obj manifest.Object) error {
		if each := template.Of(obj); each != nil && each.Workload == key {
			spec = each
		}
		past.add(obj)
		switch o := obj.(type) {
		case *v1.Namespace:
			namespace = o
		case *v1.Pod:
			all = append(all, o)
			active := !fit.Finished(o) && o.DeletionTimestamp == nil && workload.ReleasedHash(o) == ""
			if key.Kind == template.Pod && o.Name == key.Name || slices.Contains(workload.Owners(o), key) && active {
				own = append(own, o)
			}
		case *v1.Event:
			if o.Reason == "FailedCreate" && isControllerOf(key, &o.InvolvedObject) {
				refusal = source.Later(refusal, o)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if spec == nil && !past.knows() {
		return nil, w.missing(key)
	}
	c.NoteLimited()
	r, virtual := &run{world: w, result: Result{Workload: key}}, source.VirtualNodes(all)
	// Pending pods come first, so that each cure stands beside its cause.
	slices.SortStableFunc(own, func(a, b *v1.Pod) int { return cmp.Compare(a.Spec.NodeName, b.Spec.NodeName) })
	for _, pod := range own {
		if !r.recordPlaced(pod, virtual.Has(pod.Spec.NodeName)) {
			r.reportPending(pod, namespace, past.events.Blocker(pod))
		} else if virtual.Has(pod.Spec.NodeName) && !fit.Finished(pod) {
			r.reportStay(pod, past.events)
		}
	}
	if key.Kind == template.Pod {
		past.tell(r, cmp.Or(own...))
	} else if lacking := spec.Replicas - len(own); lacking > 0 && refusal != nil {
		cause, _, more := strings.Cut(refusal.Message, "\n")
		if more { // the rest may be a whole manifest
			cause += " (see the event FailedCreate)"
		}
		r.record(refused, "", lacking, func() string { return cause })
	} else if lacking > 0 && key.Kind != template.Job && key.Kind != template.CronJob { // those may be done, or not due
		r.note("it asks for %s more than it has", term.Count(lacking, "pod"))
	}
	return []Result{r.finish()}, nil
}

// isControllerOf reports whether a reference is to a workload, or to what that creates its pods through.
func isControllerOf(key workload.Workload, ref *v1.ObjectReference) bool {
	through := map[string]string{template.Deployment: template.ReplicaSet, template.CronJob: template.Job}[key.Kind]
	suffix, ok := strings.CutPrefix(ref.Name, key.Name+"-")
	return ref.Kind == key.Kind && ref.Name == key.Name || ref.Kind == through && ok && !strings.Contains(suffix, "-")
}

func (r *run) reportPending(pod *v1.Pod, namespace *v1.Namespace, said *v1.Event) {
	// Whether the mode is disabled cannot be seen.
	never := policy.Ineligible(pod, &config.Burst{}, cmp.Or(namespace, optedIn(nil, pod.Namespace)))
	var why string
	switch {
	case never.Blocks():
		why = never.String()
	case said != nil:
		why = "Spillway says: " + said.Message
		r.noteCure(source.KindOf(said, blocker.Blocked, blocker.Wait))
	default:
		why = cmp.Or(spillReason(pod), "Spillway has said nothing about it: it may be new, or spilling may be off")
	}
	if r.record(pending, why, 1, func() string { return why }).count == 1 {
		r.noteScheduler(pod)
	}
}

func (r *run) reportStay(pod *v1.Pod, events source.Events) {
	switch reason := blocker.LastStay(pod); {
	case workload.ReleasedHash(pod) != "":
		r.note("%s", blocker.Moving.Of())
	case !policy.NewPod(pod).Steered(): // it never moves
	case reason == blocker.None:
		r.note("Spillway has given no reason for staying: burst.moveBack may be off, " +
			"or the pod may be about to move")
	case !slices.Contains(r.stays, reason): // each pod's details may differ
		r.stays = append(r.stays, reason)
		r.noteLastStay(pod, events)
	}
}
