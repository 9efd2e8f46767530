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

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/testing/upstream"
)

func isReal(node *v1.Node) bool { return node.Labels[virtualLabel] == "" }

// history applies random events to an index, and to a plain model of the cluster.
type history struct {
	index *capacity.Index
	now   time.Time
	nodes map[string]*v1.Node
	pods  map[string]*v1.Pod
	uids  int
	// gone holds pods that were deleted or replaced, whose deletion may be delivered again.
	gone []*v1.Pod
	// probes are asked again after each event, so that they meet caches which the event should have changed.
	probes []*v1.Pod
	seen   map[capacity.Verdict]int
}

func (h *history) setNode(t *rapid.T, name string) {
	h.nodes[name] = drawNode(t, name)
	h.index.SetNode(h.nodes[name])
}

func (h *history) setPod(pod *v1.Pod) {
	h.pods[pod.Name] = pod
	h.index.SetPod(capacity.NewPod(pod))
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
	h.index.DeletePod(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}, pod.UID)
}

func (h *history) listPods(yield func(capacity.Pod) bool) {
	for _, name := range slices.Sorted(maps.Keys(h.pods)) {
		if !yield(capacity.NewPod(h.pods[name])) {
			return
		}
	}
}

func (h *history) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"set a node":   func(t *rapid.T) { h.setNode(t, drawNodeName(t)) },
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
				h.index.SetNode(node)
			}
			for _, pod := range h.gone {
				h.forget(pod)
			}
		},
		"miss deletions, then list": func(t *rapid.T) {
			delete(h.pods, h.anyPod(t).Name)
			delete(h.nodes, drawNodeName(t))
			h.index.RetainNodes(func(name string) bool { return h.nodes[name] != nil })
			h.index.ReplacePods(h.listPods)
		},
		"claim": func(t *rapid.T) { h.index.Claim(new(capacity.NewRequest(drawPod(t)))) },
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
	realNodes := slices.DeleteFunc(slices.Collect(maps.Values(h.nodes)), func(n *v1.Node) bool { return !isReal(n) })
	// A resource that no real node advertises may come from a DeviceClass, so it is not modelled.
	var ignored []string
	if !slices.ContainsFunc(realNodes, func(n *v1.Node) bool { return !n.Status.Allocatable.Name(gpu, "").IsZero() }) {
		ignored = []string{gpu}
	}
	filters, infos, err := upstream.Modelled(t.Context(), ignored, slices.Concat(objectsOf(h.nodes), objectsOf(h.pods)))
	if err != nil {
		t.Fatal(err)
	}
	for _, probe := range h.probes {
		request := capacity.NewRequest(probe)
		want := filters.Passing(t.Context(), probe.DeepCopy(), infos, len(infos))
		want = slices.DeleteFunc(want, func(name string) bool { return !isReal(h.nodes[name]) })
		got, _ := h.index.Candidates(&request, len(infos))
		if diff := cmp.Diff(want, got, cmpopts.SortSlices(func(a, b string) bool { return a < b }), cmpopts.EquateEmpty()); diff != "" {
			t.Fatalf("nodes that pass (-upstream +ours):\n%s", diff)
		}
		verdict, resources := capacity.Fits, request.Resources()
		if len(want) == 0 {
			verdict = capacity.NoFit
		} else if ignored != nil && resources.Get(gpu) > 0 {
			verdict = capacity.Unknown
		}
		if got := h.index.Check(&request); got != verdict {
			t.Fatalf("got %v, want %v", got, verdict)
		}
		h.seen[verdict]++
		if fitting, tried := h.index.Explain(&request).Fitting, h.index.Try(&request)[0]; (fitting == 0) != (tried.Verdict == capacity.NoFit) {
			t.Fatalf("Explain finds %d nodes, and Try says %v", fitting, tried.Verdict)
		}
	}
}

// compareWithRebuilt lets every claim lapse. Nothing of the history may then be left in the index.
func (h *history) compareWithRebuilt(t *rapid.T) {
	rebuilt := capacity.New(capacity.Options{Real: isReal, Now: func() time.Time { return h.now }})
	for _, node := range h.nodes {
		rebuilt.SetNode(node)
	}
	rebuilt.ReplacePods(h.listPods)
	h.now = h.now.Add(time.Minute)
	state := func(x *capacity.Index) (s struct {
		Stats        capacity.Stats
		Nodes        []capacity.Node
		Explanations []capacity.Explanation
	}) {
		s.Stats, s.Nodes = x.Stats(), x.Nodes()
		for _, probe := range h.probes {
			s.Explanations = append(s.Explanations, x.Explain(new(capacity.NewRequest(probe))))
		}
		return s
	}
	if diff := cmp.Diff(state(rebuilt), state(h.index), cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-rebuilt +incremental):\n%s", diff)
	}
}

func TestIndexAgreesWithTheSchedulersFilters(t *testing.T) {
	seen := map[capacity.Verdict]int{}
	rapid.Check(t, func(t *rapid.T) {
		h := &history{nodes: map[string]*v1.Node{}, pods: map[string]*v1.Pod{}, seen: seen}
		h.index = capacity.New(capacity.Options{Real: isReal, Now: func() time.Time { return h.now }})
		// Some clusters span several words of the bitsets.
		for i := range oneOf(t, 3, 6, 0, 62, 130) {
			h.setNode(t, fmt.Sprint("node-", i))
		}
		for range 4 {
			h.probes = append(h.probes, drawPod(t))
		}
		t.Repeat(h.actions())
		h.compareWithRebuilt(t)
	})
	t.Log("verdicts compared:", seen)
	for _, verdict := range []capacity.Verdict{capacity.Fits, capacity.NoFit, capacity.Unknown} {
		if seen[verdict] < 20 && !t.Failed() {
			t.Errorf("the generator gave only %d cases of %v", seen[verdict], verdict)
		}
	}
}

func TestRequestsAreTheSchedulers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			pod := drawPod(t)
			pod.Spec.NodeName = "node"
			drawStatus(t, pod)
			pod.Status.Phase = v1.PodRunning
			sum := upstream.NodeInfos([]*v1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "node"}}}, []*v1.Pod{pod.DeepCopy()})[0].GetRequested()
			want := capacity.Resources{MilliCPU: sum.GetMilliCPU(), Memory: sum.GetMemory(), EphemeralStorage: sum.GetEphemeralStorage(), Pods: 1}
			for name, amount := range sum.GetScalarResources() {
				want.Set(name, amount)
			}
			for call := range 2 { // the first must leave the pod as it was
				if diff := cmp.Diff(want, capacity.Requests(pod), cmpopts.EquateEmpty()); diff != "" {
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
		want := capacity.Requests(stored(t, pod))
		if diff := cmp.Diff(want, capacity.Requests(pod), cmpopts.EquateEmpty()); diff != "" {
			t.Fatalf("(-stored +new):\n%s", diff)
		}
		if pod.CreationTimestamp = metav1.Unix(1, 0); !cmp.Equal(want, capacity.Requests(pod), cmpopts.EquateEmpty()) {
			differ++
		}
	})
	if differ < 10 && !t.Failed() {
		t.Errorf("the defaults mattered in only %d cases", differ)
	}
}
