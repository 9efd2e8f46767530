package scheduler_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/util/feature"
	featuretesting "k8s.io/component-base/featuregate/testing"
	configv1 "k8s.io/kube-scheduler/config/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/scheduler"
)

func TestBadConfigurationStopsTheStart(t *testing.T) {
	for want, change := range map[string]configure{
		`unknown key "guards"`:      withArgs(`{"guards": {}}`),
		`unknown key "burst.limit"`: withArgs(`{"burst": {"limit": "pods=1"}}`),
		"priority.mode":             withArgs(`{"priority": {"mode": "on"}}`),
		"burst.defaultLimit":        withArgs(`{"burst": {"defaultLimit": "pods"}}`),
		`namespace: "Not One"`:      withArgs(`{"namespace": "Not One"}`),
		"namespace: want a string":  withArgs(`{"namespace": 7}`),
		"scoreSpread: want true":    withArgs(`{"scoreSpread": "yes"}`),
		"PodTopologySpread disabled at both": func(c *configv1.KubeSchedulerConfiguration) {
			c.Profiles[0].Plugins.Score.Disabled = nil
		},
		"want a mapping": withArgs(`["burst"]`),
		"must come before DefaultPreem": func(c *configv1.KubeSchedulerConfiguration) {
			c.Profiles[0].Plugins.PostFilter.Enabled = nil
		},
		"not enabled at preFilter": func(c *configv1.KubeSchedulerConfiguration) {
			c.Profiles[0].Plugins.MultiPoint.Enabled = nil
		},
	} {
		if _, err := tryWorld(t, nil, change); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestArgumentsAreOptional(t *testing.T) {
	for name, change := range map[string]configure{
		"absent": func(c *configv1.KubeSchedulerConfiguration) { c.Profiles[0].PluginConfig = nil },
		"null":   withArgs("null"),
		"empty":  withArgs("{}"),
	} {
		w := newWorld(t, nil, change)
		w.place(realNode("real", 1), w.pod(1, 0))
		pod := w.pod(1, 10)
		w.submit(pod)
		if got := w.attempt(w.Spillway, pod); got.nominated != "" || !strings.Contains(got.message, "has no grant") {
			t.Errorf("%s: the guard is not enforced: %+v", name, got)
		}
	}
}

func TestMessageSaysWhyNodesWereLeftOut(t *testing.T) {
	for nodes, want := range map[int]string{
		100: "0/100 nodes are available: 100 Insufficient cpu.",
		101: "real nodes: 101 nodes lack cpu: needs 2, most free 1",
	} {
		w := newWorld(t, nil)
		for i := range nodes {
			w.place(realNode(fmt.Sprint("real-", i), 2), w.pod(1, 0))
		}
		pod := w.pod(2, 0)
		w.submit(pod)
		if got := w.attempt(w.Spillway, pod); got.evaluated != 1 || !strings.Contains(got.message, want) {
			t.Errorf("got %+v, want one node evaluated and %q", got, want)
		}
	}
}

func TestExtendedResourceNarrows(t *testing.T) {
	w := newWorld(t, nil)
	for i := range 8 {
		node := realNode(fmt.Sprint("real-", i), 8)
		node.Status.Allocatable[gpu] = count(i)
		w.place(node)
	}
	pod := w.pod(1, 0)
	pod.Spec.Containers[0].Resources.Requests[gpu] = count(7)
	w.submit(pod)
	if got := w.attempt(w.Spillway, pod); got.evaluated != 1 || got.chosen != "real-7" {
		t.Errorf("got %+v, want real-7 alone", got)
	}
}

func TestNominationForVirtualNodeYieldsToRealRoom(t *testing.T) {
	w := newWorld(t, nil)
	w.place(realNode("real", 1))
	w.place(virtualNode("virtual"))
	pod := w.pod(1, 0, virtualToleration)
	pod.Status.NominatedNodeName = "virtual"
	w.submit(pod)
	got, stock := w.attempt(w.Spillway, pod), w.attempt(w.Stock, pod)
	if got.chosen != "real" || stock.chosen != "virtual" {
		t.Errorf("chose %q, and the stock profile %q", got.chosen, stock.chosen)
	}
}

func TestUnreadyTargetComesLast(t *testing.T) {
	w := newWorld(t, nil,
		withArgs(`{"burst": {"targets": [{"name": "a", "nodeSelector": "kubernetes.io/hostname=a"}, {"name": "b", `+
			`"preset": "generic"}]}}`))
	first, pod := virtualNode("a"), w.pod(1, 0, virtualToleration)
	w.place(first)
	w.place(virtualNode("b"))
	w.submit(pod)
	before := w.attempt(w.Spillway, pod).chosen
	down := first.DeepCopy()
	down.Status.Conditions[0].Status = v1.ConditionUnknown
	w.Cache.UpdateNode(quiet, first, down)
	w.submit(pod)
	if after := w.attempt(w.Spillway, pod).chosen; before != "a" || after != "b" {
		t.Errorf("chose %q, and %q once a was down", before, after)
	}
}

func TestPlaceholdersDoNotHoldPodThatCannotEvictThem(t *testing.T) {
	w := newWorld(t, nil, without("DefaultPreemption"))
	w.place(realNode("real", 1), w.pod(1, -1))
	w.place(virtualNode("virtual"))
	pod := w.pod(1, 0, virtualToleration)
	w.submit(pod)
	if got := w.attempt(w.Spillway, pod); got.chosen != "virtual" {
		t.Errorf("got %+v, want the virtual node", got)
	}
}

// Preemption finds no candidate here, because it starts by taking the companion away.
func TestPlaceholdersDoNotHoldPodThatNeedsALowerPod(t *testing.T) {
	w := newWorld(t, nil, withArgs(`{"priority": {"threshold": 1}}`))
	full, virtual, companion := realNode("real", 2), virtualNode("virtual"), w.pod(1, 0)
	full.Labels["zone"], virtual.Labels["zone"], companion.Labels = "a", "a", map[string]string{"app": "companion"}
	pod := w.pod(1, 1, virtualToleration)
	pod.Spec.Affinity = &v1.Affinity{
		PodAffinity: &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{
			{TopologyKey: "zone", LabelSelector: &metav1.LabelSelector{MatchLabels: companion.Labels}}}},
	}
	w.place(full, companion, w.pod(1, -1))
	w.place(virtual)
	w.submit(pod)
	if got := w.attempt(w.Spillway, pod); got.chosen != "virtual" {
		t.Errorf("got %+v, want the virtual node", got)
	}
}

// Extenders filter after the plugins, so a real node that one refuses must not keep the pod off the virtual node.
func TestExtenderRulesOutRealNodes(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var args extenderv1.ExtenderArgs
		if err := json.NewDecoder(r.Body).Decode(&args); err != nil {
			t.Error(err)
			return
		}
		allowed := slices.DeleteFunc(*args.NodeNames, func(name string) bool {
			return !strings.Contains(args.Pod.Annotations["allowed"], name+";")
		})
		if err := json.NewEncoder(w).Encode(extenderv1.ExtenderFilterResult{NodeNames: &allowed}); err != nil {
			t.Error(err)
		}
	}))
	defer server.Close()
	for _, nodes := range []int{3, 400} {
		w := newWorld(t, nil, func(c *configv1.KubeSchedulerConfiguration) {
			c.Extenders = []configv1.Extender{{URLPrefix: server.URL, FilterVerb: "filter", NodeCacheCapable: true}}
		})
		var all string
		for i := range nodes {
			w.place(realNode(fmt.Sprint("real-", i), 1))
			all += fmt.Sprint("real-", i, ";")
		}
		w.place(virtualNode("virtual"))
		for allowed, want := range map[string]string{"virtual;": "virtual", all + "virtual;": "real", "": ""} {
			pod := w.pod(1, 0, virtualToleration)
			pod.Annotations = map[string]string{"allowed": allowed}
			w.submit(pod)
			if got, _, _ := strings.Cut(w.attempt(w.Spillway, pod).chosen, "-"); got != want {
				t.Errorf("on %d nodes: chose %q, want %q", nodes, got, want)
			}
		}
	}
}

