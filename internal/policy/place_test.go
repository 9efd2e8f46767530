package policy

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
	"unicode"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// overlay decodes YAML documents onto one object, in turn.
func overlay[T any](t testing.TB, documents ...string) *T {
	t.Helper()
	object := new(T)
	for _, text := range documents {
		if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
			t.Fatal(err)
		}
	}
	return object
}

const (
	basePod = "{metadata: {namespace: shop, name: web, uid: web}, " +
		"spec: {containers: [{resources: {requests: {cpu: 2}}}]}}"
	baseNode = `{metadata: {name: v, labels: {type: virtual-kubelet}},
  spec: {taints: [{key: virtual-kubelet.io/provider, value: a, effect: NoSchedule}]},
		status: {allocatable: {cpu: 100, pods: 100}, conditions: [{type: Ready, status: "True"}]}}`
	replica     = "metadata: {ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, controller: true}]}"
	foundNoNode = "status: {conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}"
	secondNode  = "{metadata: {name: w, labels: {pool: b}}, spec: {taints: [{key: virtual-kubelet.io/provider, " +
		"value: b, effect: NoSchedule}]}}"
	twoTargets = "burst: {targets: [{name: a, nodeSelector: 'type,!pool'}, {name: b, nodeSelector: pool=b}]}"
	spilledToA = "{metadata: {annotations: {spillway.dev/target: a}}, " +
		"spec: {tolerations: [{key: virtual-kubelet.io/provider, value: a}]}}"
)

// newPod reads basePod with the overlays.
func newPod(t testing.TB, overlays ...string) *Pod {
	t.Helper()
	return NewPod(overlay[v1.Pod](t, append([]string{basePod}, overlays...)...))
}

// newFacts has an opted-in namespace, and a virtual node for each overlay on baseNode.
func newFacts(t testing.TB, settings, namespace string, nodes ...string) *Facts {
	t.Helper()
	s, err := config.Parse([]byte(settings))
	if err != nil {
		t.Fatal(err)
	}
	tiers, index := tier.NewList(&s.Burst), room.New(func() time.Duration { return time.Duration(s.Burst.WaitForRoom) })
	var virtual []*tier.VirtualNode
	for _, text := range nodes {
		node := overlay[v1.Node](t, baseNode, text)
		v := tiers.Classify(node)
		virtual = append(virtual, v)
		index.SetNode(node, tiers.Rank(v), noon)
	}
	const optedIn = "metadata: {name: shop, labels: {spillway.dev/burst: enabled}}"
	return &Facts{
		Now: noon, Burst: &s.Burst, Namespace: overlay[v1.Namespace](t, optedIn, namespace),
		Fleet: tier.NewFleet(tiers, virtual), Caps: ledger.NewCaps(func(string) {}), Room: index, Terms: index.Terms,
		Grants: GrantFacts{Now: noon, Priority: &s.Priority, Ledger: ledger.NewGrants()},
	}
}

// addReal adds a real node with room for one basePod.
func addReal(t testing.TB, f *Facts, overlays ...string) {
	t.Helper()
	const node = `{metadata: {name: real}, status: {allocatable: {cpu: 2, pods: 9},
  conditions: [{type: Ready, status: "True"}]}}`
	f.Room.SetNode(overlay[v1.Node](t, append([]string{node}, overlays...)...), tier.First, f.Now)
}

// addPod shows the facts' room a pod, which is read as by newPod.
func addPod(t testing.TB, f *Facts, overlays ...string) *Pod {
	t.Helper()
	p := newPod(t, overlays...)
	f.Room.SetPod(new(room.NewPod(p.Object, p.Room)), f.Now)
	return p
}

// addLeaving fills the real node with a pod of the ReplicaSet web that has just begun to terminate.
func addLeaving(t testing.TB, f *Facts) {
	t.Helper()
	const old = "{metadata: {name: old, uid: old}, spec: {nodeName: real}}"
	addReal(t, f)
	addPod(t, f, old, replica)
	addPod(t, f, old, replica, "metadata: {deletionTimestamp: '2026-01-01T12:00:30Z'}")
}

// requires returns the terms of a pod's required node affinity.
func requires(pod *v1.Pod) []v1.NodeSelectorTerm {
	required := tier.NodeAffinityOf(pod).RequiredDuringSchedulingIgnoredDuringExecution
	return ptr.Deref(required, v1.NodeSelector{}).NodeSelectorTerms
}

