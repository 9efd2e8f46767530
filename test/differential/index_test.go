package differential

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/testing/upstream"
)

// The ranks of the two tiers.
const realTier, virtualTier = 0, 1

var ranks = []int{realTier, virtualTier}

func rankOf(node *v1.Node) int {
	if node.Labels[virtualLabel] == "" {
		return realTier
	}
	return virtualTier
}

// outcome is a tier's verdict.
type outcome struct {
	rank    int
	verdict fit.Verdict
}

func checkEveryOutcomeWasSeen(t *testing.T, seen map[outcome]int, least int) {
	t.Helper()
	t.Log("verdicts compared:", seen)
	for _, rank := range ranks {
		for _, verdict := range []fit.Verdict{fit.Fits, fit.NoFit, fit.Unknown} {
			if n := seen[outcome{rank, verdict}]; n < least && !t.Failed() {
				t.Errorf("the generator gave only %d cases of %v in tier %d", n, verdict, rank)
			}
		}
	}
}

func newIndex() *room.Index { return room.New(func() time.Duration { return 30 * time.Second }) }

func keyOf(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

// history applies random events to an index, and to a plain model of the cluster.
type history struct {
	index *room.Index
	now   time.Time
	nodes map[string]*v1.Node
	pods  map[string]*v1.Pod
	uids  int
	// gone holds pods that were deleted or replaced, whose deletion may be delivered again.
	gone []*v1.Pod
	// probes are asked again after each event, so that they meet caches which the event should have changed.
	probes []*v1.Pod
	seen   map[outcome]int
}

func newHistory(seen map[outcome]int) history {
	return history{index: newIndex(), nodes: map[string]*v1.Node{}, pods: map[string]*v1.Pod{}, seen: seen}
}

func (h *history) setNode(node *v1.Node) {
	h.nodes[node.Name] = node
	h.index.SetNode(node, rankOf(node), h.now)
}

func (h *history) admit(pod *v1.Pod) {
	request := room.NewRequest(pod)
	answer := h.index.Ask(&request, h.now)
	h.index.HoldAdmitted(&request, "token", answer.Offer, h.now)
}

// endHolds lets every hold of the indexes lapse.
func (h *history) endHolds(indexes ...*room.Index) {
	h.now = h.now.Add(time.Minute)
	for _, x := range indexes {
		x.Expire(h.now)
	}
}

// inTier returns those of the nodes that have a rank, sorted.
func (h *history) inTier(rank int, names []string) []string {
	inAnother := func(name string) bool { return rankOf(h.nodes[name]) != rank }
	return slices.Sorted(slices.Values(slices.DeleteFunc(slices.Clone(names), inAnother)))
}

func (h *history) setPod(pod *v1.Pod) {
	h.pods[pod.Name] = pod
	h.index.SetPod(new(room.NewPod(pod, nil)), h.now)
}

func (h *history) anyPod(t *rapid.T) *v1.Pod {
	if len(h.pods) == 0 {
		h.createPod(t)
	}
	return h.pods[oneOf(t, slices.Sorted(maps.Keys(h.pods))...)]
}

// createPod may reuse a name under a new UID with no deletion between, and may name a node that has not arrived.
func (h *history) createPod(t *rapid.T) {
	pod := drawPod(t)
	h.uids++
	pod.Name, pod.UID = fmt.Sprint("pod-", rapid.IntRange(0, 11).Draw(t, "pod")), types.UID(fmt.Sprint(h.uids))
	if old := h.pods[pod.Name]; old != nil {
		h.gone = append(h.gone, old)
	}
	if rarely(t, 5) {
		pod.Spec.Priority = new(int32(-1))
	}
	if !rarely(t, 4) {
		pod.Spec.NodeName = drawNodeName(t)
		drawStatus(t, pod)
	}
	h.setPod(pod)
}

func (h *history) updatePod(t *rapid.T) {
	pod := h.anyPod(t).DeepCopy()
	if pod.Spec.NodeName == "" && rarely(t, 2) {
		pod.Status.NominatedNodeName = oneOf(t, "", drawNodeName(t))
		h.setPod(pod)
		return
	}
	if pod.Spec.NodeName == "" {
		pod.Spec.NodeName = drawNodeName(t)
	}
	if rarely(t, 3) {
		pod.Spec.Containers[0].Resources.Requests = drawRequests(t)
	}
	if rarely(t, 5) {
		pod.DeletionTimestamp = &metav1.Time{}
	}
	drawStatus(t, pod)
	h.setPod(pod)
}

func (h *history) forget(pod *v1.Pod) {
	h.index.DeletePod(keyOf(pod), pod.UID, h.now)
}

func (h *history) listPods(yield func(*room.Pod) bool) {
	for _, name := range slices.Sorted(maps.Keys(h.pods)) {
		if !yield(new(room.NewPod(h.pods[name], nil))) {
			return
		}
	}
}

func (h *history) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"set a node":   func(t *rapid.T) { h.setNode(drawNode(t, drawNodeName(t))) },
		"create a pod": h.createPod,
		"update a pod": h.updatePod,
		"delete a node": func(t *rapid.T) {
			name := drawNodeName(t)
			delete(h.nodes, name)
			h.index.DeleteNode(name)
		},
		"delete a pod": func(t *rapid.T) {
			pod := h.anyPod(t)
			delete(h.pods, pod.Name)
			h.gone = append(h.gone, pod)
			h.forget(pod)
		},
		"repeat events": func(t *rapid.T) {
			h.setPod(h.anyPod(t))
			if node := h.nodes[drawNodeName(t)]; node != nil {
				h.setNode(node)
			}
			for _, pod := range h.gone {
				h.forget(pod)
			}
		},
		"miss deletions, then list": func(t *rapid.T) {
			delete(h.pods, h.anyPod(t).Name)
			h.index.ReplacePods(h.listPods, h.now)
		},
		"admit a pod": func(t *rapid.T) { h.admit(drawPod(t)) },
		"change a probe": func(t *rapid.T) {
			h.probes[rapid.IntRange(0, len(h.probes)-1).Draw(t, "probe")] = drawPod(t)
		},
		"": h.compare,
	}
}

