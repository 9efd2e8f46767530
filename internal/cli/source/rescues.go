package source

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// Stranded returns the pods that need a rescue, in the order in which the leader takes them.
func Stranded(state *cluster.State) (pods []*cluster.Pod) {
	queue := policy.NewRescueQueue(func(p *cluster.Pod) *policy.Pod { return &p.Pod })
	for _, p := range state.Pods() {
		if state.NeedsRescue(p) {
			queue.Push(p.Key.Namespace, p)
		}
	}
	for p, ok := queue.Pop(); ok; p, ok = queue.Pop() {
		pods = append(pods, p)
	}
	return pods
}

// AttemptNow is the rescue that the leader would try on a pod now. How long it has had real room cannot be seen.
func AttemptNow(p *policy.Pod, now time.Time) policy.Attempt {
	a := policy.AfterEveryWait(p)
	a.PendingFor, a.NoRoomComes = max(now.Sub(p.Created), 0), false
	return a
}

// RestoreHolds begins the holds that the leader has for the stranded pods, which no object shows. It stops at one of
// them, if that is named.
func RestoreHolds(state *cluster.State, until types.NamespacedName) {
	for _, p := range Stranded(state) {
		if p.Key == until {
			return
		}
		state.Rescue(p, AttemptNow(&p.Pod, state.Now()))
	}
}