func prefers(pod *v1.Pod) []v1.PreferredSchedulingTerm {
	return tier.NodeAffinityOf(pod).PreferredDuringSchedulingIgnoredDuringExecution
}

func TestPlace(t *testing.T) {
	const capped = "burst: {defaultLimit: pods=1}"
	priced := func(limit, more string) string {
		return "burst: {defaultLimit: " + limit + ", targets: [{name: a, preset: generic, price: cpu=0.04, " + more + "}]}"
	}
	rescue := Attempt{Rescue: true}
	whitelist := func(list string) string {
		return "metadata: {annotations: {" + whitelistAnnotation + ": '" + list + "'}}"
	}
	target := func(more string) string { return "burst: {targets: [{name: a, preset: generic, " + more + "}]}" }
	const (
		// No real node has a GPU, and a DeviceClass may stand for one, so the fit is unknown.
		gpu, hasGPU = "spec: {overhead: {example.com/gpu: 1}}", "status: {allocatable: {example.com/gpu: 1}}"
		// No namespace's labels are known, so this fit is unknown too.
		needsPartners = "spec: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " +
			"[{topologyKey: type, labelSelector: {}, namespaceSelector: {matchLabels: {team: a}}}]}}}"
		unserved = "spec: {schedulerName: none}"
		outranks = "{" + replica + ", spec: {priority: 1}}"
	)
	roomy := func(t testing.TB, f *Facts) { addReal(t, f, "metadata: {labels: {type: real}}") }
	starting := func(t testing.TB, f *Facts) {
		addReal(t, f, "metadata: {creationTimestamp: '2026-01-01T12:00:00Z'}",
			"spec: {taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]}")
	}
	victim := func(t testing.TB, f *Facts) {
		addReal(t, f, "metadata: {name: other}")
		addPod(t, f, "{metadata: {name: victim, uid: victim}, spec: {nodeName: other}}")
	}
	leaving := func(t testing.TB, f *Facts) {
		addLeaving(t, f)
		victim(t, f)
	}
	for name, tc := range map[string]struct {
		settings, namespace, pod, node string
		second                         string
		// real adds the real nodes and their pods.
		real     func(testing.TB, *Facts)
		attempt  Attempt
		follower bool
		// want is the action and the reason. says is part of the blockers, the note or the target's name.
		want, says string
	}{
		"no room":      {want: "spill NoRealRoom", says: "generic"},
		"room":         {real: roomy, want: "stay RealRoom"},
		"uncertain":    {real: roomy, pod: gpu, node: hasGPU, want: "stay Uncertain"},
		"disabled":     {settings: "burst: {mode: disabled}", want: "stay Disabled"},
		"not opted in": {namespace: "metadata: {labels: {spillway.dev/burst: 'true'}}", want: "stay NotOptedIn"},
		"mirror":       {pod: "metadata: {annotations: {kubernetes.io/config.mirror: x}}", want: "stay MirrorPod"},
		"node name":    {pod: "spec: {nodeName: a}", want: "stay HasNode"},
		"tolerates":    {pod: "spec: {tolerations: [{operator: Exists}]}", want: "stay Tolerates"},

		"rescue":                  {real: roomy, pod: gpu, node: hasGPU, attempt: rescue, want: "spill Unschedulable"},
		"rescue while preempting": {pod: "status: {nominatedNodeName: a}", attempt: rescue, want: "wait Preempting"},
		"rescue with new room":    {real: roomy, attempt: rescue, want: "wait RealRoom"},
		"rescue of a pod whose affinity is not met yet": {pod: needsPartners, real: roomy, attempt: rescue,
			want: "wait Uncertain"},
		"rescue of a false fit": {real: roomy, attempt: Attempt{Rescue: true, FitsFor: timing.SchedulerRetry},
			want: "spill Unschedulable"},

		"cordoned target": {node: "spec: {unschedulable: true}", want: "hold NoVirtualNode"},
		"foreign node": {node: "spec: {taints: [{key: virtual-kubelet.io/provider, value: admiralty}]}",
			want: "hold NoVirtualNode"},
		"selector": {pod: "spec: {nodeSelector: {disk: ssd}}", want: "hold Unsupported",
			says: `lack the label "disk=ssd" of spec.nodeSelector`},
		"interLink's OS": {pod: "spec: {nodeSelector: {kubernetes.io/os: linux}}",
			node: "metadata: {labels: {kubernetes.io/os: virtual-kubelet}}",
			want: "hold Unsupported", says: "kubernetes.io/os=linux"},
		"ACI's architecture": {pod: "spec: {nodeSelector: {kubernetes.io/arch: amd64}}", want: "hold Unsupported",
			says: "kubernetes.io/arch=amd64"},
		"further taint": {node: "spec: {taints: [{key: team, effect: NoSchedule}]}", want: "hold Unsupported",
			says: "taint team"},
		"topology key": {pod: "spec: {topologySpreadConstraints: [{topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]}",
			want: "hold Constrained", says: "its spread over zone"},
		"volume claim": {pod: "spec: {volumes: [{persistentVolumeClaim: {claimName: data}}]}", want: "hold Unsupported",
			says: `claim "data"`},
		"volume claim, allowed": {settings: target("allow: [unboundVolumeClaims]"),
			pod: "spec: {volumes: [{persistentVolumeClaim: {claimName: data}}]}", want: "spill NoRealRoom", says: "a"},
		"node feature": {pod: "spec: {containers: [{restartPolicyRules: [{action: RestartAllContainers}]}]}",
			want: "hold Constrained", says: "RestartAllContainers"},
		"extended resource": {pod: gpu, want: "hold Unsupported", says: "example.com/gpu"},
		"allowed feature": {settings: target("allow: [hostPID]"), pod: "spec: {hostPID: true}",
			want: "spill NoRealRoom"},
		"denied feature": {settings: target("deny: [hostAliases]"), pod: "spec: {hostAliases: [{}]}",
			want: "hold Unsupported"},
		"a generic target keeps the provider's limits": {settings: target(""), pod: "spec: {hostAliases: [{}]}",
			node: "spec: {taints: [{key: virtual-kubelet.io/provider, value: azure}]}", want: "hold Unsupported"},

		"cap at admission": {pod: "metadata: {annotations: {spillway.dev/burst-limit: pods=1}}", want: "spill NoRealRoom"},
		"cap at rescue": {pod: "metadata: {annotations: {spillway.dev/burst-limit: pods=1}}", attempt: rescue,
			want: "spill Unschedulable"},
		"small cap": {settings: "burst: {defaultLimit: cpu=1}", attempt: rescue, want: "hold CapReached",
			says: "cpu=1 of the namespace shop"},
		"empty cap": {namespace: "metadata: {annotations: {spillway.dev/burst-limit: ''}}", attempt: rescue,
			want: "hold BadCap"},

		"cost, exactly": {settings: priced("cost=0.08", ""), want: "spill NoRealRoom"},
		"cost, too little": {settings: priced("cost=0.0799", ""), want: "hold CapReached",
			says: "cost=0.0799 of the namespace shop has no room for 0.08 more"},
		"cost, rounded up": {settings: priced("cost=0.1", "rounding: cpu=4"), want: "hold CapReached", says: "0.16 more"},
		"cost of a target": {settings: priced("pods=9", "limit: cost=0.01"), want: "hold CapReached",
			says: "of the target a"},
		"cost of a workload": {settings: priced("pods=9", ""),
			pod: "metadata: {annotations: {spillway.dev/burst-limit: cost=0}}", want: "hold CapReached"},
		"cost with no price": {settings: "burst: {defaultLimit: cost=9}", want: "hold NoPrice", says: "no price"},
		"cost, and the next target has a price": {second: secondNode, want: "spill NoRealRoom", says: "b",
			settings: "burst: {defaultLimit: cost=9, targets: [{name: a, nodeSelector: 'type,!pool'}, " +
				"{name: b, nodeSelector: pool=b, price: cpu=0}]}"},
		"ECI's default under a cap": {settings: "burst: {defaultLimit: cpu=1, targets: [{name: a, nodeSelector: type, " +
			"preset: alibaba-eci}]}",
			pod: "spec: {containers: [{resources: {requests: null}}]}", want: "hold CapReached", says: "no room for 2 more"},

		"grace": {settings: "burst: {grace: 5s}", attempt: Attempt{Rescue: true, PendingFor: 4 * time.Second},
			want: "wait Grace"},
		"grace over": {settings: "burst: {grace: 5s}", attempt: Attempt{Rescue: true, PendingFor: 5 * time.Second},
			want: "spill Unschedulable"},
		"grace lifted": {settings: "burst: {grace: 5s}", pod: "metadata: {annotations: {spillway.dev/grace: ' 0 S'}}",
			want: "spill NoRealRoom"},
		"grace misspelt": {settings: "burst: {grace: 5s}", pod: "metadata: {annotations: {spillway.dev/grace: soon}}",
			want: "wait Grace", says: `"soon"`},

		"cap on a follower": {settings: capped, follower: true, want: "wait LeftToLeader"},
		"rescue under a cap by a leader that is not sure": {settings: capped, follower: true, attempt: rescue,
			want: "wait LeftToLeader"},
		"one that would preempt, on a follower": {settings: capped, follower: true, real: victim, pod: outranks,
			want: "spill NoRealRoom"},
		"no cap on a follower":              {follower: true, want: "spill NoRealRoom"},
		"no scheduler under a target's cap": {settings: target("limit: pods=1"), pod: unserved, want: "wait NoScheduler"},
		"no scheduler under its own cap":    {settings: capped, pod: unserved, want: "spill NoRealRoom"},

		"room on its way": {real: leaving, pod: replica, want: "wait RoomOnItsWay",
			says: "ReplicaSet/web are giving up, until nothing has been under way for 30s"},
		"a node on its way, and no room under the cap": {settings: "burst: {defaultLimit: pods=0}", real: starting,
			pod: foundNoNode, attempt: rescue,
			want: "wait RoomOnItsWay", says: "not ready"},
		"spill before preempting, with room on its way": {real: leaving, pod: outranks, want: "spill NoRealRoom"},
		"spill before preempting, once a cordon is lifted": {settings: "burst: {grace: 5s}", pod: outranks,
			real: func(t testing.TB, f *Facts) {
				victim(t, f)
				addReal(t, f, "{metadata: {name: other}, spec: {unschedulable: true}}")
			}, want: "spill NoRealRoom"},
		"spill before preempting, in a grace": {settings: "burst: {grace: 5s}", real: victim, pod: outranks,
			want: "spill NoRealRoom"},

		"scheduling group": {pod: "spec: {schedulingGroup: {}}", want: "hold Gang", says: "spec.schedulingGroup"},
		"gang by a label": {pod: "metadata: {labels: {kueue.x-k8s.io/pod-group-name: a}}", attempt: rescue,
			want: "hold Gang", says: "kueue"},
		"gang by an annotation": {pod: "metadata: {annotations: {scheduling.k8s.io/group-name: a}}", want: "hold Gang"},
		"gang that opts in": {pod: "{metadata: {labels: {spillway.dev/burst: enabled}}, spec: {schedulingGroup: {}}}",
			want: "spill NoRealRoom"},

		"whitelist": {namespace: whitelist(`[{"key":"other"}]`), want: "hold Unsupported",
			says: "tolerationsWhitelist does not allow"},
		"whitelist of another effect": {namespace: whitelist(`[{"operator":"Exists","effect":"NoExecute"}]`),
			want: "hold Unsupported"},
		"whitelist that allows it": {namespace: whitelist(`[{"key":"virtual-kubelet.io/provider","value":"a"}]`),
			want: "spill NoRealRoom"},
		"empty whitelist":  {namespace: whitelist("[]"), want: "spill NoRealRoom"},
		"broken whitelist": {namespace: whitelist("["), want: "hold Unsupported", says: "not a JSON list"},

		"just spilled": {settings: twoTargets, second: secondNode, pod: spilledToA, attempt: rescue,
			want: "stay Tolerates"},
		"spilled and stuck": {settings: twoTargets, second: secondNode, pod: spilledToA,
			attempt: Attempt{Rescue: true, SinceSpill: timing.NextTarget}, want: "spill Unschedulable", says: "b"},
		"spilled to a target that then went": {settings: twoTargets, second: secondNode, pod: spilledToA,
			node:    "status: {conditions: []}",
			attempt: rescue, want: "spill Unschedulable", says: "b"},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := []string{tc.node}
			if tc.second != "" {
				nodes = append(nodes, tc.second)
			}
			facts := newFacts(t, tc.settings, tc.namespace, nodes...)
			facts.Follower = tc.follower
			if tc.real != nil {
				tc.real(t, facts)
			}
			p := newPod(t, tc.pod)
			if tc.attempt.Rescue {
				p = addPod(t, facts, tc.pod)
			}
			d := Place(p, facts, tc.attempt)
			got, said := fmt.Sprint(d.Action(), " ", d.Why.Kind.Reason()), d.Blockers().String()+d.Note
			if d.Target != nil {
				said = d.Target.Name + d.Note
			}
			if got != tc.want || !strings.Contains(said, tc.says) {
				t.Errorf("got %s, %q; want %s, %q", got, said, tc.want, tc.says)
			}
		})
	}
}

