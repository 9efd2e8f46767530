package capacity

import (
	"encoding/binary"
	"hash/maphash"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
)

// Request is what a pod asks of a node. It shares the pod's tolerations and selectors, which must not change
// while it is in use.
type Request struct {
	use usage
	// displaces is set if the pod may preempt placeholders.
	displaces bool
	priority  int32
	// grouped is set if the scheduler binds the pod only together with others.
	grouped   bool
	scheduler string
	revision  revisionKey
	// unmodelled names a field that the fit also depends on, or is empty.
	unmodelled string

	tolerations []v1.Toleration
	selection   selection
	// Equal keys stand for equal constraints. selectionKey is zero if the pod selects every node.
	tolerationKey, selectionKey digest

	claimKey claimKey
}

// selection is how a pod picks nodes.
type selection struct {
	nodeName string
	labels   map[string]string
	required *v1.NodeSelector
}

// NewRequest reads a pod. The API server's defaults, such as requests from limits, must have been applied.
func NewRequest(pod *v1.Pod) Request {
	spec := &pod.Spec
	r := Request{
		use:         usageOf(pod),
		displaces:   !IsPlaceholder(pod) && (spec.PreemptionPolicy == nil || *spec.PreemptionPolicy != v1.PreemptNever),
		priority:    corev1helpers.PodPriority(pod),
		grouped:     spec.SchedulingGroup != nil,
		scheduler:   schedulerOf(pod),
		revision:    revisionOf(pod),
		unmodelled:  unmodelled(spec),
		tolerations: spec.Tolerations,
		selection:   selection{nodeName: spec.NodeName, labels: spec.NodeSelector},
		claimKey:    ticketOf(pod),
	}
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil {
		r.selection.required = a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	r.dropCostlyConstraints()
	r.tolerationKey, r.selectionKey = digestTolerations(r.tolerations), r.selection.digest()
	return r
}

// dropCostlyConstraints leaves out what would take long to test on every node, as the index is locked meanwhile.
// Then more nodes pass, so NoFit stays right.
func (r *Request) dropCostlyConstraints() {
	const mostItems, mostValues, tooMany = 128, 10_000, "more constraints than are checked"
	items, values := len(r.selection.labels), 0
	if required := r.selection.required; required != nil {
		for _, term := range required.NodeSelectorTerms {
			items += 1 + len(term.MatchExpressions) + len(term.MatchFields)
			for _, e := range term.MatchExpressions {
				values += len(e.Values)
			}
		}
	}
	if items > mostItems || values > mostValues {
		r.selection.labels, r.selection.required, r.unmodelled = nil, nil, tooMany
	}
	if len(r.tolerations) > mostItems {
		r.tolerations, r.unmodelled = []v1.Toleration{{Operator: v1.TolerationOpExists}}, tooMany
	}
	if len(r.use.ports) > mostItems {
		r.use.ports, r.unmodelled = r.use.ports[:mostItems], tooMany
	}
}

// Resources returns the amounts asked for.
func (r *Request) Resources() Resources { return r.use.Resources }

// Displaces reports whether the pod may take the room of placeholders, by preempting them.
func (r *Request) Displaces() bool { return r.displaces }

// IsPlaceholder reports whether a pod only holds room for others, by having a negative priority.
func IsPlaceholder(pod *v1.Pod) bool { return pod.Spec.Priority != nil && *pod.Spec.Priority < 0 }

func unmodelled(spec *v1.PodSpec) string {
	for i := range spec.Volumes {
		// All but these are attached, counted against a node's limit, or exclusive.
		if v := &spec.Volumes[i].VolumeSource; v.Projected == nil && v.ConfigMap == nil && v.Secret == nil && v.EmptyDir == nil &&
			v.HostPath == nil && v.DownwardAPI == nil && v.Image == nil && v.NFS == nil && v.CSI == nil && *v != (v1.VolumeSource{}) {
			return "persistent volumes"
		}
	}
	if a := spec.Affinity; a != nil {
		if a.PodAffinity != nil && len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 {
			return "required pod affinity"
		}
		if a.PodAntiAffinity != nil && len(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 {
			return "required pod anti-affinity"
		}
	}
	for i := range spec.TopologySpreadConstraints {
		if spec.TopologySpreadConstraints[i].WhenUnsatisfiable == v1.DoNotSchedule {
			return "required topology spread"
		}
	}
	if len(spec.ResourceClaims) > 0 {
		return "resource claims"
	}
	return ""
}

// digest is a keyed hash of 128 bits. As a cache key it has a fixed size, however large the pod's affinity is.
type digest [2]uint64

func digestOf(text []byte) digest {
	return digest{maphash.Bytes(seeds[0], text), maphash.Bytes(seeds[1], text)}
}

// appendFields writes each string after its length, so that no two lists read the same.
func appendFields(text []byte, fields ...string) []byte {
	text = binary.AppendUvarint(text, uint64(len(fields)))
	for _, f := range fields {
		text = append(binary.AppendUvarint(text, uint64(len(f))), f...)
	}
	return text
}

func digestTolerations(tolerations []v1.Toleration) digest {
	text := make([]byte, 0, 256)
	for i := range tolerations {
		t := &tolerations[i]
		text = appendFields(text, t.Key, string(t.Operator), t.Value, string(t.Effect))
	}
	return digestOf(text)
}

func (s *selection) digest() digest {
	if s.nodeName == "" && len(s.labels) == 0 && s.required == nil {
		return digest{}
	}
	text := appendFields(make([]byte, 0, 256), s.nodeName)
	if s.required != nil {
		text = binary.AppendUvarint(text, uint64(len(s.required.NodeSelectorTerms)))
		for _, term := range s.required.NodeSelectorTerms {
			for _, list := range [...][]v1.NodeSelectorRequirement{term.MatchExpressions, term.MatchFields} {
				text = binary.AppendUvarint(text, uint64(len(list)))
				for _, r := range list {
					text = appendFields(appendFields(text, r.Key, string(r.Operator)), r.Values...)
				}
			}
		}
	}
	sum := digestOf(text)
	for key, value := range s.labels { // added up, because a map has no order
		d := digestOf(appendFields(text[:0], key, value))
		sum[0], sum[1] = sum[0]+d[0], sum[1]+d[1]
	}
	return sum
}
