package differential

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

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

// topology is a history of the objects that spreads, affinities and volumes depend on.
type topology struct {
	history
	namespaces map[string]*v1.Namespace
	// storage is by type and name.
	storage  map[string]runtime.Object
	drawNode func(t *rapid.T, name string) *v1.Node
	drawPod  func(*rapid.T) *v1.Pod
	// met counts the constraints that ruled out a node.
	met map[string]int
}

// indexOfObjects returns an index of all but the nodes and pods.
func (h *topology) indexOfObjects() *room.Index {
	index := newIndex()
	x := index.Fit
	x.ReplaceNamespaces(slices.Collect(maps.Values(h.namespaces)))
	x.ReplaceStorage(fit.PersistentVolumes, nil)
	x.ReplaceStorage(fit.CSINodes, nil)
	for _, object := range h.storage {
		x.SetStorage(object)
	}
	return index
}

func (h *topology) putNode(t *rapid.T, name string) {
	h.setNode(h.drawNode(t, name))
}

func (h *topology) putNamespace(t *rapid.T, name string) {
	h.namespaces[name] = &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: drawPodLabels(t)}}
	h.index.Fit.SetNamespace(h.namespaces[name])
}

func (h *topology) addPod(t *rapid.T) {
	pod := stored(t, h.drawPod(t))
	h.uids++
	pod.Name, pod.UID = fmt.Sprint("pod-", h.uids), types.UID(fmt.Sprint(h.uids))
	pod.Spec.Priority = new(oneOf[int32](t, 0, 0, 0, -1))
	if !rarely(t, 5) {
		pod.Spec.NodeName = drawNodeName(t)
	}
	h.setPod(pod)
	for _, claim := range ephemeralClaims(pod) {
		h.putStorage(claim)
	}
}

func (h *topology) somePod(t *rapid.T) *v1.Pod {
	if len(h.pods) == 0 {
		h.addPod(t)
	}
	return h.anyPod(t)
}

func (h *topology) actions() map[string]func(*rapid.T) {
	changePod := func(change func(*rapid.T, *v1.Pod)) func(*rapid.T) {
		return func(t *rapid.T) {
			pod := h.somePod(t).DeepCopy()
			change(t, pod)
			h.setPod(pod)
		}
	}
	return map[string]func(*rapid.T){
		"set a node":          func(t *rapid.T) { h.putNode(t, drawNodeName(t)) },
		"relabel a namespace": func(t *rapid.T) { h.putNamespace(t, oneOf(t, namespaceNames...)) },
		"create a pod":        h.addPod,
		"create two pods":     func(t *rapid.T) { h.addPod(t); h.addPod(t) },
		"relabel a pod":       changePod(func(t *rapid.T, pod *v1.Pod) { pod.Labels = drawPodLabels(t) }),
		"advance a pod": changePod(func(t *rapid.T, pod *v1.Pod) {
			switch {
			case pod.Spec.NodeName == "":
				pod.Spec.NodeName = drawNodeName(t)
			case pod.DeletionTimestamp == nil:
				pod.DeletionTimestamp = &metav1.Time{}
			default:
				pod.Status.Phase = v1.PodSucceeded
			}
		}),
		"delete something": func(t *rapid.T) {
			node := drawNodeName(t)
			switch oneOf(t, "pod", "pod", "node", "namespace") {
			case "pod":
				pod := h.somePod(t)
				delete(h.pods, pod.Name)
				h.forget(pod)
			case "node":
				delete(h.nodes, node)
				h.index.DeleteNode(node)
			case "namespace":
				delete(h.namespaces, "c")
				h.index.Fit.DeleteNamespace(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "c"}})
			}
		},
		"admit a pod": func(t *rapid.T) { h.admit(h.drawPod(t)) },
		"change a probe": func(t *rapid.T) {
			h.probes[rapid.IntRange(0, len(h.probes)-1).Draw(t, "probe")] = h.drawPod(t)
		},
		"look closer": h.compareWhatIfs,
		"":            h.compare,
	}
}

