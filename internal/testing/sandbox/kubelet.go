package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
)

// Manual is a label for pods that the real nodes leave alone: such a pod neither starts nor finishes terminating.
const Manual = "sandbox.spillway.dev/manual"

// kubelet plays the kubelet of every real node, from one watch. It admits every pod, whether or not it fits.
type kubelet struct {
	client              kubernetes.Interface
	pods                corelisters.PodLister
	queue               workqueue.TypedRateLimitingInterface[cache.ObjectName]
	driver              *Driver
	startTime, stopTime time.Duration
	// starts and stops hold when each pod's is due, by UID.
	starts, stops sync.Map
}

func (c *Cluster) startKubelet(ctx context.Context) error {
	factory := informers.NewSharedInformerFactoryWithOptions(c.Client, 0,
		informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.FieldSelector = "spec.nodeName!=" }))
	pods := factory.Core().V1().Pods()
	k := &kubelet{startTime: c.opts.StartTime, stopTime: c.opts.StopTime, client: c.Client, driver: c.Driver,
		pods: pods.Lister(), queue: workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](10*time.Millisecond, time.Second))}
	c.kubelet = k
	if c.opts.InertNodes {
		k.queue.ShutDown()
		return nil
	}
	enqueue := func(object any) { k.queue.Add(cache.MetaObjectToName(object.(*v1.Pod))) }
	if _, err := pods.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: enqueue, UpdateFunc: func(_, object any) { enqueue(object) },
		DeleteFunc: func(object any) {
			if pod, ok := object.(*v1.Pod); ok {
				k.starts.Delete(pod.UID)
				k.stops.Delete(pod.UID)
			}
		},
	}); err != nil {
		return err
	}
	factory.Start(c.life.Done())
	context.AfterFunc(c.life, k.queue.ShutDown)
	for range 8 {
		c.running.Go(func() { k.work(c.life) })
	}
	if !cache.WaitForCacheSync(ctx.Done(), pods.Informer().HasSynced) {
		return ctx.Err()
	}
	return nil
}

func (k *kubelet) work(ctx context.Context) {
	for {
		name, closed := k.queue.Get()
		if closed {
			return
		}
		if err := k.sync(ctx, name); err != nil && !apierrors.IsNotFound(err) {
			k.queue.AddRateLimited(name)
		} else {
			k.queue.Forget(name)
		}
		k.queue.Done(name)
	}
}

func (k *kubelet) sync(ctx context.Context, name cache.ObjectName) error {
	pod, err := k.pods.Pods(name.Namespace).Get(name.Name)
	if err != nil {
		return err
	}
	ours := k.driver.isReal(pod.Spec.NodeName)
	_, manual := pod.Labels[Manual]
	switch {
	case !ours || manual:
		return nil
	case pod.DeletionTimestamp != nil && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0:
		// The API server deletes it in two steps, and leaves the second to the kubelet if its caller hangs up.
		if len(pod.Finalizers) == 0 && k.isDue(&k.stops, pod, time.Second) {
			return deleteNow(ctx, k.client, pod)
		}
	case pod.DeletionTimestamp != nil:
		if k.isDue(&k.stops, pod, k.stopTime) {
			return finishTerminating(ctx, k.client, pod)
		}
	case pod.Status.Phase == v1.PodPending && !k.isDue(&k.starts, pod, k.startTime):
	// A new generation may be a resize, which is granted at once.
	case pod.Status.Phase == v1.PodPending,
		pod.Status.Phase == v1.PodRunning && pod.Status.ObservedGeneration != pod.Generation:
		_, err = k.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, Started(pod), metav1.UpdateOptions{})
	}
	return err
}

// isDue reports whether so long has passed since the first call for a pod. If not, the pod is synced again by then.
func (k *kubelet) isDue(times *sync.Map, pod *v1.Pod, after time.Duration) bool {
	due, _ := times.LoadOrStore(pod.UID, time.Now().Add(after))
	left := time.Until(due.(time.Time))
	if left > 0 {
		k.queue.AddAfter(cache.MetaObjectToName(pod), left)
	}
	return left <= 0
}

func finishTerminating(ctx context.Context, client kubernetes.Interface, pod *v1.Pod) error {
	if ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0 {
		return nil // it is gone, or only finalizers hold it
	}
	return deleteNow(ctx, client, pod)
}

func deleteNow(ctx context.Context, client kubernetes.Interface, pod *v1.Pod) error {
	err := client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: ptr.To[int64](0), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// Started returns a copy of the pod that is running and ready.
func Started(pod *v1.Pod) *v1.Pod {
	pod = pod.DeepCopy()
	now, status := metav1.Now(), &pod.Status
	status.Phase, status.Reason, status.Message, status.ObservedGeneration = v1.PodRunning, "", "", pod.Generation
	if status.StartTime == nil {
		status.StartTime = &now
	}
	for _, kind := range []v1.PodConditionType{v1.PodScheduled, v1.PodInitialized, v1.ContainersReady, v1.PodReady} {
		if !slices.ContainsFunc(status.Conditions, func(c v1.PodCondition) bool { return c.Type == kind }) {
			status.Conditions = append(status.Conditions,
				v1.PodCondition{Type: kind, Status: v1.ConditionTrue, LastTransitionTime: now})
		}
	}
	running := func(c v1.Container) v1.ContainerStatus {
		return v1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: true, Started: ptr.To(true), Resources: &c.Resources,
			AllocatedResources: c.Resources.Requests,
			State:              v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: *status.StartTime}},
		}
	}
	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for _, c := range pod.Spec.InitContainers {
		s := running(c)
		if ptr.Deref(c.RestartPolicy, "") != v1.ContainerRestartPolicyAlways {
			s.Started, s.State = ptr.To(false), v1.ContainerState{Terminated: &v1.ContainerStateTerminated{Reason: "Completed"}}
		}
		status.InitContainerStatuses = append(status.InitContainerStatuses, s)
	}
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, running(c))
	}
	return pod
}

// resync looks at the pods that have not started, since one may have been bound before its node was known.
func (k *kubelet) resync() {
	pods, _ := k.pods.List(labels.Everything()) // a lister does not fail
	for _, pod := range pods {
		if pod.Status.Phase == v1.PodPending {
			k.queue.Add(cache.MetaObjectToName(pod))
		}
	}
}