func TestAPodDoesNotSpillForASiblingThatAQuotaMayRefuse(t *testing.T) {
	for hard, want := range map[string]blocker.Kind{"1": blocker.WatchBehind, "2": blocker.NoRealRoom} {
		f, p := newFacts(t, "", "", ""), newPod(t, replica)
		limit := "spec: {hard: {pods: " + hard + "}}"
		f.Grants.Quotas = []*v1.ResourceQuota{overlay[v1.ResourceQuota](t, "metadata: {namespace: shop}", limit)}
		addReal(t, f)
		f.Room.HoldAdmitted(p.Room, "first", *Place(p, f, Attempt{Token: "first"}).Room, f.Now)
		if d := Place(p, f, Attempt{Token: "second"}); d.Why.Kind != want {
			t.Errorf("under a quota of %s: got %q", hard, d.Why)
		}
	}
}

func TestSiblingsHoldNoMoreOfACapThanTheirGrantLetsIn(t *testing.T) {
	const high = "spec: {priorityClassName: high, priority: 1000}"
	for hard, want := range map[string]bool{"1": false, "2": true} {
		f, p := newFacts(t, "burst: {defaultLimit: pods=5}", "", ""), newPod(t, replica, high)
		f.Grants.Quotas = []*v1.ResourceQuota{sandbox.Grant("shop", "high", "pods="+hard)}
		f.Grants.Classes = []*schedulingv1.PriorityClass{sandbox.PriorityClass("high", 1000)}
		first := Place(p, f, Attempt{Token: "first", Exact: true})
		f.Room.HoldAdmitted(p.Room, "first", *first.Room, f.Now)
		second := Place(p, f, Attempt{Token: "second", Exact: true})
		if first.Cap == nil || second.Target == nil || (second.Cap != nil) != want {
			t.Errorf("under a grant of %s: got the holds %v and %v, and %q", hard, first.Cap, second.Cap, second.Why)
		}
	}
}

