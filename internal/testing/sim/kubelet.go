package sim

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/apiserver"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// Annotations that give a pod times of its own, as durations.
const (
	// StartsIn runs from its binding until it is ready, and StopsIn from its deletion until it has gone.
	StartsIn = "sim.spillway.dev/starts-in"
	StopsIn  = "sim.spillway.dev/stops-in"
	// RunsFor makes it succeed that long after it has started.
	RunsFor = "sim.spillway.dev/runs-for"
)

// kubelet plays the kubelet of every node, real or virtual. It admits every pod, whether or not it fits, and on
// real nodes leaves those alone that have the label sandbox.Manual.
type kubelet struct {
	cluster *Cluster
	api     kubernetes.Interface
	// pods has the way to stop what is being done for each pod. Only see uses it.
	pods map[types.UID]context.CancelFunc

	mu       sync.Mutex
	machines map[string]*machine
}

// machine is what is behind a node's name. It outlasts the Node, which may register again.
type machine struct {
	// up is shut while the machine does nothing.
	up gate
	// register ends the time for which there was no Node.
	register func()
	provider provider
}

func (c *Cluster) startKubelet() {
	c.kubelet = &kubelet{cluster: c, api: c.client(history.Kubelet, noLimit),
		pods: map[types.UID]context.CancelFunc{}, machines: map[string]*machine{}}
	c.Follow(c.kubelet.see)
}

func (k *kubelet) machine(name string) *machine {
	k.mu.Lock()
	defer k.mu.Unlock()
	m := k.machines[name]
	if m == nil {
		m = &machine{}
		m.register = m.up.shut()
		k.machines[name] = m
	}
	return m
}

func (k *kubelet) see(change *history.Change) {
	switch object := change.Object().(type) {
	case *v1.Node:
		m := k.machine(object.Name)
		if change.Old == nil {
			m.register()
		} else if change.New == nil {
			m.register = m.up.shut()
		}
	case *v1.Pod:
		old, _ := change.Old.(*v1.Pod)
		switch {
		case change.New == nil:
			k.replaceWork(object, nil)
		case !k.manages(object):
		case object.DeletionTimestamp != nil:
			if !k.manages(old) || old.DeletionTimestamp == nil {
				k.replaceWork(object, k.stop)
			}
		case !k.manages(old):
			k.replaceWork(object, k.run)
		case object.Generation != old.Generation && object.Status.Phase == v1.PodRunning:
			k.cluster.running.Go(func() { k.setStatus(k.cluster.life, object, resized) })
		}
	}
}

func (k *kubelet) manages(pod *v1.Pod) bool {
	if pod == nil || pod.Spec.NodeName == "" {
		return false
	}
	return !metav1.HasLabel(pod.ObjectMeta, sandbox.Manual) || k.cluster.IsVirtual(pod.Spec.NodeName)
}

func (k *kubelet) replaceWork(pod *v1.Pod, work func(context.Context, *v1.Pod)) {
	if cancel := k.pods[pod.UID]; cancel != nil {
		cancel()
		delete(k.pods, pod.UID)
	}
	if work != nil {
		ctx, cancel := context.WithCancel(k.cluster.life)
		k.pods[pod.UID] = cancel
		k.cluster.running.Go(func() { work(ctx, pod) })
	}
}

func durationOf(pod *v1.Pod, annotation string, otherwise time.Duration) time.Duration {
	d, err := time.ParseDuration(pod.Annotations[annotation])
	if err != nil {
		return otherwise
	}
	return d
}

// work lets time pass on a pod's machine, and reports whether the pod is still to be dealt with.
func (k *kubelet) work(ctx context.Context, pod *v1.Pod, d time.Duration) bool {
	return apiserver.Sleep(ctx, d) == nil && k.machine(pod.Spec.NodeName).up.pass(ctx) == nil
}

func (k *kubelet) run(ctx context.Context, pod *v1.Pod) {
	if podutil.IsPodTerminal(pod) || !k.work(ctx, pod, 0) || !k.offerToProvider(ctx, pod) ||
		!k.work(ctx, pod, durationOf(pod, StartsIn, k.cluster.opts.StartTime)) {
		return
	}
	k.setStatus(ctx, pod, func(pod *v1.Pod) {
		pod.Status = sandbox.Started(pod).Status
		setReady(pod, true)
	})
	if runsFor := durationOf(pod, RunsFor, 0); runsFor > 0 && k.work(ctx, pod, runsFor) {
		k.setStatus(ctx, pod, func(pod *v1.Pod) { finish(pod, v1.PodSucceeded) })
	}
}

func (k *kubelet) stop(ctx context.Context, pod *v1.Pod) {
	grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
	if !k.work(ctx, pod, min(grace, durationOf(pod, StopsIn, k.cluster.opts.StopTime))) {
		return
	}
	if len(pod.Finalizers) > 0 { // a Job's controller waits to see how it ended
		k.setStatus(ctx, pod, func(pod *v1.Pod) { finish(pod, v1.PodFailed) })
	}
	now := metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
	}
	_ = k.api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, now) // it fails only if the pod has gone
}

// setStatus changes the status of the latest version of a pod, unless that has gone or finished.
func (k *kubelet) setStatus(ctx context.Context, pod *v1.Pod, change func(*v1.Pod)) {
	api := k.api.CoreV1().Pods(pod.Namespace)
	for {
		latest, err := api.Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil || latest.UID != pod.UID || podutil.IsPodTerminal(latest) {
			return
		}
		before := latest.Status.DeepCopy()
		change(latest)
		if equality.Semantic.DeepEqual(before, &latest.Status) {
			return
		}
		_, err = api.UpdateStatus(ctx, latest, metav1.UpdateOptions{})
		if apierrors.IsInvalid(err) {
			k.cluster.must(err)
		}
		if !apierrors.IsConflict(err) {
			return
		}
	}
}

// resized grants at once whatever a new generation asks for.
func resized(pod *v1.Pod) { pod.Status = sandbox.Started(pod).Status }

func setReady(pod *v1.Pod, ready bool) {
	status := v1.ConditionFalse
	if ready {
		status = v1.ConditionTrue
	}
	for _, kind := range []v1.PodConditionType{v1.ContainersReady, v1.PodReady} {
		podutil.UpdatePodCondition(&pod.Status, &v1.PodCondition{Type: kind, Status: status})
	}
	for i := range pod.Status.ContainerStatuses {
		pod.Status.ContainerStatuses[i].Ready = ready
	}
}

func finish(pod *v1.Pod, phase v1.PodPhase) {
	pod.Status.Phase = phase
	setReady(pod, false)
	ended := v1.ContainerStateTerminated{Reason: "Completed", FinishedAt: metav1.Now()}
	if phase == v1.PodFailed {
		ended.Reason, ended.ExitCode = "Error", 143
	}
	for i := range pod.Status.ContainerStatuses {
		pod.Status.ContainerStatuses[i].State = v1.ContainerState{Terminated: &ended}
	}
}

// SetPodsReady makes the probes of those pods that run pass or fail.
func (c *Cluster) SetPodsReady(ctx context.Context, ready bool, pods ...v1.Pod) {
	for _, pod := range pods {
		c.kubelet.setStatus(ctx, &pod, func(pod *v1.Pod) {
			if pod.Status.Phase == v1.PodRunning {
				setReady(pod, ready)
			}
		})
	}
}
