package savings

import (
	"cmp"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// autoscaler plays the node autoscaler that shadows ask: it adds a node only for a pod that fits on none.
type autoscaler struct {
	*forecast
	// templates are by the rank of their pool. zones are those of the real nodes.
	templates [][]*template
	zones     []string
	// serial numbers the nodes that it has added.
	serial int
	// beyondHelp has the requests that no new node served. A controller's pods are taken to be alike.
	beyondHelp sets.Set[request]
}

type request struct {
	controller workload.OwnerKey
	pools      fit.Pools
}

func newAutoscaler(f *forecast) *autoscaler {
	a := &autoscaler{forecast: f}
	nodes := f.state.PoolNodes()
	a.templates = f.templatesOf(nodes)
	zones := sets.New[string]()
	for _, n := range nodes {
		zones.Insert(zoneOf(f.nodes[n.Name]))
	}
	a.zones = sets.List(zones.Delete(""))
	return a
}

// serve takes the steps that new nodes make possible, and returns how many pods that moves.
func (a *autoscaler) serve(steps []policy.Step) (moved int) {
	a.beyondHelp = sets.New[request]()
	emptied, receiving := sets.New[string](), sets.New[string]()
	for i, step := range steps {
		a.Notices.Progress("adding nodes: %d%%", 100*i/len(steps))
		step.Pods = slices.Clone(step.Pods)
		if receiving.Has(step.Empties) || !a.findNodes(&step, emptied) { // the next plan may think again
			continue
		}
		moved += a.take(&step)
		emptied.Insert(step.Empties)
		for _, r := range step.Pods {
			receiving.Insert(r.Node)
		}
	}
	return moved
}

// findNodes gives each pod of a step a node that is not closed. If one can get none, it keeps no node that it added.
func (a *autoscaler) findNodes(step *policy.Step, closed sets.Set[string]) bool {
	plan := a.state.Room.First.Plan()
	var bought []string
	for i := range step.Pods {
		r := &step.Pods[i]
		asks, only := r.Replacement.Request.In(r.Pools), r.Node
		if r.ByAutoscaler {
			asks = r.Replacement.Request.In(fit.OnePool(a.state.PoolOf(only).Rank))
		}
		move := fit.Move{Pod: a.state.Room.Bound(r.Pod.Key), Onto: func(node string) bool {
			return node == cmp.Or(only, node) && node != step.Empties && !closed.Has(node)
		}}
		fits := func() bool {
			r.Node, _ = plan.TryMove(asks, move)
			return r.Node != ""
		}
		if fits() {
			continue
		}
		node := ""
		if !r.ByAutoscaler {
			node = a.addNodeFor(r, fits)
		}
		if node == "" {
			for _, name := range bought {
				a.remove(name)
			}
			return false
		}
		bought = append(bought, node)
	}
	return true
}

// mostTrials bounds the templates of one pool that are tried for a pod. What rules out a node that suits it, such as
// its affinity to other pods, mostly rules out all.
const mostTrials = 3

// addNodeFor adds a node in the first pool where that makes a pod fit, and returns its name, or "".
func (a *autoscaler) addNodeFor(r *policy.Relocation, fits func() bool) string {
	key := request{workload.OwnerOf(r.Pod.Object).Key(), r.Pools}
	if a.beyondHelp.Has(key) {
		return ""
	}
	zones := slices.Clone(a.zones)
	if own := slices.Index(zones, zoneOf(a.nodes[r.Pod.Node])); own > 0 {
		zones[0], zones[own] = zones[own], zones[0]
	}
	for rank := range cmp.Or(r.Pools, a.state.Fleet().Pools.All()).All {
		trials := 0
		for _, t := range a.templates[rank] {
			suited := false
			for node := range t.nodesFor(r.Replacement, a.nextName(), zones) {
				suited = true
				if a.add(node, t) == rank && fits() {
					a.serial++
					return node.Name
				}
				a.remove(node.Name)
			}
			if suited {
				trials++
			}
			if trials == mostTrials {
				break
			}
		}
	}
	a.beyondHelp.Insert(key)
	return ""
}

// nextName has a space, so no node of the cluster has it.
func (a *autoscaler) nextName() string { return "new node " + strconv.Itoa(a.serial+1) }

// add returns the rank of the node's pool, which another zone may have changed.
func (a *autoscaler) add(node *v1.Node, t *template) int {
	a.nodes[node.Name], a.added[node.Name] = node, t
	a.state.SetNode(node)
	if t.csiNode != nil {
		drivers := *t.csiNode
		drivers.Name = node.Name
		a.state.Room.Fit.SetStorage(&drivers)
	}
	if pool := a.state.PoolOf(node.Name); pool != nil {
		return pool.Rank
	}
	return -1
}

func (a *autoscaler) remove(name string) {
	a.state.DeleteNode(a.nodes[name])
	delete(a.nodes, name)
	delete(a.added, name)
}
