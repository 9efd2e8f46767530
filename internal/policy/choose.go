package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/provider"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// Obstacle is what keeps a pod off a target. The zero value is none.
type Obstacle struct {
	Reason Reason
	Detail string
}

// candidate is a pod that is looking for a virtual node.
type candidate struct {
	pod      *v1.Pod
	facts    *Facts
	demand   Demand
	subject  provider.Subject
	affinity nodeaffinity.RequiredNodeAffinity
}

func newCandidate(pod *v1.Pod, f *Facts) *candidate {
	c := &candidate{pod: pod, facts: f, demand: DemandOf(pod), affinity: nodeaffinity.GetRequiredNodeAffinity(pod)}
	c.subject = provider.Subject{Pod: pod, Namespace: f.Namespace, Policies: f.Policies, Size: c.demand.size}
	return c
}

// choose tries the targets in order.
func choose(pod *v1.Pod, f *Facts, m Moment) Decision {
	c := newCandidate(pod, f)
	held := Decision{Action: Hold, Reason: NoVirtualNode}
	var details []string
	tolerated := false
	for _, target := range f.Fleet.Targets {
		if len(f.Fleet.Of(target)) == 0 {
			continue
		}
		d, obstacle := c.try(target, m.Rescue)
		switch {
		case obstacle.Reason == BadCap:
			return Decision{Action: Hold, Reason: BadCap, Detail: obstacle.Detail}
		case obstacle.Reason != "":
			details = append(details, "target "+target.Name+": "+obstacle.Detail)
			if held.Reason != CapReached { // the one that the pod's owner can most readily act on
				held.Reason = obstacle.Reason
			}
		case len(d.Tolerations) == 0:
			if tolerated = true; m.Spilled < patience {
				return Decision{Action: Stay, Reason: Tolerates}
			}
		case d.Reason == LeftToLeader && !m.Rescue:
			return Decision{Action: Wait, Reason: LeftToLeader, Detail: "a cap applies, and one replica alone can keep its count exact"}
		default:
			if d.Reason = NoRealRoom; m.Rescue {
				d.Reason = Unschedulable
			}
			return d
		}
	}
	if tolerated {
		return Decision{Action: Stay, Reason: Tolerates}
	}
	if held.Detail = strings.Join(details, "; "); held.Detail == "" {
		held.Detail = "no target has a virtual node"
	}
	return held
}

// try returns the spill to one target, whose Reason is LeftToLeader if a cap applies, or else the obstacle.
func (c *candidate) try(target *Target, rescue bool) (Decision, Obstacle) {
	d := Decision{Action: Spill, Target: target}
	obstacle := Obstacle{NoVirtualNode, "none of its nodes is ready"}
	var room [3]int64
	for _, v := range c.facts.Fleet.Of(target) {
		for i, name := range pooled { // of every node, since the use that is set against it is
			room[i] = quantity.Add(room[i], v.Allocatable.Get(name))
		}
		if !v.Ready {
			continue
		}
		if detail := c.unfit(v); detail != "" {
			obstacle = Obstacle{Unsupported, detail}
			continue
		}
		if d.Node == nil {
			d.Node = v
		}
		d.Tolerations = c.lacking(d.Tolerations, v)
	}
	if d.Node == nil {
		return d, obstacle
	}
	for i, name := range pooled {
		if needs := c.demand.requests.Get(name); quantity.Add(c.facts.Use.others(TargetScope(target.Name), name, c.pod.UID), needs) > room[i] && needs > 0 {
			return d, Obstacle{TargetFull, fmt.Sprintf("its nodes have too little %s left", name)}
		}
	}
	if obstacle := c.closeOthers(&d, rescue); obstacle.Reason != "" {
		return d, obstacle
	}
	if obstacle := c.failing(target); obstacle.Reason != "" {
		return d, obstacle
	}
	capped, obstacle := c.capped(d.Node)
	if capped {
		d.Reason = LeftToLeader
	}
	return d, obstacle
}

// pooled are the resources whose use is weighed against all of a target's nodes together.
var pooled = [...]v1.ResourceName{v1.ResourcePods, v1.ResourceCPU, v1.ResourceMemory}

// unfit names what would keep the pod off a node even with the target's tolerations, or returns "".
func (c *candidate) unfit(v *VirtualNode) string {
	if field := v.Limits.Obstacle(c.subjectOn(v.Target)); field != "" {
		return "it cannot run " + field
	}
	if !c.selects(v) {
		return "its nodes do not match spec.nodeSelector or spec.affinity.nodeAffinity"
	}
	if taint, found := untolerated(v, c.pod.Spec.Tolerations, v.tolerations); found {
		return "spec.tolerations does not tolerate the taint " + taint.ToString()
	}
	if field, key := missingTopology(c.pod, v.Node); field != "" {
		return fmt.Sprintf("its nodes lack the label %q, which %s requires", key, field)
	}
	return c.demand.exceeds(v)
}

// subjectOn returns the pod with the labels that a target would add, which a NetworkPolicy may select.
func (c *candidate) subjectOn(target *Target) *provider.Subject {
	if len(target.labels) == 0 {
		return &c.subject
	}
	subject, pod := c.subject, *c.pod
	pod.Labels = map[string]string{}
	for _, e := range target.labels {
		pod.Labels[e.Key] = e.Value
	}
	maps.Copy(pod.Labels, c.pod.Labels)
	subject.Pod = &pod
	return &subject
}

