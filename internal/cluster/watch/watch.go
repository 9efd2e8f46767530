// Package watch keeps a cluster.State current from the API server, and knows when it is not.
package watch

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/workload"
)

const (
	// staleAfter rides out the routine renewal of a watch, and a change of API server.
	staleAfter = 10 * time.Second
	// A watch on a dead connection looks like one on a quiet cluster. A probe on the same connection tells them apart.
	probePeriod = 3 * time.Second
)

// Watcher feeds a State.
type Watcher struct {
	client kubernetes.Interface
	state  *cluster.State

	nodes, pods *health
	all         []*health
	// runs starts each feed but that of the pods, which runPods starts once the namespaces and nodes are known.
	runs    []func(context.Context)
	runPods func(context.Context)

	synced   chan struct{}
	answered atomic.Pointer[time.Time]
}

// New returns a Watcher that has not started.
func New(client kubernetes.Interface, state *cluster.State) *Watcher {
	w := &Watcher{client: client, state: state, synced: make(chan struct{})}
	w.answered.Store(new(state.Now()))
	core := client.CoreV1().RESTClient()
	nodeSink := sink[*v1.Node, *v1.Node]{state.SetNode, state.DeleteNode, cluster.SlimNode, state.ReplaceNodes}
	podSink := sink[*v1.Pod, *cluster.Record]{state.SetPod, state.DeletePod, state.NewRecord, state.ReplacePods}
	nodes := newFeed(state.Now, core, "nodes", &v1.Node{}, nodeSink)
	pods := newFeed(state.Now, core, "pods", &v1.Pod{}, podSink)
	w.nodes, w.pods, w.runPods = nodes.health, pods.health, pods.run
	keep(w, core, "namespaces", &v1.Namespace{}, &state.Namespaces)
	w.all, w.runs = append(w.all, nodes.health, pods.health), append(w.runs, nodes.run)
	keep(w, core, "resourcequotas", &v1.ResourceQuota{}, &state.Quotas)
	keep(w, client.SchedulingV1().RESTClient(), "priorityclasses", &schedulingv1.PriorityClass{}, &state.Classes)
	keep(w, client.NetworkingV1().RESTClient(), "networkpolicies", &networkingv1.NetworkPolicy{}, &state.Policies)
	w.addStorage()
	// Nothing waits for this one either. Without it, an eviction that a budget forbids is tried, and refused.
	policy, budgetSink := client.PolicyV1().RESTClient(), keptIn(&state.Budgets)
	budgets := newFeed(state.Now, policy, "poddisruptionbudgets", &policyv1.PodDisruptionBudget{}, budgetSink)
	// Nor for this one. Without it, no pod spills to a target that denies those of a Service.
	state.ServicesUnknown.Store(true)
	setService := func(s *v1.Service) { state.Services.Set(cluster.SlimService(s)) }
	services := newFeed(state.Now, core, "services", &v1.Service{}, sink[*v1.Service, *v1.Service]{
		setService, state.Services.Delete, cluster.SlimService, state.Services.Replace,
	})
	// Nor for these. Without them no Job's pod spills, and the rest is judged by defaults.
	ranges := newFeed(state.Now, core, "limitranges", &v1.LimitRange{}, keptIn(&state.Ranges))
	w.runs = append(w.runs, budgets.run, services.run, ranges.run)
	keepTerms(w, client.AppsV1().RESTClient(), "Deployment", &appsv1.Deployment{})
	keepTerms(w, client.AppsV1().RESTClient(), "StatefulSet", &appsv1.StatefulSet{})
	keepTerms(w, client.BatchV1().RESTClient(), "Job", &batchv1.Job{})
	return w
}

func keepTerms[T object](w *Watcher, client cache.Getter, kind string, example T) {
	read := func(o T) workload.Terms { return workload.TermsOf(o) }
	f := newFeed(w.state.Now, client, strings.ToLower(kind)+"s", example, sink[T, workload.Terms]{
		set: func(o T) { w.state.SetTerms(read(o)) }, delete: func(o T) { w.state.DeleteTerms(read(o).Of) },
		compact: read, replace: func(all []workload.Terms) { w.state.ReplaceTerms(kind, all) },
	})
	w.runs = append(w.runs, f.run)
}

