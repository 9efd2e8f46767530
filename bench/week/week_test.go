package week

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/autoscaler"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

var (
	days = flag.Float64("days", 0, "how many days to play; make replay plays 7")
	seed = flag.Uint64("seed", 1, "the seed of the week")
)

const (
	namespace = "shop"
	// floor is how many pods of each service should be off spot.
	floor                   = 2
	nodeCPUs, reservedNodes = 8, 2
	day                     = 24 * time.Hour
	// These are Cluster Autoscaler's defaults, and a typical boot and notice.
	scan, unneeded, boot, notice = 10 * time.Second, 10 * time.Minute, 90 * time.Second, 2 * time.Minute
)

// prices are for an hour of a core. Reserved nodes are paid for whether they are used or not.
var prices = map[string]float64{sandbox.Reserved: 0.02, sandbox.Spot: 0.012, sandbox.OnDemand: 0.034}

var services = []struct {
	name                  string
	milliCPU, night, noon int
}{{"web", 1000, 10, 40}, {"api", 500, 12, 36}, {"search", 2000, 4, 12}}

type setup struct {
	title            string
	replicas, stable int
	// spotWeight is that of the pods' preference for spot, beside 100 for reserved nodes. With 0 they have neither.
	spotWeight  int32
	deschedules bool
}

var setups = []setup{
	{title: "No ordering"},
	{title: "Preferred affinity", spotWeight: 50},
	// With less for spot it would evict every pod there at every run, whether or not reserved nodes had room.
	{title: "Preferred affinity and the descheduler", spotWeight: 100, deschedules: true},
	{title: "Spillway", replicas: 2, stable: floor},
	{title: "Spillway with no floor", replicas: 2},
}

// step is one thing that happens. With no service it is an interruption, which lasts so long. With no replicas it is a
// rollout.
type step struct {
	at, lasts time.Duration
	service   string
	replicas  int
}

// newWeek scales each service every half hour, by the time of day. Each day has two rollouts and one interruption.
func newWeek(seed uint64, length time.Duration) (steps []step) {
	random := rand.New(rand.NewPCG(seed, 0))
	within := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))).Round(time.Second) }
	for at := time.Duration(0); at < length; at += 30 * time.Minute {
		for _, s := range services {
			load := (1-math.Cos(2*math.Pi*at.Hours()/24))/2*float64(s.noon-s.night) + float64(s.night)
			replicas := int(load * (0.9 + random.Float64()/5))
			steps = append(steps, step{at: at + within(time.Minute), service: s.name, replicas: replicas})
		}
	}
	for start := time.Duration(0); start < length; start += day {
		span := min(day, length-start)
		steps = append(steps, step{at: start + within(span), lasts: 20*time.Minute + within(span/12)})
		for range 2 {
			steps = append(steps, step{at: start + within(span), service: services[random.IntN(len(services))].name})
		}
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return steps
}

func (s *setup) prefer(spec *v1.PodSpec) {
	var terms []v1.PreferredSchedulingTerm
	weights := map[string]int32{sandbox.Reserved: 100, sandbox.Spot: s.spotWeight}
	for _, kind := range []string{sandbox.Reserved, sandbox.Spot} {
		in := v1.NodeSelectorRequirement{Key: sandbox.CapacityType, Operator: v1.NodeSelectorOpIn, Values: []string{kind}}
		terms = append(terms, v1.PreferredSchedulingTerm{
			Weight: weights[kind], Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{in}},
		})
	}
	spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}}
}

func (s *setup) play(t *testing.T, steps []step, length time.Duration) (*history.History, [][2]time.Time) {
	var soldOut [][2]time.Time
	options := sim.Options{
		Seed: *seed, Replicas: s.replicas, StartTime: 30 * time.Second, StopTime: 10 * time.Second,
		Settings: fmt.Sprintf("burst: {pools: %s, stableReplicas: %d}", sandbox.ThreePools, s.stable),
	}
	h := sim.Run(t, options, func(t *testing.T, c *sim.Cluster) {
		ctx, cancel := context.WithCancel(t.Context())
		var background sync.WaitGroup
		defer background.Wait()
		defer cancel()
		check := func(err error) {
			if client.IgnoreNotFound(err) != nil && ctx.Err() == nil {
				t.Error(err)
			}
		}
		check(s.open(ctx, c))
		spot := autoscaler.Kind{Name: sandbox.Spot, SoldOut: &atomic.Bool{}}
		stop := autoscaler.Start(ctx, c.DriverFor(history.NodeAutoscaler), autoscaler.Options{
			Pool: sandbox.Pool{CPU: nodeCPUs, Zones: []string{"a"}, Boot: boot}, Scan: scan, Unneeded: unneeded,
			Kinds: []autoscaler.Kind{spot, {Name: sandbox.OnDemand}},
		})
		defer func() { check(stop()) }()
		if s.deschedules {
			background.Go(func() { deschedule(ctx, c, check) })
		}

		start := time.Now()
		for _, step := range steps {
			time.Sleep(time.Until(start.Add(step.at)))
			switch {
			case step.replicas > 0:
				check(c.Scale(ctx, namespace, step.service, step.replicas))
			case step.service != "":
				check(c.Restart(ctx, namespace, step.service))
			case !spot.SoldOut.Swap(true):
				soldOut = append(soldOut, [2]time.Time{time.Now(), time.Now().Add(step.lasts)})
				time.AfterFunc(step.lasts, func() { spot.SoldOut.Store(false) })
				background.Go(func() { check(c.InterruptSpot(ctx, notice)) })
			}
		}
		time.Sleep(time.Until(start.Add(length)))
	})
	return h, soldOut
}

func (s *setup) open(ctx context.Context, c *sim.Cluster) error {
	nodes := sandbox.NodesOf(sandbox.Reserved, reservedNodes, fmt.Sprint("cpu=", nodeCPUs))
	err := errors.Join(c.AddNodes(ctx, nodes...), c.AddNamespace(ctx, sandbox.BurstNamespace(namespace)))
	for _, service := range services {
		d := sandbox.Deployment(namespace, service.name, floor, fmt.Sprint("cpu=", service.milliCPU, "m"))
		if s.spotWeight > 0 {
			s.prefer(&d.Spec.Template.Spec)
		}
		_, failed := c.Client.AppsV1().Deployments(namespace).Create(ctx, d, metav1.CreateOptions{})
		err = errors.Join(err, failed)
	}
	return err
}

func playAll(t *testing.T, length time.Duration) []result {
	steps, results := newWeek(*seed, length), make([]result, len(setups))
	t.Run("play", func(t *testing.T) {
		for i := range setups {
			t.Run(setups[i].title, func(t *testing.T) {
				t.Parallel()
				results[i] = measure(setups[i].play(t, steps, length))
			})
		}
	})
	return results
}

func TestWeek(t *testing.T) {
	if *days == 0 {
		t.Skip("takes long: make replay")
	}
	results := playAll(t, time.Duration(*days*float64(day)))
	t.Log("\n" + table(results))
}

// A short run shows that the parts work, and that nothing is measured below its limit.
func TestThreeHours(t *testing.T) {
	for i, r := range playAll(t, 3*time.Hour) {
		if r.limit <= 0 || r.cost < r.limit || r.waiting == 0 {
			t.Errorf("%s: %+v", setups[i].title, r)
		}
	}
}
