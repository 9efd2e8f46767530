package scene

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

const reserved, spot, onDemand = sandbox.Reserved, sandbox.Spot, sandbox.OnDemand

// pooled is a scene with no virtual node. burst has more settings.
func pooled(pools, burst string, steps ...Step) Scene {
	return Scene{
		Settings: fmt.Sprintf("burst: {pools: %s, %s}", pools, burst),
		Steps:    append([]Step{then(0, AddNamespace{Name: "shop"})}, steps...),
	}
}

func node(kind string, n, cpus int) Step {
	return then(0, AddNode{Name: fmt.Sprint(kind, "-", n), CPUs: cpus, Kind: kind})
}

func after(wait time.Duration, step Step) Step {
	step.Wait = wait
	return step
}

func app(replicas int, change ...func(*Deploy)) Step {
	d := Deploy{Workload: "shop/web", Replicas: replicas, MilliCPU: 1000, Start: 5 * time.Second, Stop: 5 * time.Second}
	for _, c := range change {
		c(&d)
	}
	return then(time.Second, d)
}

// ending is the tenants' pods at the end, and what it took to get there.
type ending struct {
	sandbox.PoolSplit
	// Moved counts the running pods that Spillway evicted, and Added the nodes that an autoscaler added and kept.
	Moved, Added int
}

func endingOf(h *history.History) (e ending) {
	pods, nodes := map[types.UID]*v1.Pod{}, map[string]map[string]string{}
	for _, change := range h.Changes {
		switch o := change.Object().(type) {
		case *v1.Node:
			nodes[o.Name] = o.Labels
			if change.New == nil {
				delete(nodes, o.Name)
			}
		case *v1.Pod:
			old := pods[o.UID]
			if change.User == sandbox.ServeUser && o.DeletionTimestamp != nil && old != nil && podutil.IsPodReady(old) {
				e.Moved++
			}
			pods[o.UID] = o
			if change.New == nil || o.Namespace == sandbox.Namespace {
				delete(pods, o.UID)
			}
		}
	}
	for _, pod := range pods {
		e.Add(pod, nodes[pod.Spec.NodeName])
	}
	for _, labels := range nodes {
		if labels[sandbox.Added] != "" {
			e.Added++
		}
	}
	return e
}

func ends(inReserved, inSpot, inOnDemand, moved int) ending {
	return ending{PoolSplit: sandbox.PoolSplit{Reserved: inReserved, Spot: inSpot, OnDemand: inOnDemand}, Moved: moved}
}

func (e ending) adding(nodes int) ending {
	e.Added = nodes
	return e
}

func (e ending) besides(others int) ending {
	e.Other = others
	return e
}

type poolStory struct {
	scene Scene
	want  ending
}

// tellOfPools plays each story with spot nodes that have a taint, and with the plugin, too.
func tellOfPools(t *testing.T, stories map[string]poolStory) {
	t.Helper()
	for name, story := range stories {
		tainted, plugin := story.scene, story.scene
		tainted.TaintedSpot, plugin.Plugin = true, true
		plugin.Settings = strings.Replace(plugin.Settings, "{", "{schedulerName: spillway-scheduler, ", 1)
		for variant, scene := range map[string]Scene{"plain": story.scene, "tainted": tainted, "plugin": plugin} {
			t.Run(name+"/"+variant, func(t *testing.T) {
				t.Parallel()
				if got := endingOf(keepsEveryPromise(t, scene)); got != story.want {
					t.Errorf("got %+v, want %+v", got, story.want)
				}
			})
		}
	}
}

func autoscaled(s Scene) Scene {
	s.NodeBoot = time.Minute
	return s
}

