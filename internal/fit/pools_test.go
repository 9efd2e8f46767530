package fit

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/spillway-k8s/spillway/internal/testing/fittest"
)

// drawPooled returns a tier of nodes in four pools, with the cores that each has and its pool.
func drawPooled(t *rapid.T) (first *Tier, cores, pools map[string]int) {
	first, cores, pools = New().Tier(0), map[string]int{}, map[string]int{}
	nodes := rapid.IntRange(1, 150).Draw(t, "nodes")
	for range nodes { // some change their pool
		name := fmt.Sprint("node-", rapid.IntRange(0, nodes).Draw(t, "name"))
		cores[name], pools[name] = rapid.IntRange(0, 9).Draw(t, "cores"), rapid.IntRange(0, 3).Draw(t, "pool")
		first.SetNodeIn(pools[name], fittest.Node(name, fmt.Sprint("pods=110 cpu=", cores[name])))
	}
	return first, cores, pools
}

func asking(cores int) *Request {
	return new(NewRequest(fittest.Pod("new", fmt.Sprint("cpu=", cores))))
}

func TestChooseTakesTheFirstPoolWithRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first, cores, pools := drawPooled(t)
		order := Order{First: Pools(rapid.IntRange(1, 15).Draw(t, "first"))}
		order.Then = Pools(rapid.IntRange(0, 15).Draw(t, "then")) &^ order.First
		needs, want, fitting := rapid.IntRange(1, 10).Draw(t, "needs"), -1, 0
		for pool := range order.All {
			for name := range cores {
				if pools[name] == pool && cores[name] >= needs {
					fitting++
				}
			}
			if want < 0 && fitting > 0 {
				want = pool
			}
		}
		request := asking(needs).InOrder(order)
		node, verdict := first.Choose(request, nil)
		if (want >= 0) != (verdict == Fits) || want >= 0 && (pools[node] != want || cores[node] < needs) {
			t.Fatalf("got %v on %q in the pool %d, want the pool %d", verdict, node, pools[node], want)
		}
		if got := first.Explain(request).Fitting; got != fitting || first.Check(request) != verdict {
			t.Fatalf("%d nodes are said to fit, want %d; Check gives %v", got, fitting, first.Check(request))
		}
	})
}

func TestMovesThatAreTakenBackLeaveThePlanAsItWas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first, cores, _ := drawPooled(t)
		plan, request, room := first.Plan(), asking(1).In(PoolsBefore(4)), 0
		for _, n := range cores {
			room += n
		}
		fill := func(most int) (placed int) {
			for ; placed < most; placed++ {
				if _, verdict := plan.TryMove(request, Move{}); verdict != Fits {
					break
				}
			}
			return placed
		}
		kept := 0
		plan.Together(func() bool { kept = fill(rapid.IntRange(0, 5).Draw(t, "kept")); return true })
		plan.Together(func() bool { fill(rapid.IntRange(0, 20).Draw(t, "taken back")); return false })
		if left := fill(room + 1); left != room-kept {
			t.Fatalf("%d more fit, of %d after %d", left, room, kept)
		}
	})
}

func TestAPodThatMovesBetweenPoolsFreesNoRoomInThePlan(t *testing.T) {
	x := New()
	for pool, name := range []string{"cheap", "dear"} {
		x.Tier(0).SetNodeIn(pool, fittest.Node(name, "pods=110 cpu=1"))
	}
	var old Bound
	x.Bind(&old, new(NewPod(fittest.Pod("old", "cpu=1"), nil)), "dear", nil)
	plan := x.Tier(0).Plan()
	node, _ := plan.TryMove(asking(1).In(OnePool(0)), Move{Pod: &old})
	if next, _ := plan.TryMove(asking(1).In(OnePool(1)), Move{}); node != "cheap" || next != "" {
		t.Errorf("it moves to %q, and the next pod gets %q while it still runs", node, next)
	}
}