func objectsOf[T runtime.Object](byName map[string]T) (objects []runtime.Object) {
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		objects = append(objects, byName[name])
	}
	return objects
}

func (h *history) compare(t *rapid.T) {
	for _, rank := range ranks {
		h.compareTier(t, rank)
	}
}

func (h *history) compareTier(t *rapid.T, rank int) {
	tier := h.index.Fit.Tier(rank)
	// A resource that no node of the tier advertises may come from a DeviceClass, so it is not modelled.
	ignored := []string{gpu}
	for _, node := range h.nodes {
		if rankOf(node) == rank && !node.Status.Allocatable.Name(gpu, "").IsZero() {
			ignored = nil
		}
	}
	objects := slices.Concat(objectsOf(h.nodes), objectsOf(h.pods))
	filters, infos, err := upstream.Modelled(t.Context(), ignored, objects)
	if err != nil {
		t.Fatal(err)
	}
	for _, probe := range h.probes {
		request := fit.NewRequest(probe)
		want := h.inTier(rank, filters.Passing(t.Context(), probe.DeepCopy(), infos, len(infos)))
		got, _ := tier.Candidates(&request, len(infos))
		slices.Sort(got)
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
			t.Fatalf("nodes of tier %d that pass (-upstream +ours):\n%s", rank, diff)
		}
		verdict, resources := fit.Fits, request.Resources()
		if len(want) == 0 {
			verdict = fit.NoFit
		} else if ignored != nil && resources.Get(gpu) > 0 {
			verdict = fit.Unknown
		}
		if got := tier.Check(&request); got != verdict {
			t.Fatalf("got %v, want %v", got, verdict)
		}
		h.seen[outcome{rank, verdict}]++
		checkedExplanation(t, tier, &request)
	}
}

// checkedExplanation fails unless the explanation agrees with Choose.
func checkedExplanation(t *rapid.T, tier *fit.Tier, r *fit.Request) fit.Explanation {
	e := tier.Explain(r)
	_, chosen := tier.Choose(r, nil)
	if (e.Fitting == 0) != (chosen == fit.NoFit) {
		t.Fatalf("Explain finds %d nodes, and Choose says %v", e.Fitting, chosen)
	}
	return e
}

