package scene

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/cli"
	"github.com/spillway-k8s/spillway/internal/cli/savings"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
	"github.com/spillway-k8s/spillway/internal/timing"
)

var savingsScenes = flag.Uint64("savings-scenes", 12, "how many scenes TestSavingsPredictsRandomScenes plays")

// Prices of a core.
var corePrices = map[string]float64{sandbox.Reserved: 0.008, sandbox.Spot: 0.012, sandbox.OnDemand: 0.034}

const virtualCorePrice = 0.06

// forecastScene runs for a while under Settings, which move nothing. Then savings is asked about the settings that
// follow, and those are put in force.
type forecastScene struct {
	Scene
	next string
}

func drawForecastScene(seed uint64) forecastScene {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 3)), scene: Scene{Seed: seed}}
	g.scene.TaintedSpot = g.chance(20)
	if g.chance(80) {
		g.scene.NodeBoot = time.Minute
	}
	pools := fmt.Sprintf("{name: spot, preset: spot, price: cpu=%v}, {name: on-demand, price: cpu=%v}",
		corePrices[sandbox.Spot], corePrices[sandbox.OnDemand])
	nodes := map[string]int{sandbox.Spot: g.IntN(8), sandbox.OnDemand: 8 + g.IntN(12)}
	if g.chance(30) {
		pools = fmt.Sprintf("{name: reserved, nodeSelector: %s=reserved, price: cpu=%v}, %s",
			sandbox.CapacityType, corePrices[sandbox.Reserved], pools)
		nodes[sandbox.Reserved] = 1 + g.IntN(4)
	}
	for _, kind := range []string{sandbox.Reserved, sandbox.Spot, sandbox.OnDemand} {
		for i := range nodes[kind] {
			node := AddNode{Name: fmt.Sprint(kind, "-", i), CPUs: 4, Zone: zones[i%len(zones)], Kind: kind}
			g.add(0, addRemovable{node})
			g.spareMilliCPU += 4000
		}
	}
	load := oneOf(g, 55, 70, 85)
	if g.chance(35) {
		g.add(0, AddVirtualNode{"virtual"})
		load = oneOf(g, 85, 100, 120)
	}
	g.add(0, AddNamespace{Name: "shop"})
	g.add(0, AddNamespace{Name: "blog", Cap: oneOf(g, "", "pods=5")})
	g.add(0, AddNamespace{Name: "plain", Plain: true})
	for i, left := 0, g.spareMilliCPU*load/100; left > 0; i++ {
		d := g.forecastWorkload(i)
		g.add(time.Second, d)
		left -= d.Replicas * d.MilliCPU
	}

	burst := fmt.Sprintf("pools: [%s], stableReplicas: %s, targets: [{name: virtual, preset: generic, price: cpu=%v}]",
		pools, oneOf(g, "0", "1", "1", "25%"), virtualCorePrice)
	g.scene.Settings = "burst: {" + burst + ", " + oneOf(g, "mode: warn", "mode: warn", "moveBack: false") + "}"
	return forecastScene{g.scene, "burst: {" + burst + "}"}
}

func (g *generator) forecastWorkload(i int) Deploy {
	d := Deploy{
		Workload: fmt.Sprint(oneOf(g, "shop", "blog"), "/w", i), Replicas: 1 + g.IntN(12),
		MilliCPU: oneOf(g, 400, 700, 1000, 1000, 1500, 2000), Start: g.seconds(1, 5, 20), Stop: g.seconds(1, 5, 20),
		Spread: g.chance(10), Apart: g.chance(5), MinAvailable: oneOf(g, "", "", "50%"),
	}
	switch g.IntN(16) {
	case 0:
		d.Workload, d.Replicas = fmt.Sprint("plain/w", i), min(d.Replicas, 3)
	case 1:
		d.Kind, d.Replicas, d.MinAvailable = StatefulSet, min(d.Replicas, 3), "100%"
	case 2, 3:
		d.Kind, d.Replicas = StatefulSet, min(d.Replicas, 6)
	}
	return d
}

// addRemovable adds a node that the autoscaler takes for its own, unless it is reserved.
type addRemovable struct{ AddNode }

