package main

import (
	"errors"
	"fmt"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

const poolSettings = `burst:
  pools: [{name: spot, preset: spot}, {name: on-demand}]
  stableReplicas: 2
  moveBackAfter: 3s`

var withPools = sandbox.Production(func(o *sandbox.Options) { o.Settings = poolSettings })

func spotIsLost(s *stage) {
	s.title("4. With no virtual node: spot first, on-demand when it is lost, and back again")
	const replicas = 16
	addSpot := func() error { return s.AddNodes(s.ctx, sandbox.NodesOf(sandbox.Spot, 2, "cpu=4")...) }
	expect := func(want sandbox.PoolSplit) {
		s.until(func() error {
			got, err := s.PoolSplit(s.ctx, shop, "nginx")
			if err == nil && got != want {
				err = fmt.Errorf("the pods are %+v, and the story says %+v", got, want)
			}
			return err
		})
		s.expect(shop, "nginx", sandbox.Split{Real: replicas})
		s.draw()
	}
	onDemand := sandbox.NodesOf(sandbox.OnDemand, 3, "cpu=3500m")
	onDemand[0].Status.Allocatable = sandbox.Resources("cpu=1,memory=16Gi,pods=110")
	s.do(func() error {
		return errors.Join(addSpot(), s.AddNodes(s.ctx, onDemand[0]), s.AddNamespace(s.ctx, sandbox.BurstNamespace(shop)))
	})
	s.say("Spillway's settings are:")
	s.quote(poolSettings)
	s.say("Of %d pods, two are the floor, and stay off spot:", replicas)
	s.create(sandbox.Deployment(shop, "nginx", replicas, "cpu=500m"))
	expect(sandbox.PoolSplit{Spot: replicas - 2, OnDemand: 2})

	s.say("There are two more on-demand nodes when the cloud takes spot away. The pods start on those at once:")
	s.do(func() error { return errors.Join(s.AddNodes(s.ctx, onDemand[1:]...), s.TakeSpot(s.ctx)) })
	expect(sandbox.PoolSplit{OnDemand: replicas})

	s.say("Spot returns. The pods go back, each after its replacement is ready, and leave whole nodes empty:")
	s.do(addSpot)
	s.quote(s.event(shop, "MoveBackStarted"))
	expect(sandbox.PoolSplit{Spot: replicas - 2, OnDemand: 2})
}
