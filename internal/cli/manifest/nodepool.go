package manifest

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// KarpenterGroup is the API group of a NodePool.
const KarpenterGroup = "karpenter.sh"

// NodePool is Karpenter's. Its own type would bring all of Karpenter's dependencies.
type NodePool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              runtime.RawExtension `json:"spec"`
	Status            runtime.RawExtension `json:"status"`
}

// DeepCopyObject implements runtime.Object.
func (p *NodePool) DeepCopyObject() runtime.Object {
	return &NodePool{p.TypeMeta, *p.DeepCopy(), *p.Spec.DeepCopy(), *p.Status.DeepCopy()}
}
