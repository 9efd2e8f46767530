package sandbox

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/spillway-k8s/spillway/internal/names"
)

// Driver changes and reads a cluster through its API alone, so it serves the simulator too.
type Driver struct {
	// Client is an administrator's, with no rate limit.
	Client kubernetes.Interface
	// NamespaceCap is the cap that AddNamespace gives a namespace that has none.
	NamespaceCap string
	// virtual has a bool for each node that was ever added, by name.
	virtual sync.Map
}

// MarkVirtual makes a node count as virtual.
func (d *Driver) MarkVirtual(node string) { d.virtual.Store(node, true) }

// IsVirtual reports whether a node was added as a virtual one.
func (d *Driver) IsVirtual(node string) bool {
	virtual, _ := d.virtual.Load(node)
	return virtual == true
}

func (d *Driver) isReal(node string) bool {
	virtual, _ := d.virtual.Load(node)
	return virtual == false
}

// AddNodes creates real nodes. Pods bound to them become ready after Options.StartTime, and go after Options.StopTime.
func (d *Driver) AddNodes(ctx context.Context, nodes ...*v1.Node) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, node := range nodes {
		d.virtual.Store(node.Name, false)
		group.Go(func() error {
			_, err := d.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
			return err
		})
	}
	return group.Wait()
}

// SetNodesReady changes real nodes' Ready condition, and their taints as the node lifecycle controller would.
func (d *Driver) SetNodesReady(ctx context.Context, ready bool, names ...string) error {
	api := d.Client.CoreV1().Nodes()
	for _, name := range names {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			node, err := api.Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool {
				return t.Key == v1.TaintNodeNotReady
			})
			if !ready {
				node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: v1.TaintNodeNotReady, Effect: v1.TaintEffectNoSchedule})
			}
			node, err = api.Update(ctx, node, metav1.UpdateOptions{})
			if err == nil {
				node.Status.Conditions = readyCondition(ready)
				_, err = api.UpdateStatus(ctx, node, metav1.UpdateOptions{})
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// RemoveNodes deletes real nodes and their pods, as the pod garbage collector would after a minute.
func (d *Driver) RemoveNodes(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := d.Client.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
			return err
		}
		if err := d.removePodsOn(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (d *Driver) removePodsOn(ctx context.Context, node string) error {
	pods, err := d.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		failed := d.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
		if !apierrors.IsNotFound(failed) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// AddNamespace creates a namespace, and waits for the ServiceAccount without which it admits no pod.
func (d *Driver) AddNamespace(ctx context.Context, namespace *v1.Namespace) error {
	if d.NamespaceCap != "" && !metav1.HasAnnotation(namespace.ObjectMeta, names.BurstLimit) {
		metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, names.BurstLimit, d.NamespaceCap)
	}
	if _, err := d.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
		return err
	}
	return d.waitForServiceAccount(ctx, namespace.Name)
}

func (d *Driver) waitForServiceAccount(ctx context.Context, namespace string) error {
	return until(ctx, "the default ServiceAccount of "+namespace, func(ctx context.Context) error {
		_, err := d.Client.CoreV1().ServiceAccounts(namespace).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}
