package week

import (
	"fmt"
	"math"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// result is read from the API server's history, so that Spillway does not mark its own work.
type result struct {
	// limit is the cost of the fewest nodes, of the cheapest kind on sale, that hold the replicas that are wanted.
	cost, limit float64
	// These are in seconds: of pods with no node, of replicas that were wanted and not ready, and of services with fewer
	// than floor ready pods off spot.
	waiting, unready, belowFloor float64
	// evictions are those of ready pods, to save money. replacedFirst counts those of them that had been released.
	evictions, replacedFirst int
}

type cluster struct {
	pods    map[types.UID]*v1.Pod
	nodes   map[string]*v1.Node
	wanted  map[string]*appsv1.Deployment
	soldOut [][2]time.Time
}

func measure(h *history.History, soldOut [][2]time.Time) (r result) {
	c := cluster{map[types.UID]*v1.Pod{}, map[string]*v1.Node{}, map[string]*appsv1.Deployment{}, soldOut}
	now := h.Start
	passTo := func(until time.Time) {
		for now.Before(until) {
			step := min(until.Sub(now), scan)
			c.count(&r, now, step)
			now = now.Add(step)
		}
	}
	for i := range h.Changes {
		change := &h.Changes[i]
		passTo(change.At)
		switch o := change.Object().(type) {
		case *v1.Node:
			keep(c.nodes, o.Name, o, change)
		case *appsv1.Deployment:
			keep(c.wanted, o.Name, o, change)
		case *v1.Pod:
			if o.Namespace == namespace {
				r.countEviction(c.pods[o.UID], o, change.User)
				keep(c.pods, o.UID, o, change)
			}
		}
	}
	passTo(h.End)
	return r
}

func keep[K comparable, V any](all map[K]V, key K, value V, change *history.Change) {
	all[key] = value
	if change.New == nil {
		delete(all, key)
	}
}

func serves(pod *v1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp == nil && podutil.IsPodReady(pod)
}

func (r *result) countEviction(before, after *v1.Pod, user string) {
	savers := []string{sandbox.ServeUser, descheduler, history.NodeAutoscaler}
	if serves(before) && after.DeletionTimestamp != nil && slices.Contains(savers, user) {
		r.evictions++
		if before.Labels[names.Released] != "" {
			r.replacedFirst++
		}
	}
}

func (c *cluster) count(r *result, now time.Time, lasts time.Duration) {
	for _, node := range c.nodes {
		r.cost += nodeCPUs * prices[node.Labels[sandbox.CapacityType]] * lasts.Hours()
	}
	ready, stable := map[string]int{}, map[string]int{}
	for _, pod := range c.pods {
		node, service := c.nodes[pod.Spec.NodeName], pod.Labels[sandbox.App]
		if pod.Spec.NodeName == "" {
			r.waiting += lasts.Seconds()
		}
		if node != nil && serves(pod) {
			ready[service]++
			if node.Labels[sandbox.CapacityType] != sandbox.Spot {
				stable[service]++
			}
		}
	}
	var cores float64
	for name, d := range c.wanted {
		replicas := int(*d.Spec.Replicas)
		cores += float64(replicas) * float64(milliCPU(&v1.Pod{Spec: d.Spec.Template.Spec})) / 1000
		r.unready += float64(max(replicas-ready[name], 0)) * lasts.Seconds()
		if stable[name] < floor {
			r.belowFloor += lasts.Seconds()
		}
	}
	cheapest := sandbox.Spot
	gone := func(s [2]time.Time) bool { return now.After(s[0].Add(notice)) && now.Before(s[1]) }
	if slices.ContainsFunc(c.soldOut, gone) {
		cheapest = sandbox.OnDemand
	}
	added := max(math.Ceil(cores/nodeCPUs)-reservedNodes, 0)
	r.limit += nodeCPUs * (reservedNodes*prices[sandbox.Reserved] + added*prices[cheapest]) * lasts.Hours()
}

func table(results []result) string {
	text := "| Set-up | Cost | Over a perfect packing | Pod-seconds waiting | Replica-seconds unready " +
		"| Evictions (replaced first) | Seconds below the floor |\n|---|--:|--:|--:|--:|--:|--:|\n"
	for i, r := range results {
		text += fmt.Sprintf("| %s | %.1f | %.1f%% | %.0f | %.0f | %d (%d) | %.0f |\n", setups[i].title,
			r.cost, 100*(r.cost/r.limit-1), r.waiting, r.unready, r.evictions, r.replacedFirst, r.belowFloor)
	}
	return text + fmt.Sprintf("| A perfect packing | %.1f | | | | | |\n", results[0].limit)
}

func milliCPU(pod *v1.Pod) int64 { return pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue() }
