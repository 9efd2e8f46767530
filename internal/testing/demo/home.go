package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/testing/autoscaler"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/workload"
)

var withTheLoop = sandbox.Production(func(o *sandbox.Options) { o.Settings = sandbox.LoopSettings })

func comingHome(s *stage) {
	s.title("3. With a node autoscaler: start at once, get nodes added, come home")
	addShop(s)
	pool := sandbox.Pool{CPU: 4, Zones: []string{"a"}, Boot: 10 * time.Second}
	stop := autoscaler.Start(s.ctx, s.Driver, autoscaler.Options{
		Pool: pool, Scan: 2 * time.Second, Unneeded: 5 * time.Second,
	})
	defer func() { s.err = errors.Join(s.err, stop()) }()
	s.say("A stand-in for Cluster Autoscaler adds nodes that boot in %s. Spillway's settings are:", pool.Boot)
	s.quote(sandbox.LoopSettings)

	s.say("100 pods come to room for 60. All of them run at once:")
	s.create(sandbox.Deployment(shop, "nginx", 100, "cpu=400m"))
	s.expect(shop, "nginx", sandbox.Split{Real: 60, Virtual: 40})
	s.draw()

	s.say("The spike lasts, so each spilled pod gets a shadow: a pod that does nothing, and can only run on a real node.")
	s.quote(s.event(shop, "ScaleUpRequested"))
	s.expect(sandbox.Namespace, "", sandbox.Split{Pending: 40})
	s.draw()

	s.say("The autoscaler adds nodes for them. Each pod is evicted only once its replacement is ready there:")
	fewest := 100
	s.until(func() error {
		pods, err := s.Pods(s.ctx, shop, "nginx")
		if err != nil {
			return err
		}
		away := slices.ContainsFunc(pods, func(p v1.Pod) bool { return s.IsVirtual(p.Spec.NodeName) })
		fewest = min(fewest, len(slices.DeleteFunc(pods, func(p v1.Pod) bool {
			return p.DeletionTimestamp != nil || !workload.IsReady(&p)
		})))
		if away {
			return errors.New("pods are still on the virtual node")
		}
		return nil
	})
	s.expect(shop, "nginx", sandbox.Split{Real: 100})
	s.expect(sandbox.Namespace, "", sandbox.Split{})
	s.draw()
	s.do(func() error {
		if fewest < 100 {
			return fmt.Errorf("only %d pods were ready at one time", fewest)
		}
		return nil
	})
	s.say("All are home, no shadow is left, and never were fewer than %d ready. Scale in to 10, and the nodes go:", fewest)
	s.do(func() error { return s.Scale(s.ctx, shop, "nginx", 10) })
	s.until(func() error {
		if nodes, err := s.AddedNodes(s.ctx); err != nil || len(nodes) > 0 {
			return errors.Join(err, fmt.Errorf("%d added nodes are left", len(nodes)))
		}
		return nil
	})
	s.expect(shop, "nginx", sandbox.Split{Real: 10})
	s.draw()
}