func TestReservationCountsUntilItIsUndone(t *testing.T) {
	w := newWorld(t, nil, withArgs(`{"burst": {"defaultLimit": "pods=1"}}`))
	w.place(virtualNode("virtual"))
	first, second := w.pod(1, 0, virtualToleration), w.pod(1, 0, virtualToleration)
	w.submit(first)
	w.submit(second)
	_, state, err := w.Choose(w.ctx, w.Spillway, first)
	must(t, err)
	must(t, w.Spillway.RunReservePluginsReserve(w.ctx, state, first, "virtual").AsError())
	if got := w.attempt(w.Spillway, second); !strings.Contains(got.message, "the cap pods=1") {
		t.Errorf("beside a reservation: got %+v", got)
	}
	w.Spillway.RunReservePluginsUnreserve(w.ctx, framework.NewCycleState(), first, "virtual")
	if got := w.attempt(w.Spillway, second); got.chosen != "virtual" {
		t.Errorf("once it is undone: got %+v", got)
	}
}

func TestSignature(t *testing.T) {
	w := newWorld(t, nil, inBoth("PodTopologySpread", `{"defaultingType": "List"}`))
	sign := func(change func(*v1.Pod)) string {
		pod := w.pod(1, 0)
		change(pod)
		return string(w.Spillway.SignPod(w.ctx, pod))
	}
	plain := sign(func(*v1.Pod) {})
	if twin := sign(func(*v1.Pod) {}); plain == "" || twin != plain {
		t.Fatalf("like pods are not batched: %q and %q", plain, twin)
	}
	for name, change := range map[string]func(*v1.Pod){
		"namespace": func(p *v1.Pod) { p.Namespace = "other" },
		"priority":  func(p *v1.Pod) { *p.Spec.Priority = -1 },
		"cap":       func(p *v1.Pod) { p.Annotations = map[string]string{names.BurstLimit: "pods=1"} },
		"target":    func(p *v1.Pod) { p.Annotations = map[string]string{names.Target: "generic"} },
	} {
		if sign(change) == plain {
			t.Errorf("the %s is not signed for", name)
		}
	}
}