func TestWhichPodsNeedARescue(t *testing.T) {
	const notBound = "status: {conditions: [{type: PodScheduled, status: 'False', reason: SchedulerError}]}"
	for name, tc := range map[string]struct {
		pod  *Pod
		want bool
	}{
		"one that is new":                          {newPod(t), false},
		"one with no node":                         {newPod(t, foundNoNode), true},
		"one that could not be bound":              {newPod(t, notBound), false},
		"one that spilled, and could not be bound": {newPod(t, spilledToA, notBound), true},
	} {
		if f := newFacts(t, "", "", ""); NeedsRescue(tc.pod, f.Burst, f.Namespace) != tc.want {
			t.Errorf("%s: want %t", name, tc.want)
		}
	}
}

func TestWhichPodsAreRouted(t *testing.T) {
	for pod, want := range map[string]string{
		"":                             "ours",
		"spec: {schedulerName: batch}": "",
		"spec: {priority: 1}":          "",
		"spec: {priority: 1, preemptionPolicy: Never}": "ours",
		"spec: {schedulingGroup: {}}":                  "",
		"spec: {schedulingGates: [{name: a}]}":         "ours",
	} {
		for outranks, want := range map[bool]string{false: want, true: ""} {
			f, p := newFacts(t, "burst: {schedulerName: ours}", ""), newPod(t, pod)
			if outranks {
				addReal(t, f)
				addPod(t, f, "{metadata: {name: low, uid: low}, spec: {nodeName: real}}")
				f.Grants.Priority.Threshold, p = 9, newPod(t, "spec: {priority: 1}", pod)
			}
			if outranks && fit.NeverPreempts(p.Object) { // it evicts nobody, whatever its priority
				want = "ours"
			}
			got := Place(p, f, Attempt{}).Pod.Spec.SchedulerName
			if got != cmp.Or(want, p.Object.Spec.SchedulerName) {
				t.Errorf("%q, outranking a bound pod %t: got %q, want %q", pod, outranks, got, want)
			}
		}
	}
}