// scheduler returns the nodes of any tier that the scheduler's filters pass for a pod, among these pods.
func (h *topology) scheduler(t *rapid.T, pods map[string]*v1.Pod) func(*v1.Pod) []string {
	objects := slices.Concat(objectsOf(h.nodes), objectsOf(pods), objectsOf(h.namespaces), objectsOf(h.storage))
	filters, infos, err := upstream.Modelled(t.Context(), nil, objects)
	if err != nil {
		t.Fatal(err)
	}
	return func(pod *v1.Pod) []string {
		pod = stored(t, pod)
		if pod.UID == "" {
			pod.UID = "probe"
		}
		claims := ephemeralClaims(pod)
		if claims == nil {
			return filters.Passing(t.Context(), pod, infos, len(infos))
		}
		more := slices.Clone(objects)
		for _, claim := range claims {
			more = append(more, claim)
		}
		filters, infos, err := upstream.Modelled(t.Context(), nil, more)
		if err != nil {
			t.Fatal(err)
		}
		return filters.Passing(t.Context(), pod, infos, len(infos))
	}
}

// exact reports whether the engine has all that it needs to name the very nodes that pass, and so must not say Unknown.
func (h *topology) exact(pod *v1.Pod) bool {
	return h.namespaces[pod.Namespace] != nil && !slices.ContainsFunc(pod.Spec.Volumes, h.isUncertain)
}

func (h *topology) compare(t *rapid.T) {
	passing := h.scheduler(t, h.pods)
	for _, probe := range h.probes {
		inAnyTier := passing(probe)
		for _, rank := range ranks {
			h.compareProbe(t, probe, rank, h.inTier(rank, inAnyTier))
		}
	}
}

// compareProbe checks a tier's answers, given those of its nodes that the scheduler passes.
func (h *topology) compareProbe(t *rapid.T, probe *v1.Pod, rank int, want []string) {
	request, tier := fit.NewRequest(probe), h.index.Fit.Tier(rank)
	got, _ := tier.Candidates(&request, math.MaxInt)
	slices.Sort(got)
	verdict := tier.Check(&request)
	exact := h.exact(probe)
	switch {
	case (exact || verdict == fit.Fits) && !slices.Equal(got, want),
		slices.ContainsFunc(want, func(name string) bool { return !slices.Contains(got, name) }):
		t.Fatalf("%v: the engine passes %v, and the scheduler %v", verdict, got, want)
	case exact && verdict == fit.Unknown, (verdict == fit.NoFit) != (len(got) == 0):
		t.Fatalf("got %v for the nodes %v", verdict, got)
	}
	h.seen[outcome{rank, verdict}]++
	e := checkedExplanation(t, tier, &request)
	for _, b := range e.Blocked {
		for kind := range h.met {
			if rank == realTier && strings.Contains(b.String(), kind) {
				h.met[kind]++
			}
		}
	}
}

