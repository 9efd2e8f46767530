package policy

import (
	"fmt"
	"testing"

	"github.com/spillway-k8s/spillway/internal/blocker"
)

func TestATargetsRoom(t *testing.T) {
	const (
		gpus  = "status: {allocatable: {example.com/gpu: 2}}"
		gpu   = "spec: {overhead: {example.com/gpu: 1}}"
		small = "status: {allocatable: {cpu: 3}}"
	)
	on := func(node string, more ...string) []string { return append(more, "spec: {nodeName: "+node+"}") }
	pending := func(more ...string) []string { return append(more, spilledToA) }
	// The target a has the nodes v and x. Every pod asks for 2 CPUs, and is a workload of its own.
	for name, tc := range map[string]struct {
		nodes, pod string
		others     [][]string
		want       string
	}{
		"room on the second node": {small, "", [][]string{on("v")}, "a"},
		"room only in the sum":    {small, "", [][]string{on("v"), on("x")}, "b"},
		"GPUs, bound": {gpus, gpu, [][]string{on("v", gpu), on("v", gpu), on("x", gpu), on("x", gpu)},
			"b"},
		"GPUs, some pending": {gpus, gpu, [][]string{on("v", gpu), pending(gpu), pending(gpu), pending(gpu)},
			"b"},
		"the last GPU":                   {gpus, gpu, [][]string{on("v", gpu), pending(gpu), pending(gpu)}, "a"},
		"pending pods that need no GPU":  {gpus, gpu, [][]string{pending(), pending(), pending(), pending()}, "a"},
		"pending pods fill node by node": {small, "", [][]string{pending(), pending()}, "b"},
		"its namespace's refused pods":   {small, "", [][]string{pending(foundNoNode), pending(foundNoNode)}, "b"},
		"another scheduler's pods":       {small, "", [][]string{pending(), pending("spec: {schedulerName: none}")}, "b"},
		"another namespace's pods":       {small, "", [][]string{pending(), pending("metadata: {namespace: else}")}, "a"},
		"the pod itself":                 {small, "", [][]string{on("v"), pending("metadata: {name: web}")}, "a"},
	} {
		f := newFacts(t, twoTargets, "", tc.nodes, "{metadata: {name: x}, "+tc.nodes+"}", "{"+gpus+", "+secondNode[1:])
		for i, overlays := range tc.others {
			addPod(t, f, append([]string{fmt.Sprintf("metadata: {name: pod-%d, uid: pod-%[1]d}", i)}, overlays...)...)
		}
		p := newPod(t, tc.pod)
		d := Place(p, f, Attempt{Token: "token"})
		if d.Action() != blocker.Spill || d.Target.Name != tc.want {
			t.Errorf("%s: got %s to %q, want %s", name, d.Action(), SpilledTo(d.Pod), tc.want)
			continue
		}
		// Both targets are down to their last room.
		if f.Fleet.Node(d.Room.Node).Target != d.Target || !BelongsWithLeader(p, f) {
			t.Errorf("%s: holds %+v, and belongs with the leader: %t", name, d.Room, BelongsWithLeader(p, f))
		}
	}
}

func TestOnlyTheLastRoomOfATargetBelongsWithTheLeader(t *testing.T) {
	for places, want := range map[int]bool{0: false, 1: true, scarceBelow - 1: true, scarceBelow: false} {
		f := newFacts(t, "", "", fmt.Sprintf("status: {allocatable: {cpu: 9999, pods: %d}}", places))
		if got := BelongsWithLeader(newPod(t), f); got != want {
			t.Errorf("with room for %d pods: got %t", places, got)
		}
	}
}
