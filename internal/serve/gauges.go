package serve

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/metrics"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/version"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// gauges reads a replica's state at each scrape.
type gauges struct{ *replica }

// Describe implements prometheus.Collector.
func (gauges) Describe(out chan<- *prometheus.Desc) {
	for _, g := range metrics.Gauges() {
		out <- g.Desc
	}
}

// Collect implements prometheus.Collector.
func (r gauges) Collect(out chan<- prometheus.Metric) {
	put := func(g metrics.Gauge, value float64, labels ...string) {
		m, err := prometheus.NewConstMetric(g.Desc, prometheus.GaugeValue, value, labels...)
		if err != nil {
			m = prometheus.NewInvalidMetric(g.Desc, err)
		}
		out <- m
	}
	put(metrics.BuildInfo, 1, version.Get())
	put(metrics.Leader, oneIf(r.leading.Load()))
	put(metrics.DecidesCaps, oneIf(r.mayGrant() || r.leader.address.Load() != nil))
	put(metrics.Stale, oneIf(!r.watcher.Current()))
	put(metrics.StalenessSeconds, r.watcher.Staleness().Seconds())
	put(metrics.SettingsValid, oneIf(!r.badSettings.Load()))
	if expiry := r.source.NotAfter(); !expiry.IsZero() {
		put(metrics.CertificateExpiry, float64(expiry.Unix()))
	}

	nodes, allocatable, free := r.state.Room.First.Totals()
	pods, holds := r.state.Room.Counts()
	put(metrics.Claims, float64(holds))
	put(metrics.RealNodes, float64(nodes))
	put(metrics.IndexedPods, float64(pods))
	for name, amount := range allocatable.All() {
		put(metrics.RealAllocatable, inBaseUnits(name, amount), string(name))
		put(metrics.RealHeadroom, inBaseUnits(name, free.Get(name)), string(name))
	}

	r.collectPools(put)
	r.collectMoving(put)
	r.collectCaps(put)

	fleet, now := r.state.Fleet(), r.state.Now()
	for _, target := range fleet.Reported() {
		scope := ledger.OfTarget(target.Name)
		put(metrics.TargetReady, float64(fleet.Ready(target)), target.Name)
		put(metrics.TargetResting, oneIf(r.state.Failures().Resting(target.Name, now)), target.Name)
		put(metrics.VirtualPods, float64(r.state.Caps.Used(scope, v1.ResourcePods).Actual()), target.Name)
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
			put(metrics.VirtualRequests, inBaseUnits(name, r.state.Caps.Used(scope, name).Actual()), target.Name, string(name))
		}
	}
	var oldest time.Duration
	staying := map[blocker.Reason]int{}
	for _, p := range r.state.OnVirtualNodes() {
		if !p.Steered() {
			continue
		}
		oldest = max(oldest, now.Sub(p.Created))
		if !p.Terminating && workload.ReleasedHash(p.Object) == "" && r.state.Settings().Burst.MoveBack {
			staying[blocker.LastStay(p.Object).Reason()]++
		}
	}
	put(metrics.OldestSpill, oldest.Seconds())
	for _, reason := range blocker.Reasons(blocker.NoMove) {
		put(metrics.StayingPods, float64(staying[reason]), string(reason))
	}
	shadows := map[policy.ShadowState]int{policy.ShadowIsPending: 0, policy.ShadowIsBound: 0}
	for _, s := range r.state.Shadows() {
		shadows[s.State()]++
	}
	for state, n := range shadows {
		put(metrics.Shadows, float64(n), string(state))
	}
}

func (r gauges) collectMoving(put func(metrics.Gauge, float64, ...string)) {
	released, leaving := 0, map[policy.LeavingState]int{}
	for _, p := range r.state.Moving() {
		if workload.ReleasedHash(p.Object) != "" {
			released++
		}
		leaving[p.LeavingState()]++
	}
	put(metrics.ReleasedPods, float64(released))
	for _, state := range []policy.LeavingState{policy.AwaitsMove, policy.AwaitsReplacement, policy.NotReplaced} {
		put(metrics.LeavingPods, float64(leaving[state]), string(state))
	}
}

// collectCaps leaves out the caps of workloads, of which tenants could make any number.
func (r gauges) collectCaps(put func(metrics.Gauge, float64, ...string)) {
	for _, c := range r.state.AdminCaps() {
		if fill, ok := r.state.Fill(c); ok {
			put(metrics.CapFill, fill, c.Kind, c.Name)
		}
	}
}

func (r gauges) collectPools(put func(metrics.Gauge, float64, ...string)) {
	if !r.state.Fleet().Pools.Listed() {
		return
	}
	facts, below := r.state.MoveFacts(), 0
	for _, use := range facts.PoolUse() {
		name := use.Pool.Name
		put(metrics.PoolNodes, float64(use.Nodes), name)
		put(metrics.PoolPods, float64(use.Requested.Pods), name)
		for _, resource := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
			put(metrics.PoolAllocatable, inBaseUnits(resource, use.Allocatable.Get(resource)), name, string(resource))
			put(metrics.PoolRequests, inBaseUnits(resource, use.Requested.Get(resource)), name, string(resource))
		}
		if use.Pool.Priced() {
			put(metrics.PoolCost, quantity.Money(use.Pool.Cost(use.Allocatable)), name)
		}
	}
	for _, pods := range policy.BelowFloor(facts) {
		below += pods
	}
	put(metrics.BelowFloor, float64(below))
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func inBaseUnits(name v1.ResourceName, amount int64) float64 {
	if name == v1.ResourceCPU {
		return float64(amount) / 1000
	}
	return float64(amount)
}
