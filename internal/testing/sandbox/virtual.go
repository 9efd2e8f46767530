package sandbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/virtual-kubelet/virtual-kubelet/errdefs"
	vk "github.com/virtual-kubelet/virtual-kubelet/node"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
)

// VirtualNode is a node run by the virtual-kubelet library, with a provider that runs nothing.
type VirtualNode struct {
	Name string

	cluster  *Cluster
	provider *provider
	stop     func()
}

// AddVirtualNode registers the node, and runs it until Remove or the cluster's end.
func (c *Cluster) AddVirtualNode(ctx context.Context, node *v1.Node) (*VirtualNode, error) {
	own := informers.NewSharedInformerFactoryWithOptions(c.Client, 0,
		informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.FieldSelector = "spec.nodeName=" + node.Name }))
	// These are required, but read only to resolve containers' variables, so they are never started.
	unused := informers.NewSharedInformerFactory(c.Client, 0).Core().V1()
	v := &VirtualNode{Name: node.Name, cluster: c,
		provider: &provider{client: c.Client, startTime: c.opts.StartTime, stopTime: c.opts.StopTime,
			bound: own.Core().V1().Pods().Lister(), pods: map[cache.ObjectName]*v1.Pod{}}}
	// The default limiters allow 10 pods a second.
	limiter := func() workqueue.TypedRateLimiter[any] {
		return workqueue.NewTypedItemExponentialFailureRateLimiter[any](5*time.Millisecond, 10*time.Second)
	}
	pods, err1 := vk.NewPodController(vk.PodControllerConfig{
		PodClient: c.Client.CoreV1(), PodInformer: own.Core().V1().Pods(),
		Provider: v.provider, EventRecorder: &record.FakeRecorder{},
		ConfigMapInformer: unused.ConfigMaps(), SecretInformer: unused.Secrets(), ServiceInformer: unused.Services(),
		SkipDownwardAPIResolution:         !c.opts.ResolveVariables,
		SyncPodsFromKubernetesRateLimiter: limiter(), DeletePodsFromKubernetesRateLimiter: limiter(),
		SyncPodStatusFromProviderRateLimiter: limiter(),
	})
	nodes, err2 := vk.NewNodeController(vk.NewNaiveNodeProvider(), node.DeepCopy(), c.Client.CoreV1().Nodes())
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	c.MarkVirtual(node.Name)

	life, end := context.WithCancel(c.life)
	v.stop = func() { end(); <-nodes.Done(); <-pods.Done() }
	own.Start(life.Done())
	failed := make(chan error, 2)
	c.running.Go(func() { failed <- pods.Run(life, 8) })
	c.running.Go(func() { failed <- nodes.Run(life) })
	for _, ready := range []<-chan struct{}{pods.Ready(), nodes.Ready()} {
		select {
		case <-ready:
		case err := <-failed:
			end()
			return nil, errors.Join(errors.New("virtual-kubelet stopped"), err)
		case <-ctx.Done():
			end()
			return nil, ctx.Err()
		}
	}
	return v, nil
}

// FailPods makes the provider refuse each new pod for which fail returns an error. virtual-kubelet then gives the pod
// the reason ProviderFailed, and tries again for a while. Nil accepts every pod.
func (v *VirtualNode) FailPods(fail func(*v1.Pod) error) {
	v.provider.mu.Lock()
	defer v.provider.mu.Unlock()
	v.provider.fail = fail
}

// Remove stops the node, and deletes it and its pods.
func (v *VirtualNode) Remove(ctx context.Context) error {
	v.stop()
	return v.cluster.RemoveNodes(ctx, v.Name)
}

// provider implements vk.PodLifecycleHandler and vk.PodNotifier.
type provider struct {
	client              kubernetes.Interface
	bound               corelisters.PodLister
	notify              func(*v1.Pod) // set before any other call
	startTime, stopTime time.Duration

	// changing has a lock for each pod, by UID, so that a pod's start and an update of it do not undo each other.
	changing sync.Map

	mu   sync.Mutex
	fail func(*v1.Pod) error
	pods map[cache.ObjectName]*v1.Pod
}

func (p *provider) NotifyPods(_ context.Context, notify func(*v1.Pod)) { p.notify = notify }

func (p *provider) CreatePod(ctx context.Context, pod *v1.Pod) error {
	p.mu.Lock()
	fail := p.fail
	p.mu.Unlock()
	if fail != nil {
		if err := fail(pod); err != nil {
			return err
		}
	}
	if p.startTime == 0 {
		p.report(Started(pod))
		return nil
	}
	p.report(pod)
	time.AfterFunc(p.startTime, func() {
		defer p.lock(pod)()
		if latest, err := p.GetPod(ctx, pod.Namespace, pod.Name); err == nil && latest.UID == pod.UID {
			p.report(Started(latest))
		}
	})
	return nil
}

// UpdatePod reports the pod again, because virtual-kubelet writes the last reported labels and annotations back with
// each status.
func (p *provider) UpdatePod(ctx context.Context, pod *v1.Pod) error {
	defer p.lock(pod)()
	if known, err := p.GetPod(ctx, pod.Namespace, pod.Name); err == nil && known.Status.Phase == v1.PodRunning {
		pod = Started(pod)
	} else if err == nil { // the API server may not have its status yet
		pod.Status = known.Status
	}
	p.report(pod)
	return nil
}

func (p *provider) lock(pod *v1.Pod) (unlock func()) {
	mu, _ := p.changing.LoadOrStore(pod.UID, &sync.Mutex{})
	mu.(*sync.Mutex).Lock()
	return mu.(*sync.Mutex).Unlock
}

func (p *provider) report(pod *v1.Pod) {
	pod = pod.DeepCopy()
	p.mu.Lock()
	p.pods[cache.MetaObjectToName(pod)] = pod
	p.mu.Unlock()
	p.notify(pod)
}

// DeletePod removes the API object too, which virtual-kubelet would do only after the whole grace period.
func (p *provider) DeletePod(ctx context.Context, pod *v1.Pod) error {
	p.mu.Lock()
	delete(p.pods, cache.MetaObjectToName(pod))
	p.changing.Delete(pod.UID)
	p.mu.Unlock()
	// If this fails, virtual-kubelet removes the object after the grace period.
	time.AfterFunc(p.stopTime, func() { _ = finishTerminating(ctx, p.client, pod) })
	return nil
}

func (p *provider) GetPod(_ context.Context, namespace, name string) (*v1.Pod, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pod := p.pods[cache.NewObjectName(namespace, name)]
	// A name reused under a new UID is a new pod.
	if current, err := p.bound.Pods(namespace).Get(name); pod == nil || err == nil && current.UID != pod.UID {
		return nil, errdefs.NotFoundf("no pod %s/%s", namespace, name)
	}
	return pod.DeepCopy(), nil
}

func (p *provider) GetPodStatus(ctx context.Context, namespace, name string) (*v1.PodStatus, error) {
	pod, err := p.GetPod(ctx, namespace, name)
	if err != nil {
		return nil, err
	}
	return &pod.Status, nil
}

func (p *provider) GetPods(context.Context) (pods []*v1.Pod, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pod := range p.pods {
		pods = append(pods, pod.DeepCopy())
	}
	return pods, nil
}
