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

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// tally counts pods against caps and grants. It adds to the informer's pods what the scheduler has decided and the
// informer has yet to show. It is empty until the first attempt to schedule, so a standby scheduler keeps no pod.
type tally struct {
	// tracker counts against caps, and remembers failures at providers. The mirror gives it the nodes.
	tracker *cluster.Tracker
	// ledger holds the pods that have a priority class and are bound, reserved or nominated.
	ledger      *ledger.Grants
	pods        corelisters.PodLister
	register    func() (cache.ResourceEventHandlerRegistration, error)
	changed     func()
	profile     string
	nominations nominations

	mu        sync.Mutex
	reserved  map[types.UID]string
	nominated sets.Set[types.UID]
	// unsettled is the last pod that went on to preemption, until it is known whether that found a node.
	unsettled *v1.Pod
}

func newTally(tracker *cluster.Tracker, pods coreinformers.PodInformer, profile string, changed func()) *tally {
	t := &tally{tracker: tracker, ledger: ledger.NewGrants(), pods: pods.Lister(), changed: changed,
		profile: profile, nominations: nominations{pods: map[types.UID]nomination{}},
		reserved: map[types.UID]string{}, nominated: sets.New[types.UID]()}
	handle := func(object any) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if pod, ok := object.(*v1.Pod); ok {
			t.refresh(pod)
		}
	}
	t.register = sync.OnceValues(func() (cache.ResourceEventHandlerRegistration, error) {
		return pods.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc: handle, DeleteFunc: handle,
			UpdateFunc: func(was, is any) {
				if was.(*v1.Pod).UID != is.(*v1.Pod).UID { // a relist missed the deletion
					handle(was)
				}
				handle(is)
			},
		})
	})
	return t
}

// start returns once the existing pods have been counted.
func (t *tally) start(ctx context.Context) error {
	registration, err := t.register()
	if err != nil {
		return err
	}
	select {
	case <-registration.HasSyncedChecker().Done():
		return nil
	case <-ctx.Done():
		return errors.New("stopped before the existing pods were counted")
	}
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
	current := latest(t.pods, pod)
	t.nominations.update(pod.UID, current, pod.Spec.SchedulerName != t.profile)
	if current == nil || current.Spec.NodeName != "" {
		delete(t.reserved, pod.UID)
	}
	if current == nil || current.Spec.NodeName != "" || current.Status.NominatedNodeName != "" {
		t.nominated.Delete(pod.UID)
	}
	if current == nil {
		t.tracker.UntrackPod(workload.PodKey(pod), pod.UID)
		t.ledger.Delete(pod.Namespace, pod.UID)
		return
	}
	if node, ok := t.reserved[pod.UID]; ok {
		bound := *current
		bound.Spec.NodeName = node
		current = &bound
	}
	t.tracker.TrackPod(current)
	hasNode := current.Spec.NodeName != "" || current.Status.NominatedNodeName != "" || t.nominated.Has(pod.UID)
	if current.Spec.PriorityClassName != "" && hasNode {
		t.ledger.Set(ledger.NewCharge(current))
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

// Reserve counts the pod from now on, so that the next attempt sees it.
func (p *plugin) Reserve(_ context.Context, _ fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	if n := p.mirror.virtual[nodeName]; n != nil && p.settings.Burst.Mode == config.Warn {
		if why := p.checkVirtualNode(policy.NewPod(pod), n.virtual); why.Blocks() {
			p.handle.EventRecorder().Eventf(pod, nil, v1.EventTypeWarning, string(why.Kind.Reason()), "Scheduling",
				"With burst.mode enforce this pod would be kept off %s: %s", nodeName, why.String())
		}
	}
	p.tally.update(pod, func() { p.tally.reserved[pod.UID] = nodeName })
	return nil
}

// Unreserve undoes Reserve.
func (p *plugin) Unreserve(_ context.Context, _ fwk.CycleState, pod *v1.Pod, _ string) {
	p.tally.update(pod, func() { delete(p.tally.reserved, pod.UID) })
}
