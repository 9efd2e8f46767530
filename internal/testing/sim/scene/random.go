package scene

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// Random draws a scene: a small cluster, a workload that mostly overflows it, and then a few rounds. A round is a
// change that Spillway must answer, mostly with trouble just before it or in the midst of the answer. Each scene has
// only a few kinds of trouble, since one with everything in it seldom gets far with anything.
func Random(seed uint64) Scene {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), scene: Scene{Seed: seed}}
	g.settings()
	g.cluster()
	g.add(time.Second, g.deploy(g.namespaces[0]))
	troubles := []func() Action{g.trouble(), g.trouble()}
	for range 2 + g.IntN(3) {
		g.round(oneOf(g, troubles...))
	}
	if g.chance(50) {
		g.room(g.seconds(20, 60))
	}
	g.Rand = rand.New(rand.NewPCG(seed, 1))
	if g.chance(40) {
		g.addPools()
	}
	g.Rand = rand.New(rand.NewPCG(seed, 2))
	if g.chance(25) {
		g.addDrains()
	}
	return g.scene
}

type generator struct {
	*rand.Rand
	scene Scene
	// These have the names that were given so far. The first namespace has opted in.
	realNodes, virtualNodes, namespaces, workloads []string
	// spareMilliCPU is a guess at the real room that is left.
	spareMilliCPU int
	// cued is set while the step that is being drawn waits for a cue.
	cued bool
}

func oneOf[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func (g *generator) seconds(choices ...int) time.Duration {
	return time.Duration(oneOf(g, choices...)) * time.Second
}

func (g *generator) add(wait time.Duration, action Action) {
	g.scene.Steps = append(g.scene.Steps, Step{Wait: wait, Do: action})
}

func (g *generator) round(trouble func() Action) {
	pause := g.seconds(5, 20, 45, 90, 150)
	switch g.IntN(10) {
	case 0, 1:
		g.change(pause)
	case 2, 3, 4, 5, 6:
		g.add(pause, trouble())
		g.change(g.seconds(0, 1, 5, 20))
	default:
		cue := g.change(pause)
		g.cued = true
		g.scene.Steps = append(g.scene.Steps, Step{
			Wait: 2 * time.Minute, Until: cue, Do: oneOf(g, trouble, trouble, g.edit)(),
		})
		g.cued = false
		switch {
		case cue == Move && g.chance(30): // once more, when the replacement is ready
			g.cued = true
			g.scene.Steps = append(g.scene.Steps, Step{Wait: 2 * time.Minute, Until: Ready, Do: trouble()})
			g.cued = false
		case g.chance(50):
			g.change(g.seconds(0, 1, 5))
		}
	}
}

func (g *generator) settings() {
	g.virtualNodes = []string{"virtual"}
	var burst []string
	if g.chance(25) {
		g.scene.NodeBoot = g.seconds(45, 90, 90)
	}
	if g.chance(20) {
		burst = append(burst, "grace: 20s")
	}
	if g.chance(20) {
		g.virtualNodes = append(g.virtualNodes, "second")
		burst = append(burst, fmt.Sprintf("targets: [{name: first, nodeSelector: provider=virtual, limit: %q}, %s]",
			oneOf(g, "", g.cap()), "{name: second, nodeSelector: provider=second}"))
	}
	g.scene.Plugin = g.chance(10)
	if g.scene.Plugin {
		burst = append(burst, "schedulerName: spillway-scheduler")
	}
	g.scene.Settings = "burst: {" + strings.Join(burst, ", ") + "}"
}

func (g *generator) cap() string {
	return oneOf(g, fmt.Sprint("pods=", 1+g.IntN(12)), fmt.Sprint("pods=", 1+g.IntN(6)),
		fmt.Sprint("cpu=", 2+g.IntN(8)), "pods=100")
}

func (g *generator) cluster() {
	for range oneOf(g, 1, 1, 2) {
		g.add(0, g.addNode())
	}
	for _, name := range g.virtualNodes {
		g.add(0, AddVirtualNode{name})
	}
	g.namespaces = []string{"shop", "blog", "lab"}[:2+g.IntN(2)]
	for i, name := range g.namespaces {
		namespace := AddNamespace{Name: name, Plain: i > 0 && g.chance(30)}
		if g.chance(60) {
			namespace.Cap = g.cap()
		}
		g.add(0, namespace)
		if g.chance(70) {
			g.add(0, Grant{name, 1 + g.IntN(5)})
		}
	}
}

func (g *generator) addNode() Action {
	g.realNodes = append(g.realNodes, fmt.Sprint("real-", len(g.realNodes)+1))
	node := AddNode{
		Name: g.realNodes[len(g.realNodes)-1], CPUs: oneOf(g, 2, 4, 4, 6), Zone: zones[(len(g.realNodes)-1)%len(zones)],
	}
	g.spareMilliCPU += 1000 * node.CPUs
	return node
}

func (g *generator) plainDeploy(namespace string) Deploy {
	g.workloads = append(g.workloads, fmt.Sprint(namespace, "/w", len(g.workloads)+1))
	d := Deploy{
		Workload: g.workloads[len(g.workloads)-1], MilliCPU: oneOf(g, 400, 700, 1000, 1000, 1500),
		Start: g.seconds(1, 5, 5, 20, 45, 120), Stop: g.seconds(1, 5, 5, 20, 35, 60),
	}
	// The edge of the room is where the decisions are.
	d.Replicas = min(max(max(g.spareMilliCPU, 0)/d.MilliCPU+oneOf(g, -1, 0, 1, 1, 2, 4, 4, 8), 1), 16)
	g.spareMilliCPU -= d.Replicas * d.MilliCPU
	return d
}

func (g *generator) deploy(namespace string) Deploy {
	d := g.plainDeploy(namespace)
	d.Kind = oneOf(g, "", "", "", "", "", "", Recreate, StatefulSet, StatefulSet, OnDelete)
	switch d.Kind {
	case "":
		strategy := oneOf(g, [2]string{}, [2]string{}, [2]string{"50%", "50%"}, [2]string{"1", "0"}, [2]string{"100%", "0"},
			[2]string{"0", "1"})
		d.MaxSurge, d.MaxUnavailable = strategy[0], strategy[1]
	case StatefulSet, OnDelete: // these start one by one
		d.Replicas, d.Start, d.Stop = min(d.Replicas, 8), min(d.Start, 20*time.Second), min(d.Stop, 20*time.Second)
	}
	d.MinReady = g.seconds(0, 0, 0, 10, 30)
	if g.chance(35) {
		d.MinAvailable = oneOf(g, "1", "50%", "75%", fmt.Sprint(max(d.Replicas-1, 1)))
	}
	if g.chance(10) {
		d.Cap = g.cap()
	}
	d.Spread, d.Apart, d.Tolerates = g.chance(10), g.chance(5), g.chance(4)
	return d
}
