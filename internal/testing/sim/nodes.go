package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/apiserver"
)

const (
	// nodeGracePeriod is how long the node lifecycle controller waits for a heartbeat.
	nodeGracePeriod = 50 * time.Second
	// evictionRetry is kubectl drain's.
	evictionRetry = 5 * time.Second
)

// changeNode does nothing to a node that has gone.
func (c *Cluster) changeNode(ctx context.Context, name string, change func(*v1.Node) error) error {
	return client.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return change(node)
	}))
}

func (c *Cluster) setNodeCondition(ctx context.Context, name string, ready v1.ConditionStatus) error {
	return c.changeNode(ctx, name, func(node *v1.Node) error {
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: ready, LastTransitionTime: metav1.Now()}}
		return c.Objects.Status().Update(ctx, node)
	})
}

// setTaints leaves a node with a taint of this key for each effect.
func setTaints(node *v1.Node, key string, effects ...v1.TaintEffect) {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key })
	for _, effect := range effects {
		node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: key, Effect: effect, TimeAdded: new(metav1.Now())})
	}
}

// Cordon is `kubectl cordon`, or uncordon, with the taint that follows.
func (c *Cluster) Cordon(ctx context.Context, name string, cordoned bool) error {
	return c.changeNode(ctx, name, func(node *v1.Node) error {
		node.Spec.Unschedulable = cordoned
		setTaints(node, v1.TaintNodeUnschedulable)
		if cordoned {
			setTaints(node, v1.TaintNodeUnschedulable, v1.TaintEffectNoSchedule)
		}
		return c.Objects.Update(ctx, node)
	})
}

func (c *Cluster) podsOn(ctx context.Context, node string) ([]v1.Pod, error) {
	var list v1.PodList
	err := c.Objects.List(ctx, &list, client.MatchingFields{"spec.nodeName": node})
	return list.Items, err
}

// Drain is `kubectl drain --force`. It returns once the node has no pods, or ctx has ended.
func (c *Cluster) Drain(ctx context.Context, name string) error {
	if err := c.Cordon(ctx, name, true); err != nil {
		return err
	}
	return c.EvictAll(ctx, name)
}

// Taint gives a node a NoSchedule taint, or takes it away.
func (c *Cluster) Taint(ctx context.Context, name, key string, tainted bool) error {
	return c.changeNode(ctx, name, func(node *v1.Node) error {
		setTaints(node, key)
		if tainted {
			setTaints(node, key, v1.TaintEffectNoSchedule)
		}
		return c.Objects.Update(ctx, node)
	})
}

// EvictAll is Drain without the cordon.
func (c *Cluster) EvictAll(ctx context.Context, name string) error {
	for {
		pods, err := c.podsOn(ctx, name)
		if err != nil || len(pods) == 0 {
			return err
		}
		for _, pod := range pods {
			if pod.DeletionTimestamp != nil {
				continue
			}
			err := c.Evict(ctx, &pod)
			if client.IgnoreNotFound(err) != nil && !apierrors.IsTooManyRequests(err) {
				return err
			}
		}
		if err := apiserver.Sleep(ctx, evictionRetry); err != nil {
			return err
		}
	}
}

// LoseNode stops a node's machine for so long, and returns once it is back. Meanwhile it plays the node lifecycle
// controller, which finds the node unreachable after its grace period.
func (c *Cluster) LoseNode(ctx context.Context, name string, lostFor time.Duration) error {
	defer c.kubelet.machine(name).up.shut()()
	if err := apiserver.Sleep(ctx, min(lostFor, nodeGracePeriod)); err != nil || lostFor <= nodeGracePeriod {
		return err
	}
	return errors.Join(
		c.setReachable(ctx, name, v1.ConditionUnknown, v1.TaintEffectNoSchedule, v1.TaintEffectNoExecute),
		apiserver.Sleep(ctx, lostFor-nodeGracePeriod),
		c.setReachable(ctx, name, v1.ConditionTrue))
}

func (c *Cluster) setReachable(
	ctx context.Context, name string, ready v1.ConditionStatus, effects ...v1.TaintEffect,
) error {
	conditionErr := c.setNodeCondition(ctx, name, ready)
	taintErr := c.changeNode(ctx, name, func(node *v1.Node) error {
		setTaints(node, v1.TaintNodeUnreachable, effects...)
		return c.Objects.Update(ctx, node)
	})
	pods, err := c.podsOn(ctx, name)
	c.SetPodsReady(ctx, ready == v1.ConditionTrue, pods...)
	return errors.Join(conditionErr, taintErr, err)
}

// InterruptSpot drains every spot node for as long as a notice lasts, and then takes them all away.
func (c *Cluster) InterruptSpot(ctx context.Context, notice time.Duration) error {
	nodes, err := c.NodesOfKind(ctx, sandbox.Spot)
	noticed, cancel := context.WithTimeout(ctx, notice)
	defer cancel()
	var drains errgroup.Group
	if notice > 0 {
		for _, node := range nodes {
			err = errors.Join(err, c.Cordon(ctx, node.Name, true))
		}
		for _, node := range nodes {
			drains.Go(func() error { return c.Drain(noticed, node.Name) })
		}
	}
	if failed := drains.Wait(); noticed.Err() == nil {
		err = errors.Join(err, failed)
	}
	<-noticed.Done()
	return errors.Join(err, c.TakeSpot(ctx))
}
