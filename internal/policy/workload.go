package policy

import (
	"cmp"
	"regexp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Workload names what a pod is a replica of. All revisions of a Deployment are one workload, as are all runs of
// a CronJob. A bare pod is its own.
type Workload struct{ Namespace, Kind, Name string }

// String returns "kind/name".
func (w Workload) String() string { return w.Kind + "/" + w.Name }

// scheduledJob matches the names that a CronJob gives: its own, and the minutes since 1970. A date such as
// 20261225 is too small a number.
var scheduledJob = regexp.MustCompile(`^(.+)-(?:2[7-9]|[3-9]\d)\d{6}$`)

// WorkloadOf reads a pod's workload off its controller reference.
func WorkloadOf(pod *v1.Pod) Workload {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return Workload{pod.Namespace, "Pod", cmp.Or(pod.Name, pod.GenerateName)}
	}
	if owner.Kind == "ReplicaSet" {
		// Deployments and Argo Rollouts name each ReplicaSet after themselves and its template's hash.
		if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok {
			return Workload{pod.Namespace, "Deployment", name}
		}
		if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels["rollouts-pod-template-hash"]); ok {
			return Workload{pod.Namespace, "Rollout", name}
		}
	}
	if owner.Kind == "Job" {
		if match := scheduledJob.FindStringSubmatch(owner.Name); match != nil {
			return Workload{pod.Namespace, "CronJob", match[1]}
		}
	}
	return Workload{pod.Namespace, owner.Kind, owner.Name}
}

// IsDaemon reports whether a DaemonSet controls the pod.
func IsDaemon(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

// IsMirror reports whether the pod stands for one that a kubelet runs from a file.
func IsMirror(pod *v1.Pod) bool {
	_, ok := pod.Annotations[v1.MirrorPodAnnotationKey]
	return ok
}