func (a addRemovable) do(p *player) error {
	if err := a.AddNode.do(p); err != nil || a.Kind == sandbox.Reserved {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: "true"}}}`, sandbox.Added)
	return p.Objects.Patch(p.ctx, sandbox.Node(a.Name, ""), client.RawPatch(types.MergePatchType, patch))
}

// compareSavings asks for a forecast once the cluster is at rest, puts the settings in force, and waits for rest again.
type compareSavings struct {
	settings string
	args     []string
	result   *comparison
}

// comparison has costs by the hour.
type comparison struct {
	report          savings.Report
	before, settled float64
}

func (a compareSavings) do(p *player) error {
	p.comeToRest()
	file := filepath.Join(p.t.TempDir(), "settings.yaml")
	if err := os.WriteFile(file, []byte(a.settings), 0o600); err != nil {
		return err
	}
	streams, _, out, errOut := genericiooptions.NewTestIOStreams()
	p.WithKubeconfig(func(path string) {
		args := []string{"spillway", "savings", "--kubeconfig", path, "--config", file, "-o", "json"}
		cli.Run(p.ctx, append(args, a.args...), streams)
	})
	if err := json.Unmarshal(out.Bytes(), &a.result.report); err != nil {
		return fmt.Errorf("%w: %s", err, errOut)
	}
	a.result.before = p.bill()
	p.check(p.WriteSettings(a.settings))
	p.comeToRest()
	time.Sleep(timing.NodeRemoved) // the longest that Spillway waits for an autoscaler, before it goes on by itself
	p.comeToRest()
	a.result.settled = p.bill()
	return nil
}

// bill shares no code with the command.
func (p *player) bill() (perHour float64) {
	var nodes v1.NodeList
	pods, err := p.Pods(p.ctx, "", "")
	p.check(errors.Join(err, p.Objects.List(p.ctx, &nodes)))
	for _, node := range nodes.Items {
		perHour += corePrices[node.Labels[sandbox.CapacityType]] * node.Status.Allocatable.Cpu().AsApproximateFloat64()
	}
	for _, pod := range pods {
		if p.IsVirtual(pod.Spec.NodeName) {
			perHour += virtualCorePrice * pod.Spec.Containers[0].Resources.Requests.Cpu().AsApproximateFloat64()
		}
	}
	return perHour
}

func (s forecastScene) compare(t *testing.T) *comparison {
	got := &comparison{}
	compare := compareSavings{settings: s.next, result: got}
	if s.NodeBoot == 0 {
		compare.args = []string{"--fixed", "spot,on-demand"}
	}
	s.Steps = append(slices.Clone(s.Steps), Step{Do: compare})
	s.play(t, sim.Options{Seed: s.Seed, Replicas: 2, Settings: s.Settings})
	r := &got.report
	if !r.Priced {
		t.Fatalf("the report has no prices: %+v", r)
	}
	if now := r.Total.Now.Cost.PerHour; math.Abs(now-got.before) > rounding {
		t.Errorf("the cluster cost %.4f, and the report says %.4f", got.before, now)
	}
	t.Logf("Before %.4f, predicted %.4f, settled %.4f: off by %+.1f%%, with a margin of %.1f%% and %.1f%% at risk",
		got.before, got.predicted(), got.settled, 100*got.off(), 100*r.Margin.PerHour/got.settled,
		100*r.AtRisk.PerHour/got.settled)
	return got
}

const closeEnough, rounding = 0.05, 1e-6

func (c *comparison) predicted() float64 { return c.report.Total.NewNodes.Cost.PerHour }
func (c *comparison) off() float64       { return c.predicted()/c.settled - 1 }

func (c *comparison) isAsStated() bool {
	dearer, margin := c.settled-c.predicted(), c.report.Margin.PerHour+rounding
	return math.Abs(c.off()) <= closeEnough || -margin <= dearer && dearer <= margin+c.report.AtRisk.PerHour
}

// A forecast must be within 5% of where the simulator settles, or differ by no more than it states. Most must be within
// 5%, so that stating a wide margin is no way to pass.
func TestSavingsPredictsRandomScenes(t *testing.T) {
	var errs []float64
	for seed := *firstSeed; seed < *firstSeed+*savingsScenes; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := drawForecastScene(seed)
			got := s.compare(t)
			errs = append(errs, math.Abs(got.off()))
			// Plays of one scene can settle nodes apart, since the scheduler breaks ties at random.
			for replay := 0; *recurring && replay < 2 && !got.isAsStated(); replay++ {
				got = s.compare(t)
			}
			if !got.isAsStated() {
				t.Errorf("that is more than it stated.\n%s\n%s", s.Settings, strings.Join(got.report.Assumptions, "\n"))
			}
		})
	}
	slices.Sort(errs)
	if len(errs) >= 10 && errs[len(errs)/2] > closeEnough {
		t.Errorf("most forecasts are off by more than 5%%: %.3f", errs)
	}
}