func TestTargetsThatShareATaint(t *testing.T) {
	const costCap = "metadata: {annotations: {spillway.dev/burst-limit: cost=2}}"
	for name, tc := range map[string]struct {
		other, pod string
		// avoided says whether admission rules the other target's node out, and held why a rescue cannot.
		avoided bool
		held    blocker.Reason
	}{
		"alike":             {other: "allow: [networkPolicy]"},
		"without isolation": {avoided: true, held: "Unsupported"},
		"capped":            {other: "allow: [networkPolicy], limit: pods=1", avoided: true},
		"at its cap":        {other: "allow: [networkPolicy], limit: pods=0", avoided: true, held: "CapReached"},
		"under the plugin":  {other: "allow: [networkPolicy], limit: pods=0", pod: "spec: {schedulerName: ours}"},
		"too dear for a cap": {other: "allow: [networkPolicy], price: cpu=9", pod: costCap, avoided: true,
			held: "CapReached"},
		"larger by its defaults": {other: "allow: [networkPolicy], preset: alibaba-eci", avoided: true, held: "CapReached",
			pod: "{metadata: {annotations: {spillway.dev/burst-limit: cpu=1}}, " +
				"spec: {containers: [{resources: {requests: null}}]}}"},
		"with no price to count": {other: "allow: [networkPolicy]", pod: costCap, avoided: true, held: "NoPrice"},
	} {
		f := newFacts(t,
			"burst: {schedulerName: ours, targets: [{name: a, nodeSelector: 'type,!pool', allow: [networkPolicy], "+
				"price: cpu=1}, "+
				"{name: b, nodeSelector: pool=b, "+tc.other+"}]}", "", "", "metadata: {name: w, labels: {pool: b}}")
		f.Policies = []*networkingv1.NetworkPolicy{{}}
		pod := newPod(t, "metadata: {annotations: {spillway.dev/target: a}}", tc.pod)
		d := Place(pod, f, Attempt{SchedulerDown: true}) // or it would be routed to the plugin
		if d.Action() != blocker.Spill || (len(requires(d.Pod)) > 0) != tc.avoided {
			t.Errorf("%s, at admission: got %+v", name, d)
		}
		if got := Place(pod, f, Attempt{Rescue: true}); got.Why.Kind.Reason() != cmp.Or(tc.held, "Unschedulable") {
			t.Errorf("%s, at rescue: got %+v", name, got)
		}
		if ShareOf(pod, f.Namespace, f.Fleet) != nil {
			t.Errorf("%s: a pod with no toleration counts", name)
		}
		unsteered := *d.Pod
		unsteered.Spec.Affinity = nil
		f.Caps.Set(pod.Owner(), ShareOf(NewPod(&unsteered), f.Namespace, f.Fleet))
		on := func(target string) int64 { return f.Caps.Used(ledger.OfTarget(target), v1.ResourcePods).All() }
		if on("a") != 1 || on("b") != 1 {
			t.Errorf("%s: the pending pod does not count on both", name)
		}
	}
}

