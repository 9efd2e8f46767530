package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/testing/autoscaler"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

var withoutSpillway = sandbox.Production(func(o *sandbox.Options) {
	o.Uninstalled, o.Replicas, o.NamespaceCap = true, 0, ""
})

// tutorial leaves up the cluster of docs/tutorial.md: its pods went to on-demand nodes, and then spot came back.
func tutorial(s *stage) {
	index := sandbox.Deployment("search", "index", 4, "cpu=900m,memory=3Gi")
	index.Spec.Template.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false"
	workloads := []*appsv1.Deployment{
		sandbox.Deployment(shop, "web", 16, "cpu=900m,memory=3Gi"),
		sandbox.Deployment(shop, "checkout", 4, "cpu=900m,memory=3Gi"), index,
	}
	s.do(func() error {
		return errors.Join(
			s.AddNamespace(s.ctx, sandbox.PlainNamespace(shop)), s.AddNamespace(s.ctx, sandbox.PlainNamespace("search")))
	})
	// Each workload fills nodes of its own, so that the page's figures do not depend on chance.
	onDemand := sandbox.NodesOf(sandbox.OnDemand, 6, "cpu=4")
	for _, d := range workloads {
		replicas := int(*d.Spec.Replicas)
		for _, node := range onDemand[:replicas/4] {
			node.Labels[sandbox.Added] = "true" // the autoscaler may remove it
			s.do(func() error { return s.AddNodes(s.ctx, node) })
		}
		onDemand = onDemand[replicas/4:]
		s.create(d)
		s.expect(d.Namespace, d.Name, sandbox.Split{Real: replicas})
	}
	s.do(func() error { return s.AddNodes(s.ctx, sandbox.NodesOf(sandbox.Spot, 2, "cpu=4")...) })

	s.title("The tutorial's cluster is up")
	s.say("It has simulated spot and on-demand nodes, a node autoscaler, three workloads, and no Spillway.")
	s.say("Ctrl-C stops it and removes its files. Paste this line in another terminal, at the top of the checkout:")
	s.do(func() error {
		root, err := sandbox.Root()
		if err != nil {
			return err
		}
		bin := filepath.Join(root, "bin")
		s.out.Line(term.Bold, "  export KUBECONFIG=%q PATH=%q", s.Kubeconfig, fmt.Sprint(bin, ":$PATH:", bin, "/tools"))
		stop := autoscaler.Start(s.ctx, s.Driver, autoscaler.Options{
			Pool: sandbox.Pool{CPU: 4, Zones: []string{"a"}, Boot: 5 * time.Second},
			Scan: 2 * time.Second, Unneeded: 10 * time.Second,
			Kinds: []autoscaler.Kind{{Name: sandbox.Spot}, {Name: sandbox.OnDemand}},
		})
		return errors.Join(s.PlayRelease(s.ctx), stop())
	})
}