func TestPodsStartInTheFirstPoolWithRoom(t *testing.T) {
	var thirtyEach []Step
	for _, kind := range []string{onDemand, spot, reserved} {
		thirtyEach = append(thirtyEach, node(kind, 1, 10), node(kind, 2, 10), node(kind, 3, 10))
	}
	surge := slices.Clip(append(thirtyEach, app(70, func(d *Deploy) { d.PrefersApart = true })))
	const noFloor = "stableReplicas: 0, moveBack: false"
	tellOfPools(t, map[string]poolStory{
		"a surge beside a soft anti-affinity": {pooled(sandbox.ThreePools, noFloor, surge...), ends(30, 30, 10, 0)},
		"a scale-in takes the dearest first": {
			pooled(sandbox.ThreePools, noFloor, append(surge, then(time.Minute, Scale{"shop/web", 40}))...),
			ends(30, 10, 0, 0)},
		"with no virtual node, spot is lost": {
			pooled(sandbox.TwoPools, noFloor, node(spot, 1, 8), node(onDemand, 1, 8), app(6),
				then(time.Minute, Interrupt{For: time.Minute})),
			ends(0, 0, 6, 0)},
		"a virtual node comes after every pool": {
			pooled(sandbox.TwoPools, noFloor, node(spot, 1, 4), node(onDemand, 1, 4),
				then(0, AddVirtualNode{"virtual"}), app(10)),
			ends(0, 4, 4, 0).besides(2)},
		"a spread over zones wins": {
			pooled(sandbox.TwoPools, noFloor, node(spot, 1, 8),
				then(0, AddNode{Name: "other-zone", CPUs: 8, Zone: "b", Kind: onDemand}),
				app(6, func(d *Deploy) { d.Spread = true })),
			ends(0, 3, 3, 0)},
		"a pod that could preempt takes free room in a later pool": {
			pooled(sandbox.TwoPools, noFloor, then(0, Grant{"shop", 2}), node(spot, 1, 4), node(onDemand, 1, 4), app(4),
				after(time.Minute, app(2, func(d *Deploy) { d.Workload, d.High = "shop/urgent", true }))),
			ends(0, 4, 2, 0)},
		"a wrong guess is put right": {
			pooled(sandbox.TwoPools, noFloor, node(spot, 1, 4), node(onDemand, 1, 4),
				then(0, SlowCreations{"shop", 2 * time.Second, 3 * time.Second}), app(1),
				then(time.Second, DeleteNode{Node: "spot-1"})),
			ends(0, 0, 1, 0)},
	})
}

func TestTheFloorHolds(t *testing.T) {
	roomy := func(burst string, steps ...Step) Scene {
		// Spot has room for both revisions, so only the floor decides.
		return pooled(sandbox.TwoPools, burst, append([]Step{node(spot, 1, 40), node(onDemand, 1, 30)}, steps...)...)
	}
	const two = "stableReplicas: 2"
	tellOfPools(t, map[string]poolStory{
		"by default":         {roomy("", app(5)), ends(0, 4, 1, 0)},
		"in a surge":         {roomy(two, app(20)), ends(0, 18, 2, 0)},
		"as a percentage":    {roomy(two, app(20, func(d *Deploy) { d.Floor = "25%" })), ends(0, 15, 5, 0)},
		"through a scale-in": {roomy(two, app(20), then(time.Minute, Scale{"shop/web", 3})), ends(0, 1, 2, 0)},
		"through a rollout":  {roomy(two, app(20), then(time.Minute, Roll{"shop/web"})), ends(0, 18, 2, 0)},
		"for a StatefulSet":  {roomy(two, app(5, func(d *Deploy) { d.Kind = StatefulSet })), ends(0, 3, 2, 0)},
		"once its node is back": {
			roomy(two, app(6), then(time.Minute, Cordon{Node: "on-demand-1", For: 3 * time.Minute, Drain: true})),
			ends(0, 4, 2, 2)},
		"on a node that is added for it": {
			autoscaled(pooled(sandbox.TwoPools, two, node(spot, 1, 8), app(6))), ends(0, 4, 2, 2).adding(1)},
	})
}

