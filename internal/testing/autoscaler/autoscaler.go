// Package autoscaler stands in for Cluster Autoscaler on the sandbox and the simulator, by the rules in its FAQ:
//
//   - At each scan it takes the pods that the scheduler has marked unschedulable, but for those below priority -10 and
//     those that wait for a preemption. It leaves out those that fit a node that exists or is booting, and adds as many
//     nodes to one group as the rest need. Each zone of each kind is a group.
//   - A node of its own is unneeded if its pods request less than half of it, would all fit elsewhere, and all have a
//     controller of a built-in kind. It is drained and removed once it has been so for a time, and as long has passed
//     since a node was last asked for. Only one node with pods is drained at a time.
//
// It judges fit by the scheduler's own filters, and shares no code with Spillway.
package autoscaler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

const (
	priorityCutoff = -10
)

// Options are the times that Cluster Autoscaler sets to 10 seconds and 10 minutes.
type Options struct {
	sandbox.Pool
	Scan, Unneeded time.Duration
	// Kinds are in the order of the priority expander. With none, all nodes are alike.
	Kinds []Kind
}

// Kind is a value of the label sandbox.CapacityType. One that is sold out is passed over at once, where Cluster
// Autoscaler would try it first.
type Kind struct {
	Name    string
	Taints  []v1.Taint
	SoldOut *atomic.Bool
}

type autoscaler struct {
	Options
	cluster *sandbox.Driver
	// booting nodes have the time at which they join as their creation time.
	booting       []*v1.Node
	asked         int
	askedAt       time.Time
	unneededSince map[string]time.Time
}

// Start runs the stand-in until stop is called, which returns its first error.
func Start(ctx context.Context, c *sandbox.Driver, opts Options) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	if len(opts.Kinds) == 0 {
		opts.Kinds = []Kind{{}}
	}
	a, done := &autoscaler{Options: opts, cluster: c}, make(chan error, 1)
	go func() {
		var err error
		scans := time.Tick(opts.Scan)
		for err == nil && ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-a.nextBoot():
				err = a.boot(ctx)
			case <-scans:
				err = client.IgnoreNotFound(a.scan(ctx)) // a node may be taken away at any time
			}
		}
		if ctx.Err() != nil {
			err = nil
		}
		done <- err
	}()
	return func() error { cancel(); return <-done }
}

// nextBoot fires when a booting node is due, and never if there is none.
func (a *autoscaler) nextBoot() <-chan time.Time {
	if len(a.booting) == 0 {
		return nil
	}
	return time.After(time.Until(a.booting[0].CreationTimestamp.Time))
}

func (a *autoscaler) boot(ctx context.Context) error {
	due := slices.DeleteFunc(slices.Clone(a.booting), func(n *v1.Node) bool {
		return time.Now().Before(n.CreationTimestamp.Time)
	})
	a.booting = a.booting[len(due):]
	return a.cluster.AddNodes(ctx, due...)
}

func (a *autoscaler) scan(ctx context.Context) error {
	nodes, err1 := a.cluster.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	pods, err2 := a.cluster.Pods(ctx, "", "")
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx) // ends what the filters start
	defer cancel()
	s := simulation{nodes: slices.Clone(a.booting)}
	for i := range nodes.Items {
		s.nodes = append(s.nodes, &nodes.Items[i])
	}
	var pending, nominated []*v1.Pod
	for i := range pods {
		switch pod := &pods[i]; {
		case corev1helpers.PodPriority(pod) < priorityCutoff:
		case pod.Spec.NodeName != "":
			s.pods = append(s.pods, pod)
		case pod.Status.NominatedNodeName != "":
			nominated = append(nominated, pod)
		case slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
			return c.Reason == v1.PodReasonUnschedulable
		}):
			pending = append(pending, pod)
		}
	}
	actual := s.clone()
	for _, pod := range nominated {
		s.put(pod, pod.Status.NominatedNodeName)
	}
	pending = slices.DeleteFunc(pending, func(pod *v1.Pod) bool { return s.place(ctx, pod) })
	for _, kind := range a.Kinds {
		if !kind.isSoldOut() && a.scaleUp(ctx, &s, pending, kind) {
			break
		}
	}
	return errors.Join(s.err, a.scaleDown(ctx, actual, &s))
}

func (k Kind) isSoldOut() bool { return k.SoldOut != nil && k.SoldOut.Load() }