// exceeds names a request that is larger than the whole node, or returns "".
func (d *Demand) exceeds(v *VirtualNode) string {
	for name, amount := range d.requests.All() {
		if has := v.Allocatable.Get(name); amount > has {
			return fmt.Sprintf("resources.requests.%s is %s, and its nodes have %s", name, quantity.Format(name, amount), quantity.Format(name, has))
		}
	}
	return ""
}

func (c *candidate) selects(v *VirtualNode) bool {
	matches, _ := c.affinity.Match(v.Node) // a term that cannot be parsed matches nothing, as in the scheduler
	return matches
}

// untolerated returns a taint that keeps a pod with both lists of tolerations off the node.
func untolerated(v *VirtualNode, own, added []v1.Toleration) (v1.Taint, bool) {
	for _, taint := range v.Node.Spec.Taints {
		if taint.Effect != v1.TaintEffectPreferNoSchedule && !tolerates(own, &taint) && !tolerates(added, &taint) {
			return taint, true
		}
	}
	return v1.Taint{}, false
}

func tolerates(tolerations []v1.Toleration, taint *v1.Taint) bool {
	return corev1helpers.TolerationsTolerateTaint(klog.Background(), tolerations, taint, true)
}

// Opens reports whether a pod's tolerations let it onto the node.
func (v *VirtualNode) Opens(pod *v1.Pod) bool {
	_, found := untolerated(v, pod.Spec.Tolerations, nil)
	return !found
}

// lacking appends the node's tolerations that neither the pod nor list has, unless the pod needs none.
func (c *candidate) lacking(list []v1.Toleration, v *VirtualNode) []v1.Toleration {
	if v.Opens(c.pod) {
		return list
	}
	for _, t := range v.tolerations {
		same := func(o v1.Toleration) bool { return o.MatchToleration(&t) }
		if !slices.ContainsFunc(list, same) && !slices.ContainsFunc(c.pod.Spec.Tolerations, same) {
			list = append(list, t)
		}
	}
	return list
}

// missingTopology finds a label that the scheduler requires a node to have. Anti-affinity requires none.
func missingTopology(pod *v1.Pod, node *v1.Node) (field, key string) {
	for _, t := range pod.Spec.TopologySpreadConstraints {
		if _, ok := node.Labels[t.TopologyKey]; !ok && t.WhenUnsatisfiable == v1.DoNotSchedule {
			return "spec.topologySpreadConstraints", t.TopologyKey
		}
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		for _, t := range a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			if _, ok := node.Labels[t.TopologyKey]; !ok {
				return "spec.affinity.podAffinity", t.TopologyKey
			}
		}
	}
	return "", ""
}

func (c *candidate) failing(target *Target) Obstacle {
	switch resting, backingOff := c.facts.Failures.lookup(target.Name, c.demand.Workload, c.facts.Now); {
	case backingOff:
		return Obstacle{ProviderFailing, fmt.Sprintf("pods of %s have failed at its provider", c.demand.Workload)}
	case resting:
		return Obstacle{ProviderFailing, "it rests, because pods of several namespaces have failed at its provider"}
	}
	return Obstacle{}
}

// capped reports whether any cap applies to the pod on that node, and whether one stands in its way.
func (c *candidate) capped(v *VirtualNode) (bool, Obstacle) {
	caps, err := capsOf(c.pod, c.facts, c.demand.Workload, v.Target)
	if err != nil {
		return true, Obstacle{BadCap, err.Error()}
	}
	share := c.demand.On(v)
	if detail := overCap(c.pod, c.facts, &share, caps); detail != "" {
		return true, Obstacle{CapReached, detail}
	}
	return len(caps) > 0, Obstacle{}
}

// Bars returns what keeps a pod off a virtual node that its tolerations open. It is for a scheduler, which
// checks selectors and room itself. Caps hold for every pod but a DaemonSet's. The provider's limits and
// failures hold for pods that Spillway spilled: the owner of any other pod chose to tolerate the node.
func Bars(pod *v1.Pod, f *Facts, v *VirtualNode) Obstacle {
	if IsDaemon(pod) {
		return Obstacle{}
	}
	c := newCandidate(pod, f)
	if SpilledTo(pod) != "" {
		if v.Target == nil {
			return Obstacle{Unsupported, "it belongs to no target"}
		}
		if field := v.Limits.Obstacle(&c.subject); field != "" {
			return Obstacle{Unsupported, "it cannot run " + field}
		}
		if obstacle := c.failing(v.Target); obstacle.Reason != "" {
			return obstacle
		}
	}
	_, obstacle := c.capped(v)
	return obstacle
}

// SpilledTo returns the name of the target that a pod was spilled to, or "".
func SpilledTo(pod metav1.Object) string { return pod.GetAnnotations()[names.Target] }

// HasSpilled reports whether a pod bears a target's name, and tolerates one of its nodes. The name alone may
// have been copied.
func HasSpilled(pod *v1.Pod, fleet *Fleet) bool {
	target := fleet.Target(SpilledTo(pod))
	return target != nil && slices.ContainsFunc(fleet.Of(target), func(v *VirtualNode) bool { return v.Opens(pod) })
}