// Whatever a tenant writes, an unreadable cap never lets a pod spill, and an unreadable grace never strands it.
func FuzzAnnotations(f *testing.F) {
	for _, seed := range [][2]string{
		{"pods=1", "0s"}, {"", ""}, {"cpu=1e999999999", "9999999999h"}, {"pods=\x00", "-1s"}, {"CPU = 1", "1 M"},
	} {
		f.Add(seed[0], seed[1])
	}
	facts, base := newFacts(f, "", "", ""), overlay[v1.Pod](f, basePod)
	f.Fuzz(func(t *testing.T, limit, grace string) {
		pod := base.DeepCopy()
		pod.Annotations = map[string]string{names.BurstLimit: limit, names.Grace: grace}
		d := Place(NewPod(pod), facts, Attempt{Rescue: true, PendingFor: math.MaxInt64})
		_, err := quantity.ParseCap(limit)
		badCap, capReached := d.Why.Kind == blocker.BadCap, d.Why.Kind == blocker.OwnCapReached
		if (err != nil) != badCap || d.Action() != blocker.Spill && !badCap && !capReached {
			t.Errorf("got %+v", d)
		}
		if said := d.Blockers().String() + d.Note; strings.ContainsFunc(said, unicode.IsControl) {
			t.Errorf("control characters in %q", said)
		}
	})
}
