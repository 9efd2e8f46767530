package scene

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/spillway-k8s/spillway/internal/testing/autoscaler"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
	"github.com/spillway-k8s/spillway/internal/testing/sim/promise"
)

// Result is one play of a scene.
type Result struct {
	History    *history.History
	Violations []promise.Violation
}

// Play plays the scene, and checks the promises.
func (s Scene) Play(t *testing.T) Result {
	t.Helper()
	h := s.play(t, sim.Options{Seed: s.Seed, Replicas: 2, Settings: s.Settings, Scheduler: s.Plugin})
	withoutSpillway := sync.OnceValue(func() *history.History { return s.play(t, sim.Options{Seed: s.Seed}) })
	return Result{h, promise.Check(h, withoutSpillway)}
}

// player has the state of one play.
type player struct {
	*sim.Cluster
	t   *testing.T
	ctx context.Context
	// background has the faults that have not ended.
	background sync.WaitGroup
	virtual    map[string]*sim.VirtualNode
	spot       autoscaler.Kind
	// struck is set while a replica is not sound.
	struck atomic.Bool
	// cues passes a pod to a step that is waiting for that cue, and cued is the last that one got.
	cues      map[Cue]chan *v1.Pod
	cued      *v1.Pod
	stirredAt atomic.Pointer[time.Time]
}

// These are Cluster Autoscaler's scan interval, and a fifth of its wait before it removes a node.
const autoscalerScan, autoscalerUnneeded = 10 * time.Second, 2 * time.Minute

func (s Scene) play(t *testing.T, opts sim.Options) *history.History {
	return sim.Run(t, opts, func(t *testing.T, c *sim.Cluster) {
		p := &player{Cluster: c, t: t, ctx: t.Context(), virtual: map[string]*sim.VirtualNode{}, cued: &v1.Pod{},
			cues: map[Cue]chan *v1.Pod{Spill: make(chan *v1.Pod), Move: make(chan *v1.Pod), Ready: make(chan *v1.Pod)}}
		p.stirredAt.Store(new(time.Now()))
		c.Follow(p.see)
		p.check(c.Objects.Create(p.ctx, sandbox.PriorityClass(highClass, 1000)))
		p.spot = autoscaler.Kind{Name: sandbox.Spot, SoldOut: &atomic.Bool{}}
		if s.TaintedSpot {
			p.spot.Taints = []v1.Taint{sandbox.SpotTaint}
		}
		var kinds []autoscaler.Kind
		if strings.Contains(s.Settings, "pools:") {
			kinds = []autoscaler.Kind{p.spot, {Name: sandbox.OnDemand}}
		}
		if s.NodeBoot > 0 {
			stop := autoscaler.Start(p.ctx, c.DriverFor(history.NodeAutoscaler), autoscaler.Options{
				Pool: sandbox.Pool{CPU: 4, Zones: zones, Boot: s.NodeBoot}, Scan: autoscalerScan, Unneeded: autoscalerUnneeded,
				Kinds: kinds})
			defer func() { p.check(stop()) }()
		}
		for _, step := range s.Steps {
			select {
			case p.cued = <-p.cues[step.Until]:
			case <-time.After(step.Wait):
			}
			p.check(step.Do.do(p))
		}
		p.background.Wait()
		p.comeToRest()
	})
}

// check lets pass the errors that come of leaving a step out.
func (p *player) check(err error) {
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err) {
		p.t.Error(err)
	}
}

// after ends a fault in the background.
func (p *player) after(d time.Duration, end func() error) {
	p.background.Go(func() {
		time.Sleep(d)
		p.check(end())
	})
}

func (p *player) healAfter(d time.Duration, heal func()) {
	p.after(d, func() error {
		heal()
		return nil
	})
}

func (p *player) comeToRest() {
	p.stirredAt.Store(new(time.Now()))
	for giveUp := time.Now().Add(promise.Settling + promise.Calm); time.Now().Before(giveUp); {
		left := promise.Calm - time.Since(*p.stirredAt.Load())
		if left <= 0 {
			return
		}
		time.Sleep(left)
	}
}

func (p *player) see(change *history.Change) {
	if !promise.Stirs(change) {
		return
	}
	p.stirredAt.Store(&change.At)
	if pod, isPod := change.New.(*v1.Pod); isPod && pod.Namespace != sandbox.Namespace {
		old, _ := change.Old.(*v1.Pod)
		select {
		case p.cues[cueOf(old, pod, change.User)] <- pod:
		default:
		}
	}
}

func cueOf(old, pod *v1.Pod, user string) Cue {
	switch {
	case promise.ToleratesVirtual(pod) && !promise.ToleratesVirtual(old):
		return Spill
	case old == nil:
	case user == sandbox.ServeUser && (pod.DeletionTimestamp != nil || !promise.IsReplica(pod)):
		return Move
	case podutil.IsPodReady(pod) && !podutil.IsPodReady(old):
		return Ready
	}
	return ""
}
