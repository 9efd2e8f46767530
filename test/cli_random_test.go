package test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/cli/explain"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

var randomScenes = flag.Int("random-scenes", 40, "how many seeds TestSimExplainPredictsRandomScenes tries")

// randomScene is drawn so that chance in the scheduler cannot change a split. Pods differ in size only if there is
// one real node. Each workload has a priority of its own, and one that preempts has a single pod, which never spills.
type randomScene struct {
	settings   string
	nodes      []*v1.Node
	namespaces []*v1.Namespace
	workloads  []*appsv1.Deployment
	// Last, the second namespace gets newCap, which may let its backlog spill, and then one more workload.
	newCap string
	last   *appsv1.Deployment
	// rolled, if set, comes before all of those. It is then replaced by next.
	rolled, next *appsv1.Deployment
}

const randomWorkloads = 5

func newRandomScene(seed int) (s randomScene) {
	r := rand.New(rand.NewPCG(uint64(seed), 0))
	oneOf := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	limit := func() string { return oneOf("", fmt.Sprint("pods=", r.IntN(6)), fmt.Sprint("cpu=", 1+r.IntN(8))) }
	var targets []string
	pools := r.Perm(2)[r.IntN(4)/3:]
	for _, i := range pools {
		targets = append(targets, fmt.Sprintf("{name: t%d, nodeSelector: pool=%[1]d, limit: %q, %s}",
			i, limit(), oneOf("", "", "maxCPU: 1", "allow: [hostPID]", "labels: [tier=burst]")))
	}
	// Every other scene has a rollout, gangs and several schedulers. It has no pod that preempts, since another
	// scheduler would race for the room that such a pod clears.
	mixed, routeTo := seed%2 == 1, ""
	if mixed {
		routeTo = oneOf("", sandbox.SchedulerName)
	}
	s.settings = fmt.Sprintf("burst: {moveBack: false, schedulerName: %q, defaultLimit: %q, targets: [%s]}",
		routeTo, oneOf("", limit()), strings.Join(targets, ", "))

	sizes := []string{"1"}
	s.nodes = sandbox.Nodes(fmt.Sprint("real-", seed), 1+2*r.IntN(2), fmt.Sprint("cpu=", 2+r.IntN(3)))
	if len(s.nodes) == 1 {
		sizes = []string{"500m", "1", "1500m", "2"}
	}
	s.namespaces = []*v1.Namespace{sandbox.PlainNamespace(fmt.Sprint("plain-", seed))}
	for _, name := range []string{"a", "b"} {
		namespace := sandbox.BurstNamespace(fmt.Sprint(name, "-", seed))
		if text := limit(); text != "" {
			namespace.Annotations[names.BurstLimit] = text
		}
		s.namespaces = append(s.namespaces, namespace)
	}
	for i, priority := range r.Perm(randomWorkloads) {
		d := sandbox.Deployment(s.namespaces[(1+r.IntN(5))/2].Name, fmt.Sprint("w", i), 1+r.IntN(7), "cpu="+oneOf(sizes...))
		pod := &d.Spec.Template
		pod.Spec.PriorityClassName = fmt.Sprint("waits-", priority)
		switch r.IntN(8) {
		case 0:
			pod.Spec.HostPID = true
		case 1:
			pod.Annotations[names.BurstLimit] = fmt.Sprint("pods=", r.IntN(4))
		case 2:
			pod.Labels[names.Burst] = names.Disabled
		case 3, 4:
			if len(sizes) == 1 && !mixed {
				d.Namespace = s.namespaces[0].Name
				d.Spec.Replicas = new(int32(1))
				pod.Spec.PriorityClassName = oneOf("granted", "granted", "ungranted")
			}
		}
		if mixed {
			mixIn(r, d)
		}
		s.workloads = append(s.workloads, d)
	}
	if mixed {
		s.drawRollout(r, rolloutKinds[seed/2%len(rolloutKinds)], fmt.Sprint("virtual-", pools[0]), routeTo != "")
	}
	s.newCap, s.last = fmt.Sprint("cpu=", 4+r.IntN(8)), sandbox.Deployment(s.namespaces[1].Name, "last", 13, "cpu=1")
	return s
}

// mixIn draws a workload's scheduler, and whether it is a gang.
func mixIn(r *rand.Rand, d *appsv1.Deployment) {
	pod := &d.Spec.Template
	pod.Spec.SchedulerName = []string{"", sandbox.SchedulerName, otherScheduler}[r.IntN(3)]
	if r.IntN(3) > 0 {
		return
	}
	asGang(d)
	if pod.Labels[names.Burst] == "" && r.IntN(2) == 0 {
		pod.Labels[names.Burst] = names.Enabled
	}
}