// group is a pod group of which only the pods are asked for.
type group struct {
	fwk.PodGroupInfo
	pods []*v1.Pod
}

func (g group) GetUnscheduledPods() []*v1.Pod { return g.pods }

func TestPodGroupNeedsGrants(t *testing.T) {
	featuretesting.SetFeatureGateDuringTest(t, feature.DefaultFeatureGate, features.GenericWorkload, true)
	_, err := tryWorld(t, nil, func(c *configv1.KubeSchedulerConfiguration) {
		c.Profiles[0].Plugins.PodGroupPostFilter.Enabled = nil
	})
	if err == nil || !strings.Contains(err.Error(), "plugins.podGroupPostFilter.enabled") {
		t.Errorf("with the plugin after DefaultPreemption: got %v", err)
	}
	w := newWorld(t, nil)
	_, status := w.Spillway.RunPodGroupPostFilterPlugins(w.ctx, framework.NewCycleState(), group{
		pods: []*v1.Pod{w.pod(1, 0), w.pod(1, 10)},
	}, nil)
	if status.Code() != fwk.UnschedulableAndUnresolvable || !strings.Contains(status.Message(), "has no grant") {
		t.Errorf("got %v: %v", status.Code(), status)
	}
}

// readOnly stands for the statuses of a later Kubernetes, to which the plugin cannot write.
type readOnly struct{ fwk.NodeToStatusReader }

func TestAChangedFrameworkStopsTheStart(t *testing.T) {
	w := newWorld(t, nil)
	must(t, scheduler.ReadProfile(w.Spillway, framework.NewDefaultNodeToStatus()))
	if err := scheduler.ReadProfile(w.Spillway, readOnly{}); err == nil || !strings.Contains(err.Error(), "preempt") {
		t.Errorf("with statuses that cannot be written: got %v", err)
	}
	err := scheduler.ReadProfile(struct{ fwk.Handle }{w.Spillway}, framework.NewDefaultNodeToStatus())
	if err == nil || !strings.Contains(err.Error(), "ListPlugins") {
		t.Errorf("with a profile that cannot be listed: got %v", err)
	}
}

// A standby has synced its informers, and makes no attempt to schedule.
func TestOnlyTheActiveSchedulerKeepsPods(t *testing.T) {
	var maker world
	onReal, onVirtual := maker.pod(1, 0), maker.pod(1, 0, virtualToleration)
	onReal.Spec.NodeName, onVirtual.Spec.NodeName = "real", "virtual"
	w := newWorld(t, []runtime.Object{realNode("real", 2), virtualNode("virtual"), onReal, onVirtual})
	if n := scheduler.TrackedPods(w.Spillway.EnqueueExtensions()); n != 0 {
		t.Errorf("the standby keeps %d pods", n)
	}
	must(t, w.Refresh(w.ctx))
	w.attempt(w.Spillway, maker.pod(1, 0))
	if n := scheduler.TrackedPods(w.Spillway.EnqueueExtensions()); n != 1 {
		t.Errorf("the active scheduler keeps %d pods, want the one on the virtual node", n)
	}
}
