package sandbox

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Split counts unfinished pods by where they are. A terminating pod counts only as that.
type Split struct{ Real, Virtual, Pending, Terminating int }

// Pods lists a workload's pods. An empty app means every pod, and an empty namespace every namespace.
func (d *Driver) Pods(ctx context.Context, namespace, app string) ([]v1.Pod, error) {
	var options metav1.ListOptions
	if app != "" {
		options.LabelSelector = App + "=" + app
	}
	list, err := d.Client.CoreV1().Pods(namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// Split says where those pods are.
func (d *Driver) Split(ctx context.Context, namespace, app string) (Split, error) {
	var split Split
	pods, err := d.Pods(ctx, namespace, app)
	for i := range pods {
		switch pod := &pods[i]; {
		case pod.DeletionTimestamp != nil:
			split.Terminating++
		case pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed:
		case pod.Spec.NodeName == "":
			split.Pending++
		case d.IsVirtual(pod.Spec.NodeName):
			split.Virtual++
		default:
			split.Real++
		}
	}
	return split, err
}

// Evict makes one call to the Eviction API.
func (d *Driver) Evict(ctx context.Context, pod *v1.Pod) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	return d.Client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, eviction)
}

// Scale sets a Deployment's replicas.
func (d *Driver) Scale(ctx context.Context, namespace, name string, replicas int) error {
	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
	_, err := d.Client.AppsV1().Deployments(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// Restart is "kubectl rollout restart".
func (d *Driver) Restart(ctx context.Context, namespace, name string) error {
	patch := fmt.Appendf(nil,
		`{"spec":{"template":{"metadata":{"annotations":{"kubectl.kubernetes.io/restartedAt":%q}}}}}`,
		time.Now().Format(time.RFC3339Nano))
	_, err := d.Client.AppsV1().Deployments(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// RolledOut returns nil once a Deployment's pods are all of its latest revision, and available.
func (d *Driver) RolledOut(ctx context.Context, namespace, name string) error {
	deployment, err := d.Client.AppsV1().Deployments(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if s, want := deployment.Status, *deployment.Spec.Replicas; s.ObservedGeneration != deployment.Generation ||
		s.Replicas != want || s.UpdatedReplicas != want || s.AvailableReplicas != want {
		return fmt.Errorf("%s/%s has %d replicas of %d, %d updated and %d available",
			namespace, name, s.Replicas, want, s.UpdatedReplicas, s.AvailableReplicas)
	}
	return nil
}
