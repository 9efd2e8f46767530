package test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

var heldPods = flag.Int("held", 1200, "the number of pods in TestSimManyHeldPods and BenchmarkSandbox")

// hold leaves so many pods of a new namespace waiting under a cap.
func (c *cluster) hold(t testing.TB, name string, pods int) *v1.Namespace {
	t.Helper()
	namespace := annotatedNamespace(name, names.BurstLimit, "pods=0")
	must(t, c.AddNamespace(t.Context(), namespace))
	c.create(t, sandbox.Deployment(name, "web", pods, "cpu=500m"))
	c.progress(t, "held pods", pods, func() int { return int(c.metric(t, "spillway_held_pods")) })
	return namespace
}

// progress waits for a count to reach a number, for as long as it grows.
func (c *cluster) progress(t testing.TB, what string, want int, count func() int) {
	t.Helper()
	for reached := 0; reached < want; {
		eventually(t, func() error {
			if n := count(); n > reached {
				reached = n
				return nil
			}
			return fmt.Errorf("%s: %d of %d", what, reached, want)
		})
		time.Sleep(time.Second) // counting takes processor time from the work
	}
}

func TestSimManyHeldPods(t *testing.T) {
	production("").withVirtualNode().play(t, func(t *testing.T, c *simCluster) {
		crowd, quiet := c.hold(t, "crowd", *heldPods), c.hold(t, "quiet", 1)
		// Its event does not wait for the crowd's, and none of those is lost.
		c.waitEvent(t, quiet.Name, "web-", "SpillHeld")
		c.progress(t, "pods with an event", *heldPods, func() int {
			events, err := c.Client.CoreV1().Events(crowd.Name).
				List(t.Context(), metav1.ListOptions{FieldSelector: "reason=SpillHeld,involvedObject.kind=Pod"})
			must(t, err)
			return len(events.Items)
		})
		must(t, equal("dropped events", c.metric(t, "spillway_dropped_events_total"), 0))

		for _, namespace := range []*v1.Namespace{crowd, quiet} {
			c.mergePatch(t, namespace, `{"metadata":{"annotations":{%q:"pods=100000"}}}`, names.BurstLimit)
		}
		eventually(t, func() error {
			return equal("the neighbour has spilled", toleratesVirtual(&c.pods(t, quiet.Name, "")[0]), true)
		})
		atMost(t, "rescues by then", int(c.metric(t, "spillway_rescues_total")), *heldPods/2)
	})
}

// rest reports the leader's share of a core while nothing happens.
func (c *sandboxCluster) rest(b *testing.B) {
	leader, err := c.Leader(b.Context())
	must(b, err)
	read := func(name string) float64 {
		m, err := leader.Metrics(b.Context())
		must(b, err)
		return m.Sum(name)
	}
	// It has come to rest once it has sent its last events.
	for last := -1; ; time.Sleep(5 * time.Second) {
		events, err := c.Client.CoreV1().Events("").List(b.Context(), metav1.ListOptions{FieldSelector: "source=spillway"})
		if must(b, err); len(events.Items) == last {
			break
		}
		last = len(events.Items)
	}
	// In this time each held pod is looked at once.
	const period, cpu = 5 * time.Minute, "process_cpu_seconds_total"
	before := read(cpu)
	time.Sleep(period)
	b.ReportMetric(100*(read(cpu)-before)/period.Seconds(), "%-of-a-core")
}

// reviews reports the mean time of the webhooks' reviews of a pod, and the longest dry run of its creation.
func (c *sandboxCluster) reviews(b *testing.B, label string, pod *v1.Pod) {
	spent := func() (seconds float64) {
		for _, r := range c.Replicas() {
			m, err := r.Metrics(b.Context())
			must(b, err)
			for _, series := range m["spillway_admission_duration_seconds"].GetMetric() {
				seconds += series.GetHistogram().GetSampleSum()
			}
		}
		return seconds
	}
	const n = 1000
	before, longest := spent(), time.Duration(0)
	for range n {
		start := time.Now()
		must(b, c.objects.Create(b.Context(), pod.DeepCopy(), client.DryRunAll))
		longest = max(longest, time.Since(start))
	}
	b.ReportMetric((spent()-before)*1e6/n, label+"review-µs")
	b.ReportMetric(longest.Seconds()*1000, label+"longest-ms")
}

