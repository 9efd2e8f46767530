package fit

import (
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"
)

// This file mirrors the scheduler's VolumeBinding filter. A bound claim needs a node in its volume's affinity. One that
// waits for its first consumer needs a node where its class provisions, unless a volume that exists could serve it.

const (
	attachLimits  = "attach limits"
	unknownClaims = "a volume claim that is not bound, or not at hand"
)

// claimRef is a pod's volume claim. An ephemeral one must belong to the pod.
type claimRef struct {
	name      string
	ephemeral bool
	owner     types.UID
}

// volumesOf also reports whether the pod has a volume of its own that is attached to its node.
func volumesOf(pod *v1.Pod) (claims []claimRef, attached bool) {
	for i := range pod.Spec.Volumes {
		switch v := &pod.Spec.Volumes[i]; {
		case v.Projected != nil, v.ConfigMap != nil, v.Secret != nil, v.EmptyDir != nil, v.HostPath != nil,
			v.DownwardAPI != nil, v.Image != nil, v.NFS != nil, v.CSI != nil:
		case v.PersistentVolumeClaim != nil:
			claims = append(claims, claimRef{name: v.PersistentVolumeClaim.ClaimName})
		case v.Ephemeral != nil:
			claims = append(claims, claimRef{ephemeral.VolumeClaimName(pod, v), true, pod.UID})
		case v.VolumeSource != v1.VolumeSource{}:
			attached = true
		}
	}
	return claims, attached
}

// claim returns a claim that the pod can use.
func (s *storage) claim(namespace string, ref claimRef) (VolumeClaim, bool) {
	c, ok := s.claims[types.NamespacedName{Namespace: namespace, Name: ref.name}]
	return c, ok && !c.unusable && (!ref.ephemeral || c.owner != "" && c.owner == ref.owner)
}

func (x *Index) addVolumes(q *query, r *Request) {
	s := &x.storage
	for _, ref := range r.volumes {
		c, ok := s.claim(q.namespace, ref)
		v, hasVolume := s.volumes[c.volume]
		class := s.classes[c.class]
		name := "the claim " + strconv.Quote(ref.name)
		switch {
		case ok && c.bound && hasVolume:
			if v.counted || v.opaque || c.exclusive {
				q.unmodelled = attachLimits + " and other limits of its volumes"
			}
			name = "the volume " + v.name + " of " + name
			q.rules = append(q.rules, rule{kind: volumeAffinity, nodes: x.selected(&v.nodes), name: name})
		case ok && c.volume == "" && class.waitsForConsumer:
			q.unmodelled = attachLimits + " and storage capacity"
			if c.selectedNode != "" {
				selected := newSelection(c.selectedNode, nil, nil)
				q.rules = append(q.rules, rule{kind: volumeTopology, nodes: x.selected(&selected), name: name})
			}
			if c.selectedNode != "" || s.hasVolumes && s.offered[offer{class: c.class}]+s.offered[offer{c.class, c.key}] == 0 {
				q.rules = append(q.rules, rule{kind: volumeTopology, nodes: x.selected(&class.nodes), name: name})
			}
		default:
			q.unmodelled = unknownClaims
		}
	}
}

// UnboundClaim returns the name of a pod's first volume claim that is not bound to a volume whose nodes the index
// knows.
func (x *Index) UnboundClaim(r *Request) (name string, found bool) {
	if len(r.volumes) == 0 {
		return "", false
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, ref := range r.volumes {
		c, ok := x.storage.claim(r.namespace, ref)
		if v, hasVolume := x.storage.volumes[c.volume]; !ok || !c.bound || !hasVolume || v.opaque {
			return ref.name, true
		}
	}
	return "", false
}

// SharesClaims reports whether pods on two nodes could use some volume claims at the same time.
func (x *Index) SharesClaims(namespace string, claims ...string) bool {
	if len(claims) == 0 {
		return true
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return !slices.ContainsFunc(claims, func(name string) bool {
		c, _ := x.storage.claim(namespace, claimRef{name: name})
		return !c.shared
	})
}

// SharesVolumes is SharesClaims for those that a pod's replacement would use too.
func (x *Index) SharesVolumes(r *Request) bool {
	return !slices.ContainsFunc(r.volumes, func(ref claimRef) bool {
		return !ref.ephemeral && !x.SharesClaims(r.namespace, ref.name)
	})
}

// HasDisk reports whether a pod names a volume that is attached to its node, and not through a claim.
func HasDisk(spec *v1.PodSpec) bool {
	_, attached := volumesOf(&v1.Pod{Spec: v1.PodSpec{Volumes: spec.Volumes}})
	return attached
}