// summary is what an index shows of one tier, and its counts.
type summary struct {
	Pods, Holds, Size int
	Allocatable, Free fit.Resources
	Nodes             []fit.Node
	Explanations      []fit.Explanation
}

func (h *history) summarize(x *room.Index, rank int) (s summary) {
	tier := x.Fit.Tier(rank)
	s.Pods, s.Holds = x.Counts()
	s.Size, s.Allocatable, s.Free = tier.Totals()
	s.Nodes = tier.Nodes()
	for _, probe := range h.probes {
		s.Explanations = append(s.Explanations, tier.Explain(new(fit.NewRequest(probe))))
	}
	return s
}

// compareWithRebuilt gives the nodes and pods to an index that has none, and lets every hold lapse. Nothing of the
// history may then be left.
func (h *history) compareWithRebuilt(t *rapid.T, rebuilt *room.Index, opts ...cmp.Option) {
	for _, node := range h.nodes {
		rebuilt.SetNode(node, rankOf(node), h.now)
	}
	rebuilt.ReplacePods(h.listPods, h.now)
	h.endHolds(rebuilt, h.index)
	for _, rank := range ranks {
		want, got := h.summarize(rebuilt, rank), h.summarize(h.index, rank)
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmp.Options(opts)); diff != "" {
			t.Fatalf("tier %d (-rebuilt +incremental):\n%s", rank, diff)
		}
	}
}

func TestIndexAgreesWithTheSchedulersFilters(t *testing.T) {
	seen := map[outcome]int{}
	rapid.Check(t, func(t *rapid.T) {
		h := newHistory(seen)
		// Some clusters span several words of the bitsets.
		for i := range oneOf(t, 3, 6, 0, 62, 130) {
			h.setNode(drawNode(t, fmt.Sprint("node-", i)))
		}
		for range 4 {
			h.probes = append(h.probes, drawPod(t))
		}
		t.Repeat(h.actions())
		h.compareWithRebuilt(t, newIndex())
	})
	checkEveryOutcomeWasSeen(t, seen, 20)
}

func TestRequestsAreTheSchedulers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			pod := drawPod(t)
			pod.Spec.NodeName = "node"
			drawStatus(t, pod)
			pod.Status.Phase = v1.PodRunning
			nodes := []*v1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "node"}}}
			sum := upstream.NodeInfos(nodes, []*v1.Pod{pod.DeepCopy()})[0].GetRequested()
			want := fit.Resources{MilliCPU: sum.GetMilliCPU(), Memory: sum.GetMemory(), Pods: 1}
			want.EphemeralStorage = sum.GetEphemeralStorage()
			for name, amount := range sum.GetScalarResources() {
				want.Set(name, amount)
			}
			for call := range 2 { // the first must leave the pod as it was
				if diff := cmp.Diff(want, fit.Requests(pod), cmpopts.EquateEmpty()); diff != "" {
					t.Fatalf("call %d (-upstream +ours):\n%s", call, diff)
				}
			}
		}
	})
}

func TestANewPodsRequestsAreThoseThatWillBeStored(t *testing.T) {
	differ := 0
	rapid.Check(t, func(t *rapid.T) {
		pod := drawPod(t)
		pod.Spec.Resources = &v1.ResourceRequirements{Limits: drawRequests(t), Requests: oneOf(t, nil, drawRequests(t))}
		for _, list := range [][]v1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
			for i := range list { // the API server insists that huge pages have equal requests and limits
				delete(list[i].Resources.Limits, hugePages)
				delete(list[i].Resources.Requests, hugePages)
			}
		}
		want := fit.Requests(stored(t, pod))
		if diff := cmp.Diff(want, fit.Requests(pod), cmpopts.EquateEmpty()); diff != "" {
			t.Fatalf("(-stored +new):\n%s", diff)
		}
		pod.CreationTimestamp = metav1.Unix(1, 0)
		if !cmp.Equal(want, fit.Requests(pod), cmpopts.EquateEmpty()) {
			differ++
		}
	})
	if differ < 10 && !t.Failed() {
		t.Errorf("the defaults mattered in only %d cases", differ)
	}
}