// BenchmarkSandbox measures real replicas beside -held pods. Run it with -benchtime=1x.
func BenchmarkSandbox(b *testing.B) {
	begin := func(b *testing.B, settings string) *sandboxCluster {
		probedAsInChart := func(o *sandbox.Options) { o.ProbePeriod = 2 * time.Second }
		c := start(b, sandbox.Production(withoutCap, withSettings(settings), probedAsInChart))
		virtual := sandbox.GenericVirtualNode("virtual")
		virtual.Status.Allocatable = sandbox.Resources("cpu=100000,memory=4Ti,pods=100000")
		_, err := c.AddVirtualNode(b.Context(), virtual)
		must(b, err)
		return c
	}
	b.Run("case=held", func(b *testing.B) {
		c := begin(b, "")
		c.hold(b, "crowd", *heldPods)
		c.rest(b)
	})
	b.Run("case=spilled", func(b *testing.B) {
		c := begin(b, "burst: {moveBack: true}")
		must(b, c.AddNodes(b.Context(), sandbox.Nodes("small", 1000, "cpu=1")...))
		must(b, c.AddNamespace(b.Context(), sandbox.BurstNamespace("shop")))
		for i := range *heldPods {
			set := sandbox.Deployment("shop", fmt.Sprint("web-", i), 1, "cpu=2")
			set.Spec.Template.Spec.Affinity = &v1.Affinity{
				NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{
					NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{
						{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpNotIn, Values: []string{fmt.Sprint("small-", i)}}}}}}},
			}
			c.create(b, &appsv1.ReplicaSet{ObjectMeta: set.ObjectMeta,
				Spec: appsv1.ReplicaSetSpec{Replicas: set.Spec.Replicas, Selector: set.Spec.Selector, Template: set.Spec.Template}})
		}
		c.progress(b, "marked pods", *heldPods, func() int {
			return len(slices.DeleteFunc(c.pods(b, "shop", ""), func(p v1.Pod) bool {
				return p.Annotations[v1.PodDeletionCost] == "" || p.Annotations[names.Stays] == "" ||
					p.Status.Phase != v1.PodRunning
			}))
		})
		c.rest(b)
		// Each change makes the leader plan again.
		stop, done := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(done)
			for i := 0; ; i++ {
				select {
				case <-stop:
					return
				case <-time.After(200 * time.Millisecond):
					patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{"turn":"%d"}}}`, i))
					if err := c.objects.Patch(b.Context(), sandbox.Node("small-1", ""), patch); err != nil {
						b.Error(err)
					}
				}
			}
		}()
		c.reviews(b, "", sandbox.Pod("shop", "probe", "cpu=2"))
		close(stop)
		<-done
	})
	b.Run("case=granted", func(b *testing.B) {
		c := begin(b, "")
		must(b, c.AddNamespace(b.Context(), sandbox.PlainNamespace("shop")))
		c.create(b, sandbox.PriorityClass("high", 1000), sandbox.Grant("shop", "high", "pods=100000"))
		probe := sandbox.Pod("shop", "probe", "cpu=1")
		probe.Spec.PriorityClassName = "high"
		eventually(b, func() error { return c.objects.Create(b.Context(), probe.DeepCopy(), client.DryRunAll) })
		c.reviews(b, "empty-", probe)
		c.create(b, deploymentWith("shop", "web", *heldPods, "cpu=1", func(spec *v1.PodSpec) {
			spec.PriorityClassName, spec.SchedulerName = "high", "nobody"
		}))
		c.progress(b, "granted pods", *heldPods, func() int { return len(c.pods(b, "shop", "")) })
		c.reviews(b, "full-", probe)
	})
}
