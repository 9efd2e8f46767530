package fit

import (
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
)

// Request is what a pod asks of a node. It shares the pod's labels, tolerations and selectors, which must not change
// while it is in use.
type Request struct {
	namespace string
	uid       types.UID
	use       Usage
	// displaces is set if the pod may preempt placeholders.
	displaces bool
	priority  int32
	// unmodelled names a field that the fit also depends on, or is empty.
	unmodelled string

	tolerations []v1.Toleration
	selection   selection
	order       Order
	// Equal keys stand for equal tolerations.
	tolerationKey digest
	features      []string

	labels                 map[string]string
	spreads                []spread
	affinity, antiAffinity termList
	// ignoresPods is set if no spread or affinity between pods is checked, not even that of other pods.
	ignoresPods bool
}

// selection is how a pod picks nodes.
type selection struct {
	nodeName string
	labels   map[string]string
	required *v1.NodeSelector
	// Equal keys stand for equal selections. It is zero if every node is selected.
	key digest
}

func newSelection(nodeName string, labels map[string]string, required *v1.NodeSelector) selection {
	s := selection{nodeName: nodeName, labels: labels, required: required}
	s.key = s.digest()
	return s
}

// isStored reports whether the API server has finished changing a new pod.
func isStored(pod *v1.Pod) bool { return !pod.CreationTimestamp.IsZero() }

// NewRequest reads a pod. The API server's defaults, such as requests from limits, must have been applied.
func NewRequest(pod *v1.Pod) (r Request) {
	r.Read(pod)
	return r
}

// Read is NewRequest into a zero Request. Copying one takes a twentieth of a check.
func (r *Request) Read(pod *v1.Pod) {
	spec := &pod.Spec
	r.namespace, r.uid, r.labels = pod.Namespace, pod.UID, pod.Labels
	r.use, r.features = usageOf(pod), featuresOf(pod)
	r.readNodeChoice(spec)
	r.priority, r.displaces = corev1helpers.PodPriority(pod), !IsPlaceholder(pod) && !NeverPreempts(pod)
	// No scheduler sees a pod that names its node.
	r.ignoresPods = spec.NodeName != ""
	if !r.ignoresPods {
		r.spreads, r.affinity, r.antiAffinity = spreadsOf(pod), affinityOf(pod), antiAffinityOf(pod)
	}
	if len(spec.ResourceClaims) > 0 {
		r.unmodelled = "resource claims"
	}
	r.dropCostlyConstraints()
	r.digestNodeChoice()
}

func (r *Request) readNodeChoice(spec *v1.PodSpec) {
	r.tolerations, r.selection.nodeName, r.selection.labels = spec.Tolerations, spec.NodeName, spec.NodeSelector
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil {
		r.selection.required = a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
}

func (r *Request) digestNodeChoice() {
	r.tolerationKey, r.selection.key = digestTolerations(r.tolerations), r.selection.digest()
}

// Resources returns the amounts asked for.
func (r *Request) Resources() Resources { return r.use.Resources }

// Usage returns what the pod would take from its node.
func (r *Request) Usage() *Usage { return &r.use }

// Priority returns the pod's priority.
func (r *Request) Priority() int32 { return r.priority }

// Displaces reports whether the pod may take the room of placeholders, by preempting them.
func (r *Request) Displaces() bool { return r.displaces }

// IsPlaceholder reports whether a pod only holds room for others, by having a negative priority.
func IsPlaceholder(pod *v1.Pod) bool { return pod.Spec.Priority != nil && *pod.Spec.Priority < 0 }

// NeverPreempts reports whether a pod waits for room, whatever its priority.
func NeverPreempts(pod *v1.Pod) bool {
	return pod.Spec.PreemptionPolicy != nil && *pod.Spec.PreemptionPolicy == v1.PreemptNever
}

// DependsOnPods reports whether it matters which pods a node has, beyond their requests: the pod has a required spread,
// a required affinity or anti-affinity to pods, or a host port.
func (r *Request) DependsOnPods() bool { return r.selectsPods() || len(r.use.ports) > 0 }

func (r *Request) selectsPods() bool { return len(r.spreads)+len(r.affinity)+len(r.antiAffinity) > 0 }

// WithoutPreempting returns the request of the same pod with no right to placeholders' room.
func (r *Request) WithoutPreempting() *Request {
	waiting := *r
	waiting.displaces = false
	return &waiting
}

// SameNeeds reports whether two pods take the same room, and are allowed on the same nodes if no other pod is there.
func (r *Request) SameNeeds(o *Request) bool {
	sameNodes := r.tolerationKey == o.tolerationKey && r.selection.key == o.selection.key && r.order == o.order &&
		slices.Equal(r.features, o.features)
	return sameNodes && r.displaces == o.displaces && r.use.Equal(&o.use)
}

func (r *Request) traits() traits { return traitsOf(r.namespace, r.labels, r.antiAffinity) }

// Shape stands for what a pod asks of a node. Pods of one shape and namespace get one verdict, unless their own labels
// set them apart.
type Shape digest

// Shape returns the request's shape.
func (r *Request) Shape() Shape {
	text := appendFields(make([]byte, 0, 512), r.unmodelled, string(r.affinity), string(r.antiAffinity))
	text = fmt.Append(text, r.use, r.displaces, r.priority, r.tolerationKey, r.selection.key)
	text = fmt.Append(text, r.features, r.spreads)
	return Shape(digestOf(text))
}

// digest is a keyed hash of 128 bits. As a cache key it has a fixed size, however large the pod's affinity is.
type digest [2]uint64

func (d *digest) add(o digest) { d[0], d[1] = d[0]+o[0], d[1]+o[1] }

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
		sum.add(digestOf(appendFields(text[:0], key, value)))
	}
	return sum
}
