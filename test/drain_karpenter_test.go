package test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

var karpenterAlone = flag.Bool("karpenter-alone", false, "play the drains without Spillway too")

// churned is what became of six workloads of one replica, while Karpenter removed and replaced their nodes.
type churned struct {
	// down counts those that ever had no ready pod.
	down int
	// nodes is how many there are in the end, and added how many it added in all.
	nodes, added int
}

func churnByKarpenter(t *testing.T, change func(*sandbox.Options)) (result churned) {
	busy.Lock()
	c := start(t, sandbox.Production(change, func(o *sandbox.Options) { o.StartTime = 8 * time.Second }))
	err := c.StartKarpenter(t.Context(), sandbox.Pool{CPU: 4, Zones: []string{"a"}, Boot: 5 * time.Second})
	busy.Unlock()
	must(t, errors.Join(err, c.AddNamespace(t.Context(), sandbox.BurstNamespace("shop"))))
	ever := sets.New[string]()
	nodes := func() (names []string) {
		list, err := c.AddedNodes(t.Context())
		must(t, err)
		for _, node := range list {
			names = append(names, node.Name)
		}
		ever.Insert(names...)
		return names
	}

	// Each filler has a node to itself, with room for two of the others. Without them, all fit on one.
	c.create(t, sandbox.Deployment("shop", "filler", 3, "cpu=2700m"))
	for i := range 6 {
		c.create(t, sandbox.Deployment("shop", fmt.Sprint("app-", i), 1, "cpu=650m"))
	}
	c.waitReady(t, "shop", "", 9)
	must(t, equal("nodes at first", len(nodes()), 3))
	fewest := c.fewestReady(t, "shop")
	must(t, c.Scale(t.Context(), "shop", "filler", 0))
	for left := 2; left > 0; left-- {
		eventually(t, func() error { return equal(fmt.Sprint("at most ", left, " nodes"), len(nodes()) <= left, true) })
	}
	c.waitReady(t, "shop", "", 6)

	// A change to the NodePool's template makes it replace the node.
	old := nodes()[0]
	must(t, c.Client.Discovery().RESTClient().Patch(types.MergePatchType).
		AbsPath("/apis/karpenter.sh/v1/nodepools/default").
		Body([]byte(`{"spec":{"template":{"metadata":{"labels":{"image":"next"}}}}}`)).Do(t.Context()).Error())
	eventually(t, func() error { return equal("the old node is there", slices.Contains(nodes(), old), false) })
	c.waitReady(t, "shop", "", 6)
	eventually(t, func() error { return equal("nodes", len(nodes()), 1) })

	low := fewest()
	maps.DeleteFunc(low, func(app string, ready int) bool { return app == "filler" || ready > 0 })
	return churned{down: len(low), nodes: len(nodes()), added: ever.Len()}
}

func TestDrainsByKarpenter(t *testing.T) {
	if !*karpenter {
		t.Skip("needs Karpenter: make test-autoscaler")
	}
	t.Parallel()
	for name, tc := range map[string]struct {
		replicas int
		want     churned
	}{
		"without Spillway": {0, churned{down: 6, nodes: 1, added: 4}},
		"with Spillway":    {2, churned{down: 0, nodes: 1, added: 4}},
	} {
		t.Run(name, func(t *testing.T) {
			if tc.replicas == 0 && !*karpenterAlone {
				t.Skip("it runs none of Spillway: make test-autoscaler TEST_FLAGS=-karpenter-alone")
			}
			t.Parallel()
			must(t, equal("the result", churnByKarpenter(t, func(o *sandbox.Options) { o.Replicas = tc.replicas }), tc.want))
		})
	}
}