func TestPodsMoveUpByWholeNodes(t *testing.T) {
	const noFloor = "stableReplicas: 0"
	two, apart := sandbox.TwoPools, func(d *Deploy) { d.Apart = true }
	tellOfPools(t, map[string]poolStory{
		"when spot returns": {
			pooled(two, noFloor, node(spot, 1, 8), node(onDemand, 1, 8), app(6),
				then(time.Minute, Interrupt{For: 3 * time.Minute})),
			ends(0, 6, 0, 6)},
		"not if one pod would be left": {
			pooled(two, noFloor, node(onDemand, 1, 8), app(4), after(time.Minute, node(spot, 1, 3))), ends(0, 0, 4, 0)},
		"not beside the floor": {
			pooled(two, "", node(onDemand, 1, 8), app(4), after(time.Minute, node(spot, 1, 8))), ends(0, 0, 4, 0)},
		"not beside a pod of a namespace that has not opted in": {
			pooled(two, noFloor, lab, node(onDemand, 1, 8), app(4), app(1, func(d *Deploy) { d.Workload = "lab/web" }),
				after(time.Minute, node(spot, 1, 8))),
			ends(0, 0, 5, 0)},
		"not beside a budget that allows no eviction": {
			pooled(two, noFloor, node(onDemand, 1, 8), app(2),
				app(2, func(d *Deploy) { d.Workload, d.Kind, d.MinAvailable = "shop/db", StatefulSet, "2" }),
				after(time.Minute, node(spot, 1, 8))),
			ends(0, 0, 4, 0)},
		"not beside a pod whose replacement cannot run while it does": {
			pooled(two, noFloor, node(onDemand, 1, 8), app(2),
				app(1, func(d *Deploy) { d.Workload, d.AloneInZone = "shop/leader", true }), after(time.Minute, node(spot, 1, 8))),
			ends(0, 0, 3, 0)},
		"the floor is left on a node that must stay": {
			pooled(two, "", node(onDemand, 1, 4), app(1, apart),
				app(3, func(d *Deploy) { d.Workload, d.Floor = "shop/api", "0" }),
				after(time.Minute, node(onDemand, 2, 4)), then(0, Scale{"shop/web", 2}),
				app(2, func(d *Deploy) { d.Workload, d.Kind, d.MinAvailable, d.Floor = "shop/db", StatefulSet, "2", "0" }),
				after(time.Minute, node(spot, 1, 8))),
			ends(0, 4, 3, 4)},
		"as many nodes as there is room for": {
			pooled(two, noFloor, node(onDemand, 1, 4), node(onDemand, 2, 4), app(8), after(time.Minute, node(spot, 1, 6))),
			ends(0, 4, 4, 4)},
		"a StatefulSet's, evicted first": {
			pooled(two, noFloor, node(onDemand, 1, 8), app(3, func(d *Deploy) { d.Kind = StatefulSet }),
				after(time.Minute, node(spot, 1, 8))),
			ends(0, 3, 0, 3)},
		"from spot to reserved": {
			pooled(sandbox.ThreePools, noFloor, node(spot, 1, 4), app(3), after(time.Minute, node(reserved, 1, 4))),
			ends(3, 0, 0, 3)},
		"though the leader dies": {
			pooled(two, noFloor, node(onDemand, 1, 8), app(4), after(time.Minute, node(spot, 1, 8)),
				on(Move, Strike{Blow: Kill, For: time.Minute})),
			ends(0, 4, 0, 4)},
		"to nodes that are added once spot is on sale again": {
			autoscaled(pooled(two, "", then(0, Interrupt{For: 8 * time.Minute}), app(12))), ends(0, 8, 4, 8).adding(3)},
	})
}

