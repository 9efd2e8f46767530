package admission

// A Deployment's ReplicaSet must be created with the Deployment's pod template. The Deployment controller knows its
// ReplicaSets by their templates alone, so if a webhook changes each one, the controller creates them without end.

import (
	"context"
	"fmt"
	"maps"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/fielddiff"
)

const (
	revisionAnnotation = "deployment.kubernetes.io/revision"
	// ownerTimeout leaves time to answer before the API server gives up on the webhook.
	ownerTimeout = 2 * time.Second
	driftRemedy  = "make it mutate Pods or the Deployment instead of ReplicaSets, then run: kubectl rollout restart"
)

func (s *server) inspectReplicaSet(ctx context.Context, req *request[appsv1.ReplicaSet]) finding {
	rs := req.Object
	ref := metav1.GetControllerOfNoCopy(rs)
	if ref == nil || ref.Kind != "Deployment" || ref.APIVersion != appsv1.SchemeGroupVersion.String() {
		return finding{}
	}
	update := req.Operation == admissionv1.Update
	if update && len(templateDiff(&req.OldObject.Spec.Template, &rs.Spec.Template)) == 0 {
		return finding{}
	}

	// Read live: a cache would lag behind every rollout.
	ctx, cancel := context.WithTimeout(ctx, ownerTimeout)
	defer cancel()
	owner, err := s.Client.AppsV1().Deployments(req.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return finding{}
	case err != nil:
		return finding{unchecked: fmt.Errorf("cannot read its Deployment: %w", err)}
	case owner.UID != ref.UID:
		return finding{}
	}

	found, message := judgeReplicaSet(rs, owner, req.UserInfo.Username, update)
	if message != "" {
		found.report = func() { s.Events.Event(owner, corev1.EventTypeWarning, "ReplicaSetTemplateDrift", message) }
	}
	return found
}

// judgeReplicaSet judges a new ReplicaSet, or an update that changed its template.
func judgeReplicaSet(rs *appsv1.ReplicaSet, owner *appsv1.Deployment, username string, update bool) (f finding, message string) {
	fields := templateDiff(&owner.Spec.Template, &rs.Spec.Template)
	if len(fields) == 0 || (!update && isHistory(rs, username)) {
		return finding{}, ""
	}
	differs := fmt.Sprintf("the pod template of ReplicaSet %s differs from that of Deployment %s in %s", rs.Name, owner.Name, fields)
	remedy := fmt.Sprintf("%s deployment/%s -n %s", driftRemedy, owner.Name, owner.Namespace)
	if update {
		message = "after this update, " + differs + ", so the Deployment controller will not recognise it. If a webhook did this, " + remedy
		return finding{warnings: []string{message}}, message
	}
	message = differs + ". The Deployment may just have changed, in which case its controller tries again. " +
		"Otherwise a webhook changes ReplicaSets, and the controller would create them without end: " + remedy
	return finding{refusal: message}, message
}

// isHistory reports whether a new ReplicaSet is a past revision, as a restore creates. Its number cannot tell,
// because the controller numbers a restored Deployment from 1 again.
func isHistory(rs *appsv1.ReplicaSet, username string) bool {
	return rs.Annotations[revisionAnnotation] != "" && !byDeploymentController(rs, username)
}

// byDeploymentController errs towards false, which lets the ReplicaSet through.
func byDeploymentController(rs *appsv1.ReplicaSet, username string) bool {
	if username == "system:serviceaccount:kube-system:deployment-controller" || username == "system:kube-controller-manager" {
		return true
	}
	// Under other credentials it is known as the only field manager. A restore may bring that entry back, but adds its own.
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
