package policy

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// A workload's floor is the pods that stay off interruptible pools. Each revision has its own, so a rollout keeps it.

// floorOf returns the floor of a workload with so many pods. The pod's annotation comes before the namespace's, and
// that before the setting. One that cannot be read is passed over.
func floorOf(pod *v1.Pod, namespace *v1.Namespace, burst *config.Burst, pods int) (floor int, note string) {
	floor, _ = burst.StableReplicas.Of(pods) // it was validated
	return annotated(names.StableReplicas, pod, namespace, floor, func(text string) (int, error) {
		return config.Replicas(cmp.Or(text, "none")).Of(pods)
	})
}

// takesDeletionCost reports whether a pod's controller goes by one, and its owner has not set its own.
func takesDeletionCost(pod *v1.Pod) bool {
	cost, has := pod.Annotations[v1.PodDeletionCost]
	ref := workload.ControllerOf(pod)
	return ref != nil && (ref.Kind == "ReplicaSet" || ref.Kind == "ReplicationController") && (!has || IsPoolsCost(cost))
}

// deletionCost makes a scale-in take the later pools first, and the floor last. It is "" for the default.
func deletionCost(pool *tier.Pool, inFloor bool) string {
	switch {
	case inFloor:
		return strconv.Itoa(names.FloorDeletionCost)
	case pool.Rank > 0:
		return strconv.Itoa(names.PoolDeletionCost - pool.Rank)
	}
	return ""
}

// IsPoolsCost reports whether a deletion cost is one that Spillway gives to pods on real nodes.
func IsPoolsCost(text string) bool {
	cost, _ := strconv.Atoi(text) // zero is none of them
	return cost == names.FloorDeletionCost || names.PoolDeletionCost-fit.MostPools < cost && cost <= names.PoolDeletionCost
}

// floor is one controller's pods on real nodes.
type floor struct {
	// usable are the pools that its pods may be sent to.
	usable fit.Pools
	// stable has those off interruptible pools, the first wanted of them being the floor.
	stable, interruptible []inPool
	// elsewhere counts its pods that have no real node, and coming the pending ones that were sent to stable pools.
	wanted, elsewhere, coming int
	// spare counts the stable ones beyond the floor that no move has been planned for.
	spare int
}

type inPool struct {
	*Pod
	pool *tier.Pool
}

func (f *floor) lacks() int { return max(f.wanted-len(f.stable)-f.coming, 0) }

func controllerOf(p *Pod) workload.OwnerKey {
	return workload.OwnerKey{Namespace: p.Key.Namespace, UID: p.controller}
}

// floors returns those of the controllers that replace their pods, where those are sent to pools.
func (f *MoveFacts) floors() map[workload.OwnerKey]*floor {
	floors := map[workload.OwnerKey]*floor{}
	for _, n := range f.Nodes {
		for _, pod := range n.Pods {
			if pod.Object == nil || !pod.keepsNode {
				continue
			}
			key := controllerOf(pod)
			if floors[key] == nil {
				floors[key] = &floor{}
			}
			if own := floors[key]; n.Pool.Interruptible {
				own.interruptible = append(own.interruptible, inPool{pod, n.Pool})
			} else {
				own.stable = append(own.stable, inPool{pod, n.Pool})
			}
		}
	}
	for _, pod := range f.Pods {
		if own := floors[controllerOf(pod)]; own != nil && pod.keepsNode && (pod.Node == "" || f.Fleet.Away(pod.Node)) {
			own.elsewhere++
			if pod.Node == "" && pod.sentToStable() {
				own.coming++
			}
		}
	}
	maps.DeleteFunc(floors, func(_ workload.OwnerKey, own *floor) bool { return !own.size(f) })
	return floors
}

// size works out the floor, and reports whether its pods are sent to pools at all.
func (f *floor) size(facts *MoveFacts) bool {
	pods := slices.Concat(f.stable, f.interruptible)
	newest := slices.MaxFunc(pods, func(a, b inPool) int { return byAge(a.Pod, b.Pod) })
	pod, namespace := newest.Object, facts.Namespace(newest.Key.Namespace)
	if !OptedIn(namespace) || !MayChangePool(pod) {
		return false
	}
	f.usable = usablePools(pod, facts.Fleet.Pools)
	if stable := f.usable & facts.Fleet.Pools.Stable(); stable != 0 && stable != f.usable {
		f.wanted, _ = floorOf(pod, namespace, facts.Burst, len(pods)+f.elsewhere)
	}
	f.spare = len(f.stable) - f.wanted
	if f.wanted > 0 && f.spare > 0 {
		slices.SortFunc(f.stable, func(a, b inPool) int {
			return cmp.Or(a.pool.Rank-b.pool.Rank, trueLast(b.sentToStable(), a.sentToStable()), lastToGo(a, b))
		})
	}
	return true
}

// MayChangePool reports whether a pod could ever be moved to another pool, if its namespace has opted in.
func MayChangePool(pod *v1.Pod) bool {
	return pod.Labels[names.Burst] != names.Disabled && !fit.IsPlaceholder(pod) && !workload.NotReplaced(pod).Blocks()
}

func (p *Pod) sentToStable() bool {
	return p.Object != nil && p.Object.Annotations[names.Stable] == "true"
}

// lastToGo puts a StatefulSet's pods in the order of their ordinals, since a scale-in takes the highest, and others
// by age.
func lastToGo(a, b inPool) int {
	if a.Workload.Kind == "StatefulSet" {
		return cmp.Or(len(a.Key.Name)-len(b.Key.Name), cmp.Compare(a.Key.Name, b.Key.Name))
	}
	return byAge(a.Pod, b.Pod)
}

// BelowFloor returns how many pods each workload lacks on the pools that are not interruptible, if it lacks any.
func BelowFloor(f *MoveFacts) map[workload.Workload]int {
	below := map[workload.Workload]int{}
	for _, own := range f.floors() {
		if n := min(own.wanted-len(own.stable), len(own.interruptible)); n > 0 {
			below[own.interruptible[0].Workload] += n
		}
	}
	return below
}

// Cost is a deletion cost to give a pod.
type Cost struct {
	Pod  *Pod
	Cost string
}

// planCosts brings the pods' deletion costs into line with their pools and the floor. Admission could only guess.
func (p *planning) planCosts() {
	plan := func(pod inPool, inFloor bool) {
		has, wants := pod.Object.Annotations[v1.PodDeletionCost], deletionCost(pod.pool, inFloor)
		if wants == "" && has != "" {
			wants = strconv.Itoa(names.PoolDeletionCost) // it only has to be ours, and above the later pools'
		}
		if has != wants && takesDeletionCost(pod.Object) && len(p.Costs) < MostWrites &&
			!p.Busy.Has(pod.Key.Namespace) && p.after(p.marks[pod.UID].Until) {
			p.Costs = append(p.Costs, Cost{pod.Pod, wants})
		}
	}
	for _, own := range p.floors {
		if own.usable == 0 {
			continue
		}
		for i, pod := range own.stable {
			plan(pod, i < own.wanted)
		}
		for _, pod := range own.interruptible {
			plan(pod, false)
		}
	}
}