// scaleUp grows the group of a kind that helps the most pods, and reports whether any does.
func (a *autoscaler) scaleUp(ctx context.Context, s *simulation, pending []*v1.Pod, kind Kind) bool {
	var best []*v1.Node
	most := 0
	for _, zone := range a.Zones {
		trial, helped := s.clone(), 0
		// As Cluster Autoscaler does, it takes a ReplicaSet's pods to be alike: if a new node fails one, it fails all.
		beyondHelp := sets.New[types.UID]()
		for _, pod := range pending {
			owner := metav1.GetControllerOf(pod)
			if owner != nil && beyondHelp.Has(owner.UID) {
				continue
			}
			if !trial.place(ctx, pod) {
				node := sandbox.Node(fmt.Sprintf("added-%d", a.asked+len(trial.nodes)-len(s.nodes)+1), fmt.Sprint("cpu=", a.CPU))
				node.Labels[v1.LabelTopologyZone], node.Labels[sandbox.Added] = zone, "true"
				if kind.Name != "" {
					node.Labels[sandbox.CapacityType], node.Spec.Taints = kind.Name, kind.Taints
				}
				node.CreationTimestamp = metav1.NewTime(time.Now().Add(a.Boot))
				trial.nodes = append(trial.nodes, node)
				if !trial.place(ctx, pod) {
					trial.nodes = trial.nodes[:len(trial.nodes)-1]
					if owner != nil && owner.Kind == "ReplicaSet" {
						beyondHelp.Insert(owner.UID)
					}
					continue
				}
			}
			helped++
		}
		s.err = errors.Join(s.err, trial.err)
		if helped > most {
			best, most = trial.nodes[len(s.nodes):], helped
		}
	}
	if len(best) > 0 {
		a.booting, a.asked, a.askedAt = append(a.booting, best...), a.asked+len(best), time.Now()
	}
	return len(best) > 0
}

// scaleDown takes the pods as they are, and as they would be with the pending ones placed.
func (a *autoscaler) scaleDown(ctx context.Context, actual, s *simulation) (err error) {
	own := slices.DeleteFunc(slices.Clone(s.nodes), func(n *v1.Node) bool {
		return n.Labels[sandbox.Added] == "" || slices.Contains(a.booting, n)
	})
	draining := func(n *v1.Node) bool {
		return slices.ContainsFunc(n.Spec.Taints, func(t v1.Taint) bool { return t.Key == sandbox.RemovedTaint })
	}
	busy, before := slices.ContainsFunc(own, draining), a.unneededSince
	a.unneededSince = map[string]time.Time{}
	for _, node := range own {
		pods := s.on(node.Name)
		if draining(node) {
			err = errors.Join(err, a.drain(ctx, node, actual.on(node.Name)))
			continue
		}
		if !underused(node, pods) {
			continue
		}
		without := s.without(node.Name)
		if slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return !replicated(pod) || !without.place(ctx, pod) }) {
			continue
		}
		since, known := before[node.Name]
		if !known {
			since = time.Now()
		}
		*s, a.unneededSince[node.Name] = *without, since
		if min(time.Since(since), time.Since(a.askedAt)) >= a.Unneeded && (len(pods) == 0 || !busy) {
			busy = busy || len(pods) > 0
			_, failed := a.cluster.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType,
				[]byte(`{"spec":{"taints":[{"key":"`+sandbox.RemovedTaint+`","effect":"NoSchedule"}]}}`), metav1.PatchOptions{})
			err = errors.Join(err, failed, a.drain(ctx, node, actual.on(node.Name)))
		}
	}
	return errors.Join(err, s.err)
}

// drain evicts a node's pods, and removes it once it has none.
func (a *autoscaler) drain(ctx context.Context, node *v1.Node, pods []*v1.Pod) error {
	if len(pods) == 0 {
		return a.cluster.RemoveNodes(ctx, node.Name)
	}
	for _, pod := range pods {
		err := a.cluster.Evict(ctx, pod)
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsTooManyRequests(err) {
			return err
		}
	}
	return nil
}

func underused(node *v1.Node, pods []*v1.Pod) bool {
	for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
		var requested int64
		for _, pod := range pods {
			requested += new(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})[name]).MilliValue()
		}
		if 2*requested >= new(node.Status.Allocatable[name]).MilliValue() {
			return false
		}
	}
	return true
}

func replicated(pod *v1.Pod) bool {
	ref := metav1.GetControllerOf(pod)
	return ref != nil && slices.Contains([]string{"ReplicaSet", "StatefulSet", "ReplicationController", "Job"}, ref.Kind)
}