// compareWhatIfs lets the holds lapse. Then it checks the answers for single nodes, and those of a plan.
func (h *topology) compareWhatIfs(t *rapid.T) {
	h.endHolds(h.index)
	// This pod is kept off a node by nothing but what Blocks reports.
	free := h.drawPod(t)
	free.Spec.NodeSelector, free.Spec.Tolerations = nil, []v1.Toleration{{Operator: v1.TolerationOpExists}}
	if h.exact(free) {
		want, request := h.scheduler(t, h.pods)(free), room.NewRequest(free)
		for name, node := range h.nodes {
			var block fit.Block
			var blocked bool
			h.index.Examine(&request, &request.Fit, rankOf(node), func(trial *fit.Trial) {
				block, blocked = trial.Blocks(trial.Host(name))
			})
			if node.Status.Allocatable.Pods().Value() > 100 && blocked == slices.Contains(want, name) {
				t.Fatalf("%s: blocked is %t (%s), and the scheduler passes %v", name, blocked, block, want)
			}
		}
	}
	gone := []*v1.Pod{h.somePod(t), h.somePod(t), h.somePod(t)}
	plan, pods, next := h.index.First.Plan(), maps.Clone(h.pods), h.drawPod(t)
	for i, old := range gone {
		if oneOf(t, false, true) { // a sibling is asked about by the counts that the plan has kept
			next = h.drawPod(t)
		}
		next.Spec.PreemptionPolicy = new(v1.PreemptNever)
		plan.Together(func() bool { // it must leave no trace
			plan.TryMove(new(fit.NewRequest(next)), fit.Move{Pod: h.index.Bound(keyOf(h.somePod(t)))})
			return false
		})
		after := maps.Clone(pods)
		delete(after, old.Name)
		node, verdict := plan.TryMove(new(fit.NewRequest(next)), fit.Move{Pod: h.index.Bound(keyOf(old))})
		if verdict == fit.Unknown {
			return
		}
		want := h.inTier(realTier, h.scheduler(t, after)(next))
		if node == "" && len(want) > 0 || node != "" && !slices.Contains(want, node) {
			t.Fatalf("step %d of the plan gives %q, and the scheduler passes %v", i, node, want)
		}
		if node != "" {
			placed := stored(t, next)
			name := fmt.Sprint("planned-", i)
			placed.Name, placed.UID, placed.Spec.NodeName = name, types.UID(name), node
			pods, after[placed.Name] = after, placed
			if slices.ContainsFunc(placed.Spec.Volumes, h.isOnePods) {
				return
			}
		}
	}
}

// play runs random histories. more returns the actions that one has besides those of every topology.
func play(t *testing.T, kinds []string, begin func(*rapid.T, *topology) (more map[string]func(*rapid.T))) {
	seen, met := map[outcome]int{}, map[string]int{}
	for _, kind := range kinds {
		met[kind] = 0
	}
	rapid.Check(t, func(t *rapid.T) {
		h := &topology{
			history: newHistory(seen), met: met,
			namespaces: map[string]*v1.Namespace{}, storage: map[string]runtime.Object{},
		}
		h.index = h.indexOfObjects()
		actions := h.actions()
		maps.Copy(actions, begin(t, h))
		for _, name := range namespaceNames {
			h.putNamespace(t, name)
			h.addPod(t)
			h.addPod(t)
			h.probes = append(h.probes, h.drawPod(t), h.drawPod(t))
		}
		t.Repeat(actions)
		// The figures are those of the first node that is ruled out, and the order of the nodes differs.
		h.compareWithRebuilt(t, h.indexOfObjects(), cmpopts.IgnoreFields(fit.Block{}, "Figures"))
	})
	checkEveryOutcomeWasSeen(t, seen, 100)
	t.Log("constraints met:", met)
	if least := slices.Min(slices.Collect(maps.Values(met))); least < 100 && !t.Failed() {
		t.Errorf("the generator gave too few cases of some kind")
	}
}

func TestSpreadsAndAffinitiesAgreeWithTheSchedulersFilters(t *testing.T) {
	kinds := []string{"its spread", "its pod affinity", "its pod anti-affinity", "other pods'", "node feature"}
	play(t, kinds, func(t *rapid.T, h *topology) map[string]func(*rapid.T) {
		h.drawNode, h.drawPod = drawTopologyNode, drawTopologyPod
		for i := range oneOf(t, 6, 4, 6, 2, 66) {
			h.putNode(t, fmt.Sprint("node-", i))
		}
		return map[string]func(*rapid.T){
			"add many nodes": func(t *rapid.T) { // the bitsets grow under the counters
				for i := range oneOf(t, 0, 0, 0, 62) {
					h.putNode(t, fmt.Sprint("node-", 6+i))
				}
			},
		}
	})
}
