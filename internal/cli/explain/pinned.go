package explain

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// This file has the pods whose node is chosen before the scheduler sees them.

// scheduleByName handles a pod with spec.nodeName. Only the kubelet checks it, which heeds no NoSchedule taint, gives
// it no placeholder's room, and evicts only for a critical pod, and never for a port.
func (r *run) scheduleByName(pod *v1.Pod) *group {
	name, t := pod.Spec.NodeName, &trail{pod: pod, run: r}
	h := r.hosts[name]
	if h == nil || h.node == nil {
		r.countOnly(pod)
		return r.record(pending, "", 1, func() string {
			return fmt.Sprintf("spec.nodeName is %q, and there is no such node", name)
		})
	}
	if h.virtual != nil {
		if why := r.capRefuses(policy.NewPod(pod), name); why.Blocks() {
			return r.record(refused, "cap", 1, why.String)
		}
		r.bind(t, name, nil)
		r.landed(t.pod)
		return r.record(onVirtual, "", 1, func() string { return "spec.nodeName names a virtual node" })
	}

	anyTaint := v1.Toleration{Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoSchedule}
	pod.Spec.Tolerations = append(slices.Clip(pod.Spec.Tolerations), anyTaint)
	p, first := policy.NewPod(pod), r.state.Room.First
	powerless := *pod
	powerless.Spec.PreemptionPolicy = new(v1.PreemptNever)
	waiting := policy.NewPod(&powerless)
	request := waiting.Request
	var victims []*resident
	admitted := first.Check(request) != fit.NoFit && r.lacks(request) == ""
	if !admitted && request.Priority() >= policy.CriticalPriority && first.Explain(request).PortsTaken == 0 {
		_, victims = r.preempt(p)
	}
	if admitted || len(victims) > 0 {
		r.bind(t, name, victims)
		return r.recordReal(t.pod, "", nil)
	}
	return r.record(refused, "kubelet", 1, func() string {
		return fmt.Sprintf("the kubelet of %s, which spec.nodeName names, rejects it: %s", name, r.noRoomNow(waiting)())
	})
}

// daemonNodes returns the nodes that the DaemonSet's controller selects.
func (r *run) daemonNodes() []string {
	affinity := nodeaffinity.GetRequiredNodeAffinity(r.pod)
	blocks := func(t *v1.Taint) bool { return t.Effect != v1.TaintEffectPreferNoSchedule }
	return slices.DeleteFunc(slices.Clone(r.nodes), func(name string) bool {
		node := r.hosts[name].node
		if r.pod.Spec.NodeName != "" && r.pod.Spec.NodeName != name {
			return true
		}
		matches, _ := affinity.Match(node) // A term that cannot be parsed matches nothing.
		_, tainted := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, r.pod.Spec.Tolerations,
			blocks, true)
		return !matches || tainted
	})
}

// daemons creates a pod for each of those nodes.
func (r *run) daemons() {
	nodes := r.daemonNodes()
	if len(nodes) == 0 {
		r.note("its selector and tolerations match no node")
	}
	// Describe the shortage before its own pods add to it.
	request := fit.NewRequest(r.pod)
	e := r.state.Room.First.Explain(&request)
	short := fit.Explanation{Nodes: e.Nodes, Lacking: e.Lacking, PortsTaken: e.PortsTaken, Blocked: e.Blocked}
	r.record(pending, "", 0, func() string {
		if name := r.lacks(&request); name != "" {
			return fmt.Sprintf("no real node has %s; %s", name, blocker.DaemonSetPod.Of())
		}
		return join(short.String(), "a DaemonSet's pod waits for its own node, and never spills")
	})
	r.create(len(nodes), nodes)
}

func (r *run) scheduleDaemon(pod *v1.Pod, node string) {
	pod.Spec.NodeName = ""
	pod.Spec.Affinity = new(ptr.Deref(pod.Spec.Affinity, v1.Affinity{}))
	pod.Spec.Affinity.NodeAffinity = &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{
		NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchFields: []v1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{node}},
		}}},
	}}
	switch t := (&trail{pod: pod, run: r}); {
	case !r.schedule(t):
		r.countOnly(pod)
		r.record(pending, "", 1, nil)
	case r.isVirtual(t.pod):
		r.record(onVirtual, "", 1, func() string {
			return "its own tolerations open a virtual node, although no provider runs a DaemonSet's pod"
		})
	default:
		r.recordReal(t.pod, "", nil)
	}
}
