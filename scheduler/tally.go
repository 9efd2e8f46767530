package scheduler

import (
	"context"
	"errors"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// tally counts pods against caps and grants. It adds to the informer's pods what the scheduler has decided and the
// informer has yet to show.
type tally struct {
	// state counts against caps, and remembers failures at providers. The mirror gives it the nodes.
	state *cluster.State
	// ledger holds the pods that have a priority class and are bound, reserved or nominated.
	ledger  *capacity.Ledger
	pods    corelisters.PodLister
	synced  cache.InformerSynced
	changed func()

	mu        sync.Mutex
	reserved  map[types.UID]string
	nominated sets.Set[types.UID]
	// unsettled is the last pod that went on to preemption, until it is known whether that found a node.
	unsettled *v1.Pod
	// placedUse is what placed last returned. It is good for placedFleet, and nil once a pod has changed.
	placedUse   *policy.Use
	placedFleet *policy.Fleet
}

func newTally(state *cluster.State, pods coreinformers.PodInformer, changed func()) (*tally, error) {
	t := &tally{state: state, ledger: capacity.NewLedger(nil), pods: pods.Lister(), changed: changed,
		reserved: map[types.UID]string{}, nominated: sets.New[types.UID]()}
	handle := func(object any) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if pod, ok := object.(*v1.Pod); ok {
			t.refresh(pod)
		}
	}
	registration, err := pods.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: handle, DeleteFunc: handle,
		UpdateFunc: func(was, is any) {
			if was.(*v1.Pod).UID != is.(*v1.Pod).UID { // a relist missed the deletion
				handle(was)
			}
			handle(is)
		},
	})
	if err != nil {
		return nil, err
	}
	t.synced = registration.HasSynced
	return t, nil
}

// namespacesInto tells the state which namespaces have opted in, so that it can disregard the others' pending pods.
func namespacesInto(state *cluster.State) cache.ResourceEventHandler {
	with := func(use func(*v1.Namespace)) func(any) {
		return func(object any) {
			if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			if namespace, ok := object.(*v1.Namespace); ok {
				use(new(*namespace)) // the state trims what it is given, and the informer's copy is shared
			}
		}
	}
	set := with(state.Namespaces.Set)
	return cache.ResourceEventHandlerFuncs{AddFunc: set, UpdateFunc: func(_, is any) { set(is) }, DeleteFunc: with(state.Namespaces.Delete)}
}

// waitSynced is needed because the scheduler waits for its own handlers alone.
func (t *tally) waitSynced(ctx context.Context) error {
	if t.synced() || cache.WaitForCacheSync(ctx.Done(), t.synced) {
		return nil
	}
	return errors.New("stopped before the existing pods were counted")
}

// latest returns the informer's version of a pod, or nil if that pod is gone.
func latest(pods corelisters.PodLister, pod *v1.Pod) *v1.Pod {
	if current, err := pods.Pods(pod.Namespace).Get(pod.Name); err == nil && current.UID == pod.UID {
		return current
	}
	return nil
}

func (t *tally) refresh(pod *v1.Pod) { t.update(pod, func() {}) }

// update makes a change and counts the pod again. It reads the latest version, so callers need no order among them.
func (t *tally) update(pod *v1.Pod, change func()) {
	defer t.changed()
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	t.placedUse = nil
	current := latest(t.pods, pod)
	if current == nil || current.Spec.NodeName != "" {
		delete(t.reserved, pod.UID)
	}
	if current == nil || current.Spec.NodeName != "" || current.Status.NominatedNodeName != "" {
		t.nominated.Delete(pod.UID)
	}
	if current == nil {
		t.state.DeletePod(pod)
		t.ledger.Delete(pod.Namespace, pod.UID)
		return
	}
	if node, ok := t.reserved[pod.UID]; ok {
		bound := *current
		bound.Spec.NodeName = node
		current = &bound
	}
	t.state.SetPod(current)
	if current.Spec.PriorityClassName != "" && (current.Spec.NodeName != "" || current.Status.NominatedNodeName != "" || t.nominated.Has(pod.UID)) {
		t.ledger.Set(capacity.NewCharge(current))
	} else {
		t.ledger.Delete(pod.Namespace, pod.UID)
	}
}

func (t *tally) expectNomination(pod *v1.Pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsettled = pod
}

func (t *tally) settleNomination(isNominated func(types.UID) bool) {
	t.mu.Lock()
	pod := t.unsettled
	t.unsettled = nil
	t.mu.Unlock()
	if pod == nil {
		return
	}
	if isNominated(pod.UID) {
		t.update(pod, func() { t.nominated.Insert(pod.UID) })
	} else {
		t.update(pod, func() { t.nominated.Delete(pod.UID) })
	}
}

// placed counts the pods that are bound or reserved on virtual nodes, and no pending ones.
func (t *tally) placed() *policy.Use {
	t.mu.Lock()
	defer t.mu.Unlock()
	if fleet := t.state.Fleet(); t.placedUse == nil || t.placedFleet != fleet {
		t.placedUse, t.placedFleet = &policy.Use{}, fleet
		for _, pod := range t.state.Pods() {
			if share, ok := pod.Share(fleet); ok && pod.Node != "" {
				t.placedUse.Set(pod.UID, share)
			}
		}
	}
	return t.placedUse
}

// Reserve counts the pod from now on, so that the next attempt sees it.
func (p *plugin) Reserve(_ context.Context, _ fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	if n := p.mirror.virtual[nodeName]; n != nil && p.settings.Burst.Mode == config.Warn {
		if obstacle := p.bars(pod, n.virtual); obstacle.Reason != "" {
			p.handle.EventRecorder().Eventf(pod, nil, v1.EventTypeWarning, string(obstacle.Reason), "Scheduling",
				"With burst.mode enforce this pod would be kept off %s: %s", nodeName, obstacle.Detail)
		}
	}
	p.tally.update(pod, func() { p.tally.reserved[pod.UID] = nodeName })
	return nil
}

// Unreserve undoes Reserve.
func (p *plugin) Unreserve(_ context.Context, _ fwk.CycleState, pod *v1.Pod, _ string) {
	p.tally.update(pod, func() { delete(p.tally.reserved, pod.UID) })
}
