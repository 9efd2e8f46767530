// Package workload knows what pods are replicas of: their owners and revisions, how a rollout or a move of theirs is
// getting on, their disruption budgets, and what their owners have asked for.
package workload

import (
	"cmp"
	"regexp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/names"
)

// Workload names what a pod is a replica of. All revisions of a Deployment are one workload, as are all runs of
// a CronJob. A bare pod is its own.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// String returns "kind/name".
func (w Workload) String() string { return w.Kind + "/" + w.Name }

// Qualified returns "kind namespace/name".
func (w Workload) Qualified() string { return w.Kind + " " + w.Namespace + "/" + w.Name }

// Compare orders workloads by namespace, kind and name.
func (w Workload) Compare(o Workload) int {
	return cmp.Or(cmp.Compare(w.Namespace, o.Namespace), cmp.Compare(w.Kind, o.Kind), cmp.Compare(w.Name, o.Name))
}

// scheduledJob matches the names that a CronJob gives: its own, and the minutes since 1970. A date such as
// 20261225 is too small a number.
var scheduledJob = regexp.MustCompile(`^(.+)-(?:2[7-9]|[3-9]\d)\d{6}$`)

// Of returns a pod's workload, whatever its revision.
func Of(pod *v1.Pod) Workload {
	w, _ := WithRevision(pod)
	return w
}

// WithRevision reads a pod's workload off its controller reference. revision is its template's hash if the workload
// runs two revisions side by side in a rollout, and otherwise empty.
func WithRevision(pod *v1.Pod) (_ Workload, revision string) {
	if hash := ReleasedHash(pod); hash != "" {
		if name, ok := strings.CutSuffix(pod.GenerateName, "-"+hash+"-"); ok {
			return Workload{"Deployment", pod.Namespace, name}, hash
		}
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return Workload{"Pod", pod.Namespace, cmp.Or(pod.Name, pod.GenerateName)}, ""
	}
	if owner.Kind == "ReplicaSet" {
		// Deployments and Argo Rollouts name each ReplicaSet after themselves and its template's hash.
		for _, by := range [...]struct{ kind, label string }{
			{"Deployment", appsv1.DefaultDeploymentUniqueLabelKey}, {"Rollout", rolloutHashLabel},
		} {
			if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[by.label]); ok {
				return Workload{by.kind, pod.Namespace, name}, pod.Labels[by.label]
			}
		}
	}
	if owner.Kind == "Job" {
		if match := scheduledJob.FindStringSubmatch(owner.Name); match != nil {
			return Workload{"CronJob", pod.Namespace, match[1]}, ""
		}
	}
	return Workload{owner.Kind, pod.Namespace, owner.Name}, ""
}

// ControllerOf returns the controller that would replace a pod. A released one has none.
func ControllerOf(pod *v1.Pod) *metav1.OwnerReference {
	if ReleasedHash(pod) != "" {
		return nil
	}
	return metav1.GetControllerOfNoCopy(pod)
}

// ReleasedHash returns the pod-template-hash of a pod that has been released from its ReplicaSet, and otherwise "".
func ReleasedHash(pod *v1.Pod) string {
	hash := pod.Labels[hashLabel]
	if hash == "" {
		return pod.Labels[names.Released]
	}
	// Something may have written its labels back. Its ReplicaSet still cannot adopt it.
	if refs := pod.OwnerReferences; len(refs) > 1 {
		controller := metav1.GetControllerOfNoCopy(pod)
		if controller != nil && controller.Kind == "Deployment" && pod.GenerateName == controller.Name+"-"+hash+"-" {
			return hash
		}
	}
	return ""
}

// Owners returns an object's controller and, for a pod, its workload after that. It is empty if nothing controls it.
func Owners(obj metav1.Object) []Workload {
	ref := metav1.GetControllerOfNoCopy(obj)
	if ref == nil {
		return nil
	}
	owners := []Workload{{Kind: ref.Kind, Namespace: obj.GetNamespace(), Name: ref.Name}}
	if pod, ok := obj.(*v1.Pod); ok {
		owners = append(owners, Of(pod))
	}
	return owners
}
