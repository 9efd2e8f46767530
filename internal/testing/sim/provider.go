package sim

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// provider decides whether a virtual node starts a pod. Its zero value starts every one, as a real node does.
type provider struct {
	mu    sync.Mutex
	fail  func(*v1.Pod) error
	stall func(*v1.Pod) bool
}

// VirtualNode is a node whose provider can be made to fail.
type VirtualNode struct {
	Name string

	cluster  *Cluster
	provider *provider
}

// AddVirtualNode registers the node.
func (c *Cluster) AddVirtualNode(ctx context.Context, node *v1.Node) (*VirtualNode, error) {
	c.MarkVirtual(node.Name)
	_, err := c.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	return &VirtualNode{node.Name, c, &c.kubelet.machine(node.Name).provider}, err
}

// FailPods makes the provider refuse each new pod for which fail returns an error. Nil accepts every pod.
func (v *VirtualNode) FailPods(fail func(*v1.Pod) error) {
	v.provider.mu.Lock()
	defer v.provider.mu.Unlock()
	v.provider.fail = fail
}

// StallPods makes the provider accept, and never start, each new pod for which stall returns true. stall may set the
// status that it reports. Nil starts every pod.
func (v *VirtualNode) StallPods(stall func(*v1.Pod) bool) {
	v.provider.mu.Lock()
	defer v.provider.mu.Unlock()
	v.provider.stall = stall
}

// SetReady changes the node's Ready condition, and no taint.
func (v *VirtualNode) SetReady(ctx context.Context, ready bool) error {
	status := v1.ConditionFalse
	if ready {
		status = v1.ConditionTrue
	}
	return v.cluster.setNodeCondition(ctx, v.Name, status)
}

// Remove deletes the node and its pods.
func (v *VirtualNode) Remove(ctx context.Context) error { return v.cluster.RemoveNodes(ctx, v.Name) }

// virtual-kubelet offers a refused pod again, with a pause that doubles, for about an hour and a half.
const firstRetry, lastRetry = time.Second, 1000 * time.Second

// offerToProvider reports whether the provider starts a pod. A refusal is reported as virtual-kubelet does it.
func (k *kubelet) offerToProvider(ctx context.Context, pod *v1.Pod) bool {
	p := &k.machine(pod.Spec.NodeName).provider
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		p.mu.Lock()
		fail, stall := p.fail, p.stall
		p.mu.Unlock()
		var refusal error
		if fail != nil {
			refusal = fail(pod.DeepCopy())
		}
		if refusal == nil {
			reported := pod.DeepCopy()
			if stall == nil || !stall(reported) {
				return true
			}
			k.setStatus(ctx, pod, func(pod *v1.Pod) { pod.Status = reported.Status })
			return false
		}
		final := pod.Spec.RestartPolicy == v1.RestartPolicyNever
		k.setStatus(ctx, pod, func(pod *v1.Pod) {
			pod.Status.Reason, pod.Status.Message = "ProviderFailed", refusal.Error()
			if final {
				pod.Status.Phase = v1.PodFailed
			}
		})
		if final || !k.work(ctx, pod, pause) {
			return false
		}
	}
}
