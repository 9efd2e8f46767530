package explain

import (
	"fmt"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cli/builtin"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// pluginProfile is the profile of config/scheduler.yaml.
const pluginProfile = "spillway-scheduler"

// settled is the moment of a rescue once every wait is over.
func settled(verdict capacity.Verdict) policy.Moment {
	return policy.Moment{Rescue: true, Verdict: verdict, Waited: math.MaxInt64, Fitted: math.MaxInt64}
}

func (r *run) allows(node string) bool { return r.apart.allows(r.hosts[node].node) }

func (r *run) usesPlugin() bool {
	name := r.pod.Spec.SchedulerName
	return name != v1.DefaultSchedulerName && (name == pluginProfile || name == r.Settings.Burst.SchedulerName)
}

// schedule takes an admitted pod through the steps that it would meet, and sets its node if it gets one.
func (r *run) schedule(pod *v1.Pod) *group {
	if len(pod.Spec.SchedulingGates) > 0 {
		return r.record(pending, "gated", 1, func() string { return "spec.schedulingGates holds it back; once ungated it can spill by a rescue" })
	}
	if pod.Spec.NodeName != "" {
		return r.scheduleByName(pod)
	}
	request, facts := capacity.NewRequest(pod), r.state.Facts(pod.Namespace)
	realNode, ownWay := r.real.pick(&request, r.allows), r.tolerated(pod, &request, &facts)
	switch {
	case ownWay != "" && (realNode == "" || !r.usesPlugin() && !hasNodePreference(pod)):
		pod.Spec.NodeName = ownWay
		return r.record(onVirtual, "", 1, func() string {
			if realNode != "" {
				return "its own tolerations open a virtual node, which the stock scheduler prefers to real nodes for its size"
			}
			return "its own tolerations open a virtual node; " + r.noRoom(&request)
		})
	case realNode != "":
		r.bindDisplacing(pod, &request, realNode)
		return r.record(onReal, "", 1, nil)
	}

	verdict := r.state.Index.Try(&request)[0].Verdict
	enforce := facts.Burst.Mode == config.Enforce
	first := policy.Decide(pod, &facts, policy.Moment{Verdict: verdict})
	r.note("%s", first.Note)
	if first.Action == policy.Spill && enforce {
		return r.spill(pod, &request, &first, "")
	}
	if r.bindByPreempting(pod, &request) {
		return r.record(onReal, "", 1, nil)
	}
	last := policy.Decide(pod, &facts, settled(verdict))
	if last.Action == policy.Spill && enforce {
		if first.Reason == policy.Grace {
			return r.spill(pod, &request, &last, first.Detail)
		}
		return r.spill(pod, &request, &last, "")
	}
	return r.record(pending, string(last.Reason), 1, func() string { return join(r.noRoom(&request), r.whyNoSpill(pod, facts, &last, verdict)) })
}

func hasNodePreference(pod *v1.Pod) bool {
	a := pod.Spec.Affinity
	return a != nil && a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0
}

// tolerated returns a virtual node that the pod can reach with no help from Spillway, or "".
func (r *run) tolerated(pod *v1.Pod, request *capacity.Request, facts *policy.Facts) string {
	return r.virtual.pick(request, func(name string) bool {
		v := facts.Fleet.Node(name)
		return r.allows(name) && (v == nil || !r.usesPlugin() || policy.Bars(pod, facts, v).Reason == "")
	})
}

func (r *run) spill(pod *v1.Pod, request *capacity.Request, d *policy.Decision, wait string) *group {
	pod.Annotations = merged(pod.Annotations, map[string]string{names.Target: d.Target.Name})
	pod.Spec.Tolerations = slices.Concat(pod.Spec.Tolerations, d.Tolerations)
	opened := capacity.NewRequest(pod)
	pod.Spec.NodeName = r.virtual.pick(&opened, func(name string) bool {
		v := r.state.Fleet().Node(name)
		return v != nil && v.Target == d.Target && v.Ready && r.allows(name)
	})
	if pod.Spec.NodeName == "" {
		return r.record(pending, "target "+d.Target.Name, 1, func() string {
			return join(r.noRoom(request), fmt.Sprintf("it spills to the target %s, whose nodes take no more of its replicas", d.Target.Name))
		})
	}
	return r.record(onVirtual, "target "+d.Target.Name, 1, func() string {
		return join(r.noRoom(request), wait, "it spills to the target "+d.Target.Name)
	})
}

// scheduleByName handles a pod with spec.nodeName. Only the kubelet checks it,
// which heeds no NoSchedule taint and evicts only for a critical pod, and never for a port.
func (r *run) scheduleByName(pod *v1.Pod) *group {
	name := pod.Spec.NodeName
	h := r.hosts[name]
	if h == nil || h.node == nil {
		pod.Spec.NodeName = ""
		return r.record(pending, "", 1, func() string { return fmt.Sprintf("spec.nodeName is %q, and there is no such node", name) })
	}
	if h.virtual {
		return r.record(onVirtual, "", 1, func() string { return "spec.nodeName names a virtual node" })
	}
	pod.Spec.Tolerations = slices.Concat(pod.Spec.Tolerations, []v1.Toleration{{Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoSchedule}})
	request := capacity.NewRequest(pod)
	if r.state.Index.Check(&request) != capacity.NoFit && r.real.lacks(&request) == "" ||
		*pod.Spec.Priority >= builtin.CriticalPriority && !slices.ContainsFunc(h.residents, hostPortsOf(pod).heldBy) && r.bindByPreempting(pod, &request) {
		return r.record(onReal, "", 1, nil)
	}
	pod.Status.Phase = v1.PodFailed
	return r.record(refused, "kubelet", 1, func() string {
		// The kubelet gives it no placeholder's room, so ask as a placeholder would.
		meek := *pod
		meek.Spec.Priority = new(int32(-1))
		request := capacity.NewRequest(&meek)
		return fmt.Sprintf("the kubelet of %s, which spec.nodeName names, rejects it: %s", name, r.noRoom(&request))
	})
}

// daemons creates a pod for each node that the DaemonSet's controller selects.
func (r *run) daemons() {
	affinity := nodeaffinity.GetRequiredNodeAffinity(r.pod)
	blocks := func(t *v1.Taint) bool { return t.Effect != v1.TaintEffectPreferNoSchedule }
	nodes := slices.DeleteFunc(slices.Clone(r.nodes), func(name string) bool {
		node := r.hosts[name].node
		if r.pod.Spec.NodeName != "" && r.pod.Spec.NodeName != name {
			return true
		}
		matches, _ := affinity.Match(node) // A term that cannot be parsed matches nothing.
		_, tainted := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, r.pod.Spec.Tolerations, blocks, true)
		return !matches || tainted
	})
	if len(nodes) == 0 {
		r.note("its selector and tolerations match no node")
	}
	// Word the shortage before its own pods add to it.
	request := capacity.NewRequest(r.pod)
	e := r.state.Index.Explain(&request)
	short := capacity.Explanation{Nodes: e.Nodes, Lacking: e.Lacking, PortsTaken: e.PortsTaken}
	r.record(pending, "", 0, func() string {
		if name := r.real.lacks(&request); name != "" {
			return fmt.Sprintf("no real node has %s; a DaemonSet's pod never spills", name)
		}
		return join(short.String(), "a DaemonSet's pod waits for its own node, and never spills")
	})
	r.create(len(nodes), nodes)
}

func (r *run) scheduleDaemon(pod *v1.Pod, node string) {
	pod.Spec.NodeName = ""
	pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{
		NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchFields: []v1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{node}},
		}}},
	}}}
	request := capacity.NewRequest(pod)
	if pod.Spec.NodeName = r.virtual.pick(&request, r.allows); pod.Spec.NodeName != "" {
		r.record(onVirtual, "", 1, func() string {
			return "its own tolerations open a virtual node, although no provider runs a DaemonSet's pod"
		})
		return
	}
	if r.real.pick(&request, r.allows) != "" {
		r.bindDisplacing(pod, &request, node)
	} else if !r.bindByPreempting(pod, &request) {
		r.record(pending, "", 1, nil)
		return
	}
	r.record(onReal, "", 1, nil)
}
