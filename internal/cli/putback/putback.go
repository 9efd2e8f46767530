// Package putback ends what no leader will finish. It returns released pods to their ReplicaSets, and has the pending
// pods replaced that are kept to some pools.
package putback

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Run goes on until no such pod is left, and calls done with what it did to each. It tries again until ctx ends, and
// then returns what stood in the way.
func Run(ctx context.Context, client kubernetes.Interface, done func(string, types.NamespacedName)) error {
	// A release that the last leader sent may be held up in a webhook until then.
	settled := time.Now().Add(timing.Request)
	var cause error
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		isSettled := !time.Now().Before(settled) || nothingCouldMove(ctx, client)
		err := errors.Join(putBackAll(ctx, client, done), replaceKept(ctx, client, done))
		if ctx.Err() == nil || cause == nil { // a try that is cut short says less than the one before
			cause = err
		}
		return err == nil && isSettled, nil
	})
	if err != nil && cause != nil {
		return cause
	}
	return err
}

// nothingCouldMove reports whether no pod has spilled, and no namespace has opted in.
func nothingCouldMove(ctx context.Context, client kubernetes.Interface) bool {
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: names.Spilled, Limit: 1})
	optedIn := metav1.ListOptions{LabelSelector: names.Burst + "=" + names.Enabled}
	namespaces, failed := client.CoreV1().Namespaces().List(ctx, optedIn)
	return err == nil && failed == nil && len(pods.Items)+len(namespaces.Items) == 0 && pods.Continue == ""
}

func replaceKept(ctx context.Context, client kubernetes.Interface, done func(string, types.NamespacedName)) error {
	list, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName="})
	if err != nil {
		return fmt.Errorf("listing pending pods: %w", err)
	}
	for i := range list.Items {
		pod := &list.Items[i]
		if !policy.IsKeptToPools(pod) {
			continue
		}
		// It may get a node meanwhile.
		eviction := &policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
			DeleteOptions: metav1.NewRVDeletionPrecondition(pod.ResourceVersion),
		}
		failed := client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, eviction)
		if failed == nil {
			done("Replaced", workload.PodKey(pod))
		} else if !apierrors.IsNotFound(failed) {
			err = errors.Join(err, fmt.Errorf("%s is still kept to some pools: %w", workload.PodKey(pod), failed))
		}
	}
	return err
}

// putBackAll takes the namespaces side by side, so that one's webhook holds up no other.
func putBackAll(ctx context.Context, client kubernetes.Interface, done func(string, types.NamespacedName)) error {
	list, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: names.Released})
	if err != nil {
		return fmt.Errorf("listing released pods: %w", err)
	}
	byNamespace := map[string][]*v1.Pod{}
	for i := range list.Items {
		if pod := &list.Items[i]; workload.ReleasedHash(pod) != "" && pod.DeletionTimestamp == nil {
			byNamespace[pod.Namespace] = append(byNamespace[pod.Namespace], pod)
		}
	}
	var wg sync.WaitGroup
	var mu sync.Mutex
	var failures []error
	for _, pods := range byNamespace {
		wg.Go(func() {
			for _, pod := range pods {
				err := putBack(ctx, client, pod)
				mu.Lock()
				if err == nil {
					done("Put back", workload.PodKey(pod))
				} else if !apierrors.IsNotFound(err) {
					failures = append(failures, fmt.Errorf("%s is still released: %w", workload.PodKey(pod), err))
				}
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	return errors.Join(failures...)
}

func putBack(ctx context.Context, client kubernetes.Interface, pod *v1.Pod) error {
	patch, err := workload.PutBackPatch(pod)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timing.Request)
	defer cancel()
	_, err = client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
	return err
}