// rolloutKind is a strategy whose end does not depend on which of two pods is first.
type rolloutKind struct {
	strategy func(replicas int32) appsv1.DeploymentStrategy
	// tolerates is set if the template tolerates a virtual node. Such pods never wait, so they are all created at once.
	tolerates bool
}

var rolloutKinds = []rolloutKind{
	{strategy: recreating},
	{strategy: func(int32) appsv1.DeploymentStrategy { return rollingBy(0, 1) }},
	{strategy: func(int32) appsv1.DeploymentStrategy { return rollingBy(1, 1) }},
	{strategy: func(n int32) appsv1.DeploymentStrategy { return rollingBy(n, 0) }},
	{strategy: recreating, tolerates: true},
	{strategy: func(n int32) appsv1.DeploymentStrategy { return rollingBy(n, 0) }, tolerates: true},
	{strategy: func(n int32) appsv1.DeploymentStrategy { return rollingBy(n, (n+1)/2) }, tolerates: true},
}

func recreating(int32) appsv1.DeploymentStrategy {
	return appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
}

// drawRollout adds a Deployment of about the real nodes' size. It rolls out while it is alone, since other pending pods
// would race for the room that it frees.
func (s *randomScene) drawRollout(r *rand.Rand, kind rolloutKind, virtualNode string, routed bool) {
	room := len(s.nodes) * int(s.nodes[0].Status.Allocatable.Cpu().Value())
	d := sandbox.Deployment(s.namespaces[2].Name, "rolled", room/2+r.IntN(room/2+3), "cpu=1")
	d.Spec.Strategy = kind.strategy(*d.Spec.Replicas)
	pod := &d.Spec.Template
	pod.Annotations[sim.StartsIn], pod.Annotations[sim.StopsIn] = "2s", "3s"
	if kind.tolerates {
		toleration := sandbox.VirtualToleration
		toleration.Value = virtualNode
		pod.Spec.Tolerations = []v1.Toleration{toleration}
		withoutDefaultSpread(&pod.Spec)
		// The plugin would hold its pods to a cap, and then they would race for the places that old pods give up.
		if routed && d.Spec.Strategy.RollingUpdate != nil {
			pod.Spec.SchedulerName = otherScheduler
		}
	} else {
		mixIn(r, d)
	}
	s.rolled, s.next = d, d.DeepCopy()
	s.next.Spec.Template.Spec.Containers[0].Image = "next"
}

// prepareRandomScene adds the virtual nodes and the classes that any scene may name.
func prepareRandomScene(t *testing.T, c *simCluster) {
	for i := range 2 {
		node := sandbox.GenericVirtualNode(fmt.Sprint("virtual-", i))
		node.Labels["pool"], node.Spec.Taints[0].Value = fmt.Sprint(i), node.Name
		c.addVirtualNode(t, node)
	}
	c.create(t, sandbox.PriorityClass("granted", 1000), sandbox.PriorityClass("ungranted", 1000))
	for i := range randomWorkloads {
		class := sandbox.PriorityClass(fmt.Sprint("waits-", i), int32(i))
		class.PreemptionPolicy = new(v1.PreemptNever)
		c.create(t, class)
	}
}

func TestSimExplainPredictsRandomScenes(t *testing.T) {
	ran, seen := 0, ""
	for seed := range *randomScenes {
		scene := newRandomScene(seed)
		// Each scene draws its own caps. Only a rollout's end depends on how long pods take, and its pods say so.
		s := simulation{Options: sim.Options{Replicas: 2, Seed: uint64(seed)}}.with(scene.settings).after(prepareRandomScene)
		if scene.rolled != nil {
			s = s.withOtherSchedulers()
		}
		s.run(t, fmt.Sprint("seed=", seed), func(t *testing.T, c *simCluster) {
			ran++
			for _, r := range c.predictAndApply(t, scene) {
				seen += strings.Join(r.Reasons, "\n") + "\n"
			}
		})
	}
	for _, outcome := range []string{
		"to the target t0", "to the target t1", "of the namespace", "of the target", "cannot run", "it preempts",
		"has no grant", "a rescue first spills", "member of a gang", "the end of a rollout",
	} {
		if ran == *randomScenes && !strings.Contains(seen, outcome) {
			t.Errorf("no scene came to %q", outcome)
		}
	}
}