func TestARolloutStaysOnItsPools(t *testing.T) {
	for name, test := range map[string]struct {
		replicas, mostOnDemand int
		maxUnavailable         string
	}{
		"on full spot nodes":           {8, 0, ""},
		"with some pods on on-demand":  {10, 2, ""},
		"if it must start a pod first": {8, 2, "0"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := keepsEveryPromise(t, pooled(sandbox.TwoPools, "stableReplicas: 0, moveBack: false",
				node(spot, 1, 8), node(onDemand, 1, 16),
				app(test.replicas, func(d *Deploy) { d.MaxUnavailable, d.Start = test.maxUnavailable, 45*time.Second }),
				then(2*time.Minute, Roll{"shop/web"})))
			if got := endingOf(h); got.OnDemand > test.mostOnDemand || got.Spot+got.OnDemand != test.replicas {
				t.Errorf("got %+v, want at most %d on on-demand", got, test.mostOnDemand)
			}
		})
	}
}

func TestASoldOutPoolIsProbedByOneShadow(t *testing.T) {
	t.Parallel()
	h := keepsEveryPromise(t, autoscaled(pooled(sandbox.TwoPools, "stableReplicas: 0",
		then(0, Interrupt{For: 45 * time.Minute}), app(16))))
	shadows, most, made := 0, 0, 0
	for _, change := range h.Changes {
		pod, isPod := change.Object().(*v1.Pod)
		if !isPod || pod.Namespace != sandbox.Namespace || change.At.Sub(h.Start) > 45*time.Minute {
			continue
		}
		if change.Old == nil {
			shadows, made = shadows+1, made+1
		} else if change.New == nil {
			shadows--
		}
		most = max(most, shadows)
	}
	if most != 1 || made != 3 {
		t.Errorf("in 45 minutes %d shadows were made, and there were %d at once", made, most)
	}
}

// The autoscaler takes the pod back to the node that it left, twice. Its drains are moves too.
func TestNoNodesAreBoughtForEverToEmptyOneThatStays(t *testing.T) {
	t.Parallel()
	h := keepsEveryPromise(t, autoscaled(pooled(sandbox.TwoPools, "stableReplicas: 0", node(onDemand, 1, 2),
		app(1, func(d *Deploy) { d.MilliCPU = 1500 }))))
	if got, want := endingOf(h), ends(0, 0, 1, 4); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// Its pending pods are opened to spot one by one, as those before them finish.
func TestAJobWithNoRoomSurvivesAnInterruption(t *testing.T) {
	t.Parallel()
	scene := pooled(sandbox.TwoPools, "", app(20, func(d *Deploy) { d.Kind, d.Run = Job, time.Minute }),
		after(10*time.Second, node(spot, 1, 20)), then(90*time.Second, Interrupt{For: time.Minute}))
	scene.TaintedSpot = true
	succeeded := func(change history.Change) bool {
		job, isJob := change.New.(*batchv1.Job)
		return isJob && job.Status.Succeeded == 20
	}
	if h := scene.Play(t).History; !slices.ContainsFunc(h.Changes, succeeded) {
		t.Error("the Job has not finished")
	}
}

func TestAJobRisksOnlyWhatItSurvives(t *testing.T) {
	job := app(12, func(d *Deploy) { d.Kind, d.Run = Job, time.Minute })
	for variant, scene := range map[string]Scene{"tainted": {TaintedSpot: true}, "plugin": {Plugin: true}} {
		t.Run(variant, func(t *testing.T) {
			t.Parallel()
			burst := ""
			if scene.Plugin {
				burst = "schedulerName: spillway-scheduler"
			}
			played := pooled(sandbox.TwoPools, burst, node(spot, 1, 16), node(onDemand, 1, 16), job)
			played.TaintedSpot, played.Plugin = scene.TaintedSpot, scene.Plugin
			// The first pod may come before its Job has been seen.
			if got := endingOf(keepsEveryPromise(t, played)); got.Spot < 1 || got.Spot > 3 || got.Moved > 0 {
				t.Errorf("got %+v, want 1 to 3 on spot, which is half its retries", got)
			}
		})
	}
}
