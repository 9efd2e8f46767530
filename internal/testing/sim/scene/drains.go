package scene

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// These are Cluster Autoscaler's waits after its taint, and for its evictions. A spot node's notice is as long.
const taintFirst, evictionsEnd = 5 * time.Second, 2 * time.Minute

// Retire removes a node as Cluster Autoscaler does, which gives up if the pods do not go. With Forced it is a spot
// node's notice, after which the node goes in any case.
type Retire struct {
	Node   string
	Forced bool
}

func (a Retire) do(p *player) error {
	name, taint := p.node(a.Node), sandbox.RemovedTaint
	if name == "" {
		return nil
	}
	if a.Forced {
		taint = sandbox.NoticeTaint
	}
	p.after(taintFirst, func() error {
		ctx, cancel := context.WithTimeout(p.ctx, evictionsEnd)
		defer cancel()
		err := p.EvictAll(ctx, name)
		switch gaveUp := ctx.Err() != nil; {
		case gaveUp && !a.Forced:
			return p.Taint(p.ctx, name, taint, false)
		case err != nil && !gaveUp:
			return err
		}
		return p.RemoveNodes(p.ctx, name)
	})
	return p.Taint(p.ctx, name, taint, true)
}

// EvictOnce evicts each of a workload's pods, as a descheduler might, and never tries again.
type EvictOnce struct{ Workload string }

func (a EvictOnce) do(p *player) error {
	meta := p.workload(a.Workload)
	pods, err := p.Pods(p.ctx, meta.Namespace, meta.Name)
	p.background.Go(func() {
		for i := range pods {
			if err := p.Evict(p.ctx, &pods[i]); !apierrors.IsTooManyRequests(err) {
				p.check(err)
			}
		}
	})
	return err
}

// addDrains gives a finished scene small workloads, and drains that meet every other kind of trouble.
func (g *generator) addDrains() {
	drawn := g.scene.Steps
	g.scene.Steps, g.realNodes, g.workloads = nil, nil, nil
	for _, step := range drawn {
		switch action := step.Do.(type) {
		case AddNode:
			g.realNodes = append(g.realNodes, action.Name)
		case Deploy:
			if g.workloads == nil {
				g.addSmallWorkloads()
			}
		}
		g.scene.Steps = append(g.scene.Steps, step)
		if step.Wait > time.Second && g.chance(35) {
			g.add(g.seconds(0, 1, 5, 30), g.drain())
		}
	}
}

func (g *generator) addSmallWorkloads() {
	for _, name := range []string{"/one", "/two"}[:1+g.IntN(2)] {
		d := Deploy{
			Workload: g.namespaces[0] + name, Replicas: oneOf(g, 1, 1, 1, 2, 3), MilliCPU: oneOf(g, 200, 400, 700),
			Start: g.seconds(1, 5, 20, 45, 150), Stop: g.seconds(1, 5, 20), MinReady: g.seconds(0, 0, 0, 10),
			MinAvailable: oneOf(g, "", "", "1", "100%"), Spread: g.chance(10), Apart: g.chance(10),
		}
		g.workloads = append(g.workloads, d.Workload)
		g.add(0, d)
	}
}

func (g *generator) drain() Action {
	node := oneOf(g, append([]string{"virtual"}, g.realNodes...)...)
	if g.IntN(3) > 0 && len(g.realNodes) > 0 {
		node = g.realNodes[0]
	}
	drain := Cordon{Node: node, For: g.seconds(10, 60, 180, 420), Drain: true}
	if node == "virtual" {
		return drain
	}
	return oneOf[Action](g, drain, drain, drain, Retire{Node: node}, Retire{Node: node, Forced: true},
		EvictOnce{oneOf(g, g.workloads...)})
}