// predictAndApply predicts the splits after each workload before the first is created, and then applies them.
func (c *cluster) predictAndApply(t *testing.T, s randomScene) []explain.Result {
	t.Log(s.settings)
	c.addNodes(t, s.nodes...)
	for _, namespace := range s.namespaces {
		c.addNamespace(t, namespace)
	}
	c.create(t, sandbox.Grant(s.namespaces[0].Name, "granted", ""))
	var results []explain.Result
	if s.rolled != nil {
		results = append(results, c.predictRollout(t, s))
	}
	heldBefore := int(c.metric(t, "spillway_held_pods"))
	var input []client.Object
	predictions := make([][]explain.Result, len(s.workloads))
	for i, d := range s.workloads {
		input = append(input, d)
		predictions[i] = c.predict(t, input...)
	}
	for i, d := range s.workloads {
		c.waitIndexed(t)
		c.create(t, d)
		if predictions[i][i].Refused > 0 {
			c.waitEvent(t, d.Namespace, d.Name, "FailedCreate")
		}
		eventually(t, func() (err error) {
			held := heldBefore
			for j, r := range predictions[i] {
				if wrong := errors.Join(
					c.hasSplit(t, r.Namespace, r.Name, sandbox.Split{Real: r.Real, Virtual: r.Virtual, Pending: r.Pending})(),
					c.pendingWereTried(t, r.Namespace)); wrong != nil {
					err = errors.Join(err, fmt.Errorf("after %s: %w, because %q", d.Name, wrong, r.Reasons))
				}
				optedOut := s.workloads[j].Spec.Template.Labels[names.Burst] == names.Disabled
				if r.Namespace != s.namespaces[0].Name && !optedOut {
					held += r.Pending
				}
			}
			// A pending pod has met its fate only once the leader has turned it down.
			return errors.Join(err, equal("held pods", int(c.metric(t, "spillway_held_pods")), held))
		})
	}
	results = append(results, predictions[len(predictions)-1]...)
	return append(results, c.predictBehindBacklog(t, s))
}

// predictRollout creates a Deployment and rolls it out. A stalled rollout gives no sign, so each step gets ample time.
func (c *cluster) predictRollout(t *testing.T, s randomScene) (r explain.Result) {
	apply := func(d *appsv1.Deployment, write func() error, takes time.Duration) {
		c.waitIndexed(t)
		r = c.predict(t, d)[0]
		must(t, write())
		time.Sleep(takes)
		if err := c.hasSplit(t, r.Namespace, r.Name, splitOf(r))(); err != nil {
			t.Errorf("with %v: %v, because %q", &d.Spec.Strategy, err, r.Reasons)
		}
	}
	apply(s.rolled, func() error { return c.objects.Create(t.Context(), s.rolled) }, everyWait)
	apply(s.next, func() error { return c.objects.Update(t.Context(), s.next) }, 3*everyWait)
	return r
}

func (c *cluster) predictBehindBacklog(t *testing.T, s randomScene) explain.Result {
	namespace := sandbox.BurstNamespace(s.last.Namespace)
	namespace.Annotations[names.BurstLimit] = s.newCap
	r, held := c.predict(t, namespace, s.last)[0], int(c.metric(t, "spillway_held_pods"))
	for _, text := range groups(`a rescue first spills (\d+)`, strings.Join(r.Reasons, "\n")) {
		rescued, err := strconv.Atoi(text)
		must(t, err)
		held -= rescued
	}
	c.mergePatch(t, namespace, `{"metadata": {"annotations": {%q: %q}}}`, names.BurstLimit, s.newCap)
	eventually(t, func() error { return equal("held under the new cap", int(c.metric(t, "spillway_held_pods")), held) })
	c.create(t, s.last)
	eventually(t, func() error {
		return errors.Join(
			c.hasSplit(t, r.Namespace, r.Name, sandbox.Split{Real: r.Real, Virtual: r.Virtual, Pending: r.Pending})(),
			equal(fmt.Sprintf("held after %q", r.Reasons), int(c.metric(t, "spillway_held_pods")), held+r.Pending))
	})
	return r
}

func (c *cluster) predict(t *testing.T, input ...client.Object) (results []explain.Result) {
	t.Helper()
	out := c.command(t, "explain", "-f", c.manifestFile(t, input...), "-o", "json")
	must(t, errors.Join(equal("explain's errors", out.stderr, ""), json.Unmarshal([]byte(out.stdout), &results)))
	return results
}
