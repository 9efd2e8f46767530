package scene

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

var zones = []string{"a", "b"}

// node returns "" for Cued if no pod on a node has given a cue.
func (p *player) node(name string) string {
	if name == Cued {
		return p.cued.Spec.NodeName
	}
	return name
}

// AddNode adds a real node, by default in the first zone.
type AddNode struct {
	Name string
	CPUs int
	Zone string
	// Kind, if set, is its sandbox.CapacityType.
	Kind string
}

func (a AddNode) do(p *player) error {
	node := sandbox.Node(a.Name, fmt.Sprint("cpu=", a.CPUs))
	node.Labels[v1.LabelTopologyZone] = cmp.Or(a.Zone, zones[0])
	if a.Kind != "" {
		node.Labels[sandbox.CapacityType] = a.Kind
	}
	if a.Kind == sandbox.Spot {
		node.Spec.Taints = p.spot.Taints
	}
	return p.AddNodes(p.ctx, node)
}

// Interrupt takes every spot node away, after a notice in which they are drained. Spot is then sold out for a time,
// after which the nodes that AddNode had added come back.
type Interrupt struct{ Notice, For time.Duration }

func (a Interrupt) do(p *player) error {
	nodes, err := p.NodesOfKind(p.ctx, sandbox.Spot)
	if err != nil || p.spot.SoldOut.Swap(true) {
		return err
	}
	p.after(0, func() error { return p.InterruptSpot(p.ctx, a.Notice) })
	p.after(a.Notice+a.For, func() error {
		p.spot.SoldOut.Store(false)
		for _, node := range nodes {
			if cpus := int(node.Status.Allocatable.Cpu().Value()); node.Labels[sandbox.Added] == "" {
				p.check(AddNode{node.Name, cpus, node.Labels[v1.LabelTopologyZone], sandbox.Spot}.do(p))
			}
		}
		return nil
	})
	return nil
}

func (p *player) drain(node string, within time.Duration) {
	p.background.Go(func() {
		ctx, cancel := context.WithTimeout(p.ctx, within)
		defer cancel()
		err := p.Drain(ctx, node)
		if ctx.Err() == nil {
			p.check(err)
		}
	})
}

// AddVirtualNode adds a virtual node in the first zone, with a taint of its own and the label provider=Name.
type AddVirtualNode struct{ Name string }

func (a AddVirtualNode) do(p *player) (err error) {
	node := sandbox.GenericVirtualNode(a.Name)
	node.Labels[v1.LabelTopologyZone], node.Labels["provider"], node.Spec.Taints[0].Value = zones[0], a.Name, a.Name
	p.virtual[a.Name], err = p.AddVirtualNode(p.ctx, node)
	return err
}

// DeleteNode deletes a Node, and leaves its pods to Kubernetes. If For is set, it registers again after that.
type DeleteNode struct {
	Node string
	For  time.Duration
}

func (a DeleteNode) do(p *player) error {
	name, node := p.node(a.Node), &v1.Node{}
	if name == "" {
		return nil
	}
	if err := p.Objects.Get(p.ctx, client.ObjectKey{Name: name}, node); err != nil {
		return err
	}
	if a.For > 0 {
		again := sandbox.Node(node.Name, "")
		again.Labels, again.Status.Allocatable, again.Status.Capacity = node.Labels, node.Status.Allocatable,
			node.Status.Capacity
		if p.IsVirtual(node.Name) {
			again.Spec.Taints = node.Spec.Taints[:1]
		} else if node.Labels[sandbox.CapacityType] == sandbox.Spot {
			again.Spec.Taints = p.spot.Taints
		}
		p.after(a.For, func() error { return p.Objects.Create(p.ctx, again) })
	}
	return p.Objects.Delete(p.ctx, node)
}

// Cordon cordons a node for a time. With Drain, its pods are evicted meanwhile.
type Cordon struct {
	Node  string
	For   time.Duration
	Drain bool
}

func (a Cordon) do(p *player) error {
	name := p.node(a.Node)
	if name == "" {
		return nil
	}
	p.after(a.For, func() error { return p.Cordon(p.ctx, name, false) })
	if a.Drain {
		p.drain(name, a.For)
	}
	return p.Cordon(p.ctx, name, true)
}

// LoseNode stops a node's machine for a time.
type LoseNode struct {
	Node string
	For  time.Duration
}

func (a LoseNode) do(p *player) error {
	if name := p.node(a.Node); name != "" {
		p.after(0, func() error { return p.LoseNode(p.ctx, name, a.For) })
	}
	return nil
}

// FailProvider makes a virtual node refuse new pods for a time. With Hang it takes them, and never starts them.
type FailProvider struct {
	Node string
	For  time.Duration
	Hang bool
}

func (a FailProvider) do(p *player) error {
	node := p.virtual[a.Node]
	switch {
	case node == nil:
		return nil
	case a.Hang:
		node.StallPods(func(*v1.Pod) bool { return true })
	default:
		node.FailPods(func(*v1.Pod) error { return errors.New("the region is out of capacity") })
	}
	p.healAfter(a.For, func() {
		node.StallPods(nil)
		node.FailPods(nil)
	})
	return nil
}