// addStorage adds feeds that nothing waits for. All but pods with volumes are decided without them.
func (w *Watcher) addStorage() {
	core, storage := w.client.CoreV1().RESTClient(), w.client.StorageV1().RESTClient()
	keepStorage(w, core, "persistentvolumes", &v1.PersistentVolume{}, fit.PersistentVolumes)
	keepStorage(w, core, "persistentvolumeclaims", &v1.PersistentVolumeClaim{}, fit.PersistentVolumeClaims)
	keepStorage(w, storage, "storageclasses", &storagev1.StorageClass{}, fit.StorageClasses)
	keepStorage(w, storage, "csinodes", &storagev1.CSINode{}, fit.CSINodes)
	keepStorage(w, storage, "csidrivers", &storagev1.CSIDriver{}, fit.CSIDrivers)
	keepStorage(w, storage, "volumeattachments", &storagev1.VolumeAttachment{}, fit.VolumeAttachments)
}

func keepStorage[T object](w *Watcher, client cache.Getter, resource string, example T, kind fit.StorageKind) {
	x := w.state.Room.Fit
	f := newFeed(w.state.Now, client, resource, example, sink[T, fit.Storage]{
		set: func(o T) { x.SetStorage(o) }, delete: func(o T) { x.DeleteStorage(o) },
		compact: func(o T) fit.Storage { return fit.ReadStorage(o) },
		replace: func(all []fit.Storage) { x.ReplaceStorage(kind, all) },
	})
	w.runs = append(w.runs, f.run)
}

func whole[T object](o T) T { return o }

func keptIn[T object](objects *cluster.Objects[T]) sink[T, T] {
	return sink[T, T]{objects.Set, objects.Delete, whole[T], objects.Replace}
}

func keep[T object](w *Watcher, client cache.Getter, resource string, example T, into *cluster.Objects[T]) {
	f := newFeed(w.state.Now, client, resource, example, keptIn(into))
	w.all, w.runs = append(w.all, f.health), append(w.runs, f.run)
}

// Run watches until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, run := range w.runs {
		wg.Go(func() { run(ctx) })
	}
	// Probes overlap, so that an API server that is slow does not pass for one that is gone.
	wg.Go(func() {
		wait.UntilWithContext(ctx, func(context.Context) { wg.Go(func() { w.probe(ctx) }) }, probePeriod)
	})
	for _, h := range w.all {
		select {
		case <-h.synced:
		case <-ctx.Done():
			return
		}
		if h == w.nodes {
			wg.Go(func() { w.runPods(ctx) })
		}
	}
	close(w.synced)
	for tick := time.Tick(time.Second); ; {
		select {
		case <-w.state.PodsMissing():
			w.pods.requestList()
		case <-tick:
			w.state.Expire(w.state.Now().Add(-w.Staleness()))
		case <-ctx.Done():
			return
		}
	}
}

func (w *Watcher) probe(ctx context.Context) {
	request := w.client.Discovery().RESTClient().Get().AbsPath("/version")
	err := request.Throttle(nil).MaxRetries(0).Timeout(staleAfter).Do(ctx).Error()
	if _, refused := errors.AsType[*apierrors.StatusError](err); err == nil || refused {
		w.answered.Store(new(w.state.Now()))
	}
}

// RelistNodes feeds every node again.
func (w *Watcher) RelistNodes() { w.nodes.requestList() }

// WhenSynced is closed once every kind has been listed.
func (w *Watcher) WhenSynced() <-chan struct{} { return w.synced }

// Synced reports whether every kind has been listed.
func (w *Watcher) Synced() bool {
	select {
	case <-w.synced:
		return true
	default:
		return false
	}
}

// Staleness is how long the State may have been missing changes.
func (w *Watcher) Staleness() time.Duration {
	staleness := max(w.state.Now().Sub(*w.answered.Load())-probePeriod, 0)
	for _, h := range w.all {
		staleness = max(staleness, h.behind())
	}
	return staleness
}

// Current reports whether the State is fit to spill on.
func (w *Watcher) Current() bool { return w.Synced() && w.Staleness() < staleAfter }
