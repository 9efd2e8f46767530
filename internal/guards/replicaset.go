package guards

import (
	"fmt"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/guards/fielddiff"
)

const (
	revisionAnnotation = "deployment.kubernetes.io/revision"
	driftRemedy        = "make it mutate Pods or the Deployment instead of ReplicaSets, then run: kubectl rollout restart"
)

// DeploymentToCheck returns the Deployment to compare a ReplicaSet with, or nil if the write needs no check.
func DeploymentToCheck(sent, stored *appsv1.ReplicaSet) *metav1.OwnerReference {
	ref := metav1.GetControllerOfNoCopy(sent)
	if ref == nil || ref.Kind != "Deployment" || ref.APIVersion != appsv1.SchemeGroupVersion.String() ||
		stored != nil && len(templateDiff(&stored.Spec.Template, &sent.Spec.Template)) == 0 {
		return nil
	}
	return ref
}

// ReplicaSet checks a new ReplicaSet, or an update that changed the stored one's template.
func ReplicaSet(rs, stored *appsv1.ReplicaSet, owner *appsv1.Deployment, username string) Finding {
	fields, update := templateDiff(&owner.Spec.Template, &rs.Spec.Template), stored != nil
	// An older revision differed from the Deployment already, and nothing depends on its template.
	if len(fields) == 0 || !update && isHistory(rs, username) ||
		update && len(templateDiff(&owner.Spec.Template, &stored.Spec.Template)) > 0 {
		return Finding{}
	}
	differs := fmt.Sprintf("the pod template of ReplicaSet %s differs from that of Deployment %s in %s",
		rs.Name, owner.Name, fields)
	remedy := fmt.Sprintf("%s deployment/%s -n %s", driftRemedy, owner.Name, owner.Namespace)
	if update {
		message := "after this update, " + differs +
			", so the Deployment controller will not recognise it. If a webhook did this, " + remedy
		return Finding{Warnings: []string{message}, Event: message}
	}
	message := differs + ". The Deployment may just have changed, in which case its controller tries again. " +
		"Otherwise a webhook changes ReplicaSets, and the controller would create them without end: " + remedy
	return Finding{Refusal: message, Event: message}
}

// isHistory reports whether a new ReplicaSet is a past revision, as a restore creates. Its number cannot tell,
// because the controller numbers a restored Deployment from 1 again.
func isHistory(rs *appsv1.ReplicaSet, username string) bool {
	return rs.Annotations[revisionAnnotation] != "" && !byDeploymentController(rs, username)
}

// byDeploymentController errs towards false, which lets the ReplicaSet through.
func byDeploymentController(rs *appsv1.ReplicaSet, username string) bool {
	if username == "system:serviceaccount:kube-system:deployment-controller" ||
		username == "system:kube-controller-manager" {
		return true
	}
	// Under other credentials it is known as the only field manager. A restore may bring that entry back, but adds its
	// own.
	return len(rs.ManagedFields) == 1 && rs.ManagedFields[0].Manager == "kube-controller-manager"
}

// templateDiff compares as the Deployment controller does.
func templateDiff(a, b *corev1.PodTemplateSpec) fielddiff.Paths {
	return fielddiff.Between(withoutHash(*a), withoutHash(*b))
}

func withoutHash(t corev1.PodTemplateSpec) corev1.PodTemplateSpec {
	t.Labels = maps.Clone(t.Labels)
	delete(t.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
	return t
}
