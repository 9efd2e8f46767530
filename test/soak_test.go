package test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

var soak = flag.Duration("soak", 0, "how long TestSoak churns; see make soak")

func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("TestFaultsDuringASurge has a short one: make soak")
	}
	churnLeaksNothing(t, start(t, sandbox.Production()), *soak)
}

func churnLeaksNothing(t *testing.T, c *sandboxCluster, period time.Duration) {
	c.addNodes(t, sandbox.Nodes("real", 6, "cpu=4")...)
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	ns := c.addNamespace(t, sandbox.BurstNamespace("churn"))
	refusing := c.addNamespace(t, sandbox.BurstNamespace("refusing"))
	c.create(t, sandbox.PriorityClass("high", 1000), sandbox.Grant(ns, "high", "pods=1000"),
		&v1.ResourceQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: refusing, Name: "none"},
			Spec:       v1.ResourceQuotaSpec{Hard: sandbox.Resources("pods=0")},
		})

	// Every name is new, so that whatever is kept by name shows as growth.
	random := rand.New(rand.NewPCG(1, 1))
	var apps, extraNodes []string
	churn := func(step int) {
		app := fmt.Sprint("app-", step)
		d := sandbox.Deployment(ns, app, 1+random.IntN(20), fmt.Sprintf("cpu=%dm", 100*(1+random.IntN(9))))
		if step%4 == 0 {
			d.Spec.Template.Spec.PriorityClassName = "high"
		}
		c.create(t, d)
		if apps = append(apps, app); len(apps) > 8 {
			must(t, c.objects.Delete(t.Context(), sandbox.Deployment(ns, apps[0], 0, "")))
			apps = apps[1:]
		}
		must(t, c.Scale(t.Context(), ns, apps[random.IntN(len(apps))], random.IntN(20)))
		if step%5 == 0 {
			extraNodes = append(extraNodes, fmt.Sprint("extra-", step))
			c.addNodes(t, sandbox.Node(extraNodes[len(extraNodes)-1], "cpu=2"))
		}
		if len(extraNodes) > 2 {
			must(t, c.RemoveNodes(t.Context(), extraNodes[0]))
			extraNodes = extraNodes[1:]
		}
		// Admitted by Spillway and then refused by the quota, this pod leaves a claim that only time ends.
		err := c.objects.Create(t.Context(), sandbox.Pod(refusing, app, "memory=1Mi"))
		if err != nil && !apierrors.IsForbidden(err) {
			t.Fatal(err)
		}
	}

	// The lowest sample of a quarter stands for what is live, whatever the collector's timing. The first warms up.
	type usage struct{ heap, goroutines float64 }
	lowest := map[string]*[4]usage{}
	for _, r := range c.Replicas() {
		none := usage{math.Inf(1), math.Inf(1)}
		lowest[r.Name] = &[4]usage{none, none, none, none}
	}
	pace := time.NewTicker(500 * time.Millisecond)
	defer pace.Stop()
	step := 0
	for quarter := range 4 {
		for end, first := time.Now().Add(period/4), true; first || time.Now().Before(end); first = false {
			churn(step)
			step++
			for _, r := range c.Replicas() {
				m, err := r.Metrics(t.Context())
				must(t, err)
				u := &lowest[r.Name][quarter]
				u.heap, u.goroutines = min(u.heap, m.Sum("go_memstats_next_gc_bytes")/2), min(u.goroutines, m.Sum("go_goroutines"))
			}
			<-pace.C
		}
	}

	must(t, equal("replicas running", len(c.Replicas()), 2))
	eventually(t, func() error { return indexMatchesCluster(t, c) })
	t.Logf("%d steps, %.0f spill decisions", step, c.metric(t, "spillway_spill_decisions_total"))
	for name, quarters := range lowest {
		early, late := quarters[1], quarters[3]
		t.Logf("%s: live heap %.1f MiB then %.1f MiB, goroutines %.0f then %.0f",
			name, early.heap/(1<<20), late.heap/(1<<20), early.goroutines, late.goroutines)
		// Bounded caches, such as the event recorder's, may still be filling.
		if late.heap > early.heap*1.25+4<<20 || late.goroutines > early.goroutines+20 {
			t.Errorf("%s grew", name)
		}
	}
}

// indexMatchesCluster checks that nothing is pending or claimed, and that each replica's totals equal a fresh list's.
func indexMatchesCluster(t *testing.T, c *sandboxCluster) error {
	nodes, err := c.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	realNodes := slices.DeleteFunc(nodes.Items, func(n v1.Node) bool { return c.IsVirtual(n.Name) })
	free := map[string]int64{}
	for _, node := range realNodes {
		free[node.Name] = node.Status.Allocatable.Cpu().MilliValue()
	}
	var bound, virtual int
	for _, pod := range c.pods(t, "", "") {
		if pod.Spec.NodeName == "" {
			return errors.New(pod.Name + " is pending")
		}
		bound++
		if c.IsVirtual(pod.Spec.NodeName) {
			virtual++
		} else if _, ok := free[pod.Spec.NodeName]; ok {
			free[pod.Spec.NodeName] -= pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue()
		}
	}
	var headroom int64
	for _, millicores := range free {
		headroom += millicores
	}
	for _, r := range c.Replicas() {
		m, failed := r.Metrics(t.Context())
		err = errors.Join(err, failed,
			equal(r.Name+": claims", m.Sum("spillway_claims"), 0),
			equal(r.Name+": real nodes", int(m.Sum("spillway_real_nodes")), len(realNodes)),
			equal(r.Name+": pods", int(m.Sum("spillway_indexed_pods")), bound),
			equal(r.Name+": virtual pods", int(m.Sum("spillway_virtual_pods")), virtual),
			equal(r.Name+": free millicores", int64(math.Round(1000*m.Sum("spillway_real_headroom", "resource=cpu"))), headroom))
	}
	return err
}
