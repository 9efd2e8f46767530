package policy

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/names"
)

// Workload names what a pod is a replica of.
type Workload = names.Workload

// WorkloadOf returns a pod's workload, whatever its revision.
func WorkloadOf(pod *v1.Pod) Workload {
	w, _ := names.WorkloadOf(pod)
	return w
}

// Owners returns an object's controller and, for a pod, its workload after that. It is empty if nothing controls it.
func Owners(obj metav1.Object) []Workload {
	ref := metav1.GetControllerOfNoCopy(obj)
	if ref == nil {
		return nil
	}
	owners := []Workload{{Kind: ref.Kind, Namespace: obj.GetNamespace(), Name: ref.Name}}
	if pod, ok := obj.(*v1.Pod); ok {
		owners = append(owners, WorkloadOf(pod))
	}
	return owners
}
