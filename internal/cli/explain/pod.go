package explain

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// This file says where one pod is and why, by the plans that the leader follows.

// kin is what a pod's namespace holds about its workload.
type kin struct {
	pods        []v1.Pod
	controllers source.Controllers
}

func existingPod(ctx context.Context, w *world, key workload.Workload) ([]Result, error) {
	past, family := newHistory(key), kin{controllers: source.Controllers{}}
	w.namespaces.Insert(key.Namespace)
	var extra []source.Want
	for _, kind := range append([]string{"Event", "PodDisruptionBudget"}, source.ControllerKinds...) {
		extra = append(extra, source.Want{Kind: kind, Optional: true, In: []string{key.Namespace}})
	}
	var pod *v1.Pod
	err := w.load(ctx, extra, func(obj manifest.Object) {
		past.add(obj)
		if obj.GetNamespace() != key.Namespace {
			return
		}
		// A pod's name begins with its workload's, unless that was cut short.
		p, ok := obj.(*v1.Pod)
		if ok && (p.Name == key.Name || strings.HasPrefix(key.Name, fmt.Sprintf("%.50s", workload.Of(p).Name))) {
			family.pods = append(family.pods, *p.DeepCopy())
			if p.Name == key.Name {
				pod = p.DeepCopy()
			}
		}
		family.controllers.Add(obj)
	})
	if err != nil {
		return nil, err
	}
	r := &run{world: w, pod: pod, result: Result{Workload: key}}
	if pod != nil {
		w.addQueue()
		w.state.SetPod(pod) // whole, where the others are slim
		r.describe(&family, past.events)
	} else if !past.knows() {
		return nil, w.missing(key)
	}
	past.tell(r, pod)
	return []Result{r.finish()}, nil
}

func spillReason(pod *v1.Pod) string {
	if why := pod.Annotations[names.Reason]; why != "" {
		return fmt.Sprintf("it spilled to the target %s: %s", policy.SpilledTo(pod), why)
	}
	return ""
}

// recordPlaced records a pod that has finished or has a node, and reports whether it is one.
func (r *run) recordPlaced(pod *v1.Pod, virtual bool) bool {
	switch node := pod.Spec.NodeName; {
	case fit.Finished(pod):
		r.note("%s", join(fmt.Sprintf("it has finished (%s), and holds no room", pod.Status.Phase), spillReason(pod)))
	case virtual:
		r.record(onVirtual, node+string(blocker.LastStay(pod).Reason()), 1, func() string {
			const notSpilled = "Spillway did not spill it: its own tolerations or spec.nodeName took it there"
			return join("it is on the virtual node "+node, cmp.Or(spillReason(pod), notSpilled))
		})
	case node != "" && r.result.Kind == template.Pod:
		r.recordReal(pod, "", func() string { return join("it is on the real node "+node, spillReason(pod)) })
	case node != "":
		r.recordExisting(pod)
	default:
		return false
	}
	return true
}

func (r *run) describe(family *kin, events source.Events) {
	pod, h := r.pod, r.hosts[r.pod.Spec.NodeName]
	if !r.recordPlaced(pod, h != nil && h.virtual != nil) {
		r.describePending()
		return
	}
	read := policy.NewPod(pod)
	if read.Leaving != nil && pod.DeletionTimestamp == nil {
		if read.LeavingState() != policy.NotReplaced {
			r.note("it has to leave its node, and serves until its replacement is ready")
			return
		}
		r.note("it was to leave its node, and %s", blocker.ReplacementFailed.Of(read.Leaving.Failed))
	}
	if r.result.Virtual == 0 {
		r.notePool(pod, family)
		return
	}
	r.landed(pod)
	r.note("on the real nodes now: %s", r.noRoomNow(policy.Replacement(pod, r.state.Fleet()))())
	if pod.DeletionTimestamp != nil {
		return
	}
	facts := r.state.MoveFacts()
	facts.Owners = family.owners(facts)
	stay, last := policy.WhyAway(facts, r.moveMemory(), read), blocker.LastStay(pod)
	// Only the leader knows what the API server has refused it. Without the controller at hand, it knows more still.
	leaderKnowsMore := last == blocker.MoveRefused || last == blocker.ShadowRefused ||
		last != blocker.None && len(facts.Owners) == 0
	if leaderKnowsMore && r.Settings.Burst.MoveBack && workload.ReleasedHash(pod) == "" {
		r.noteLastStay(pod, events)
	} else {
		r.noteStay(stay.Kind, stay.String())
	}
}

// owners reads the controllers as the leader would.
func (k *kin) owners(f *policy.MoveFacts) map[workload.OwnerKey]*workload.Owner {
	owners := map[workload.OwnerKey]*workload.Owner{}
	for i := range k.pods {
		ref := workload.OwnerOf(&k.pods[i])
		if owners[ref.Key()] != nil {
			continue
		}
		if owner := workload.ReadOwner(k.controllers.Find(ref)); owner != nil {
			owner.CountPods(ref.Workload, k.pods, f.Fleet.Away, f.Up)
			owner.ReadAt, owners[ref.Key()] = f.Now, owner
		}
	}
	return owners
}

func (r *run) describePending() {
	p := policy.NewPod(r.pod)
	source.RestoreHolds(r.state, p.Key)
	facts, noRoom := r.state.Facts(r.pod.Namespace), r.noRoomNow(p)
	var waits string
	now := policy.Place(p, &facts, source.AttemptNow(p, r.now))
	if now.Action() == blocker.Wait && now.Why.Kind.Cure() != "" {
		waits = now.Why.String()
		r.noteCure(now.Why.Kind)
	}
	d := policy.Place(p, &facts, policy.AfterEveryWait(p))
	r.record(pending, "", 1, func() string {
		if d.Pod != p.Object && d.Target != nil {
			return join(noRoom(), waits, "if it finds no node, a running Spillway spills it to the target "+d.Target.Name)
		}
		return join(noRoom(), spillReason(r.pod), waits, r.whyNoSpill(p, &d))
	})
	r.noteCure(d.Why.Kind)
	r.noteScheduler(r.pod)
	r.noteNamespace()
}

func (r *run) noteScheduler(pod *v1.Pod) {
	if c := fit.Unschedulable(pod); c != nil {
		r.note("the scheduler says: %s", c.Message)
	}
}
