package admission

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/guards"
)

const revisionAnnotation = "deployment.kubernetes.io/revision"

func revisionOf(revision, image string) *appsv1.ReplicaSet {
	rs := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: "web-1", Annotations: map[string]string{revisionAnnotation: revision}},
	}
	rs.Spec.Template.Labels = map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "1"}
	rs.Spec.Template.Spec.Containers = []corev1.Container{{Image: image}}
	return rs
}

func managedBy(rs *appsv1.ReplicaSet, managers ...string) *appsv1.ReplicaSet {
	for _, manager := range managers {
		rs.ManagedFields = append(rs.ManagedFields, metav1.ManagedFieldsEntry{Manager: manager})
	}
	return rs
}

func TestJudgeReplicaSet(t *testing.T) {
	const controller, manager = "system:serviceaccount:kube-system:deployment-controller", "kube-controller-manager"
	for name, tc := range map[string]struct {
		rs   *appsv1.ReplicaSet
		user string
		// stored is the image before an update.
		stored          string
		refused, warned bool
	}{
		"same but for the hash":            {rs: revisionOf("11", "owner-image"), user: controller},
		"changed":                          {rs: revisionOf("11", "other-image"), user: controller, refused: true},
		"changed, at a lower number":       {rs: revisionOf("1", "other-image"), user: controller, refused: true},
		"changed, with shared credentials": {rs: revisionOf("11", "other-image"), user: "system:" + manager, refused: true},
		"changed, with other credentials": {
			rs: managedBy(revisionOf("11", "other-image"), manager), user: "admin", refused: true,
		},
		"changed, with no revision":         {rs: revisionOf("", "other-image"), refused: true},
		"restored":                          {rs: managedBy(revisionOf("9", "other-image"), "restore")},
		"restored above the owner's number": {rs: managedBy(revisionOf("11", "other-image"), manager, "restore")},
		"update that drifts":                {rs: revisionOf("10", "other-image"), stored: "owner-image", warned: true},
		"update that undoes the drift":      {rs: revisionOf("10", "owner-image"), stored: "other-image"},
		"update of an older revision":       {rs: revisionOf("9", "other-image"), stored: "older-image"},
	} {
		t.Run(name, func(t *testing.T) {
			owner := &appsv1.Deployment{
				ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{revisionAnnotation: "10"}},
			}
			owner.Spec.Template.Spec.Containers = []corev1.Container{{Image: "owner-image"}}
			var stored *appsv1.ReplicaSet
			if tc.stored != "" {
				stored = revisionOf("", tc.stored)
			}
			f := guards.ReplicaSet(tc.rs, stored, owner, tc.user)
			message := f.Event
			if (f.Refusal != "") != tc.refused || (f.Warnings != nil) != tc.warned {
				t.Errorf("refusal %q, warnings %q", f.Refusal, f.Warnings)
			}
			if strings.Contains(message, "spec.containers[0].image") != (tc.refused || tc.warned) ||
				strings.Contains(message, "-image") {
				t.Errorf("the message should name the field and no value: %q", message)
			}
			if r, _ := respond(&f, config.Warn); r.refusal != "" || (r.warnings != nil) != (tc.refused || tc.warned) {
				t.Errorf("in warn mode: %+v", r)
			}
		})
	}
}

// The server has no client, so reading a Deployment would panic.
func TestReplicaSetGuardReadsOnlyWhenItMust(t *testing.T) {
	owned := func(apiVersion, kind string, controller bool) *appsv1.ReplicaSet {
		rs := revisionOf("1", "image")
		rs.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: apiVersion, Kind: kind, Name: "web", Controller: &controller},
		}
		return rs
	}
	scaled := owned("apps/v1", "Deployment", true)
	scaled.Spec.Replicas = new(int32(5))
	for name, call := range map[string]guardCall[appsv1.ReplicaSet]{
		"no owner":           {sent: revisionOf("1", "image")},
		"another kind":       {sent: owned("example.com/v1", "Rollout", true)},
		"another group":      {sent: owned("example.com/v1", "Deployment", true)},
		"not its controller": {sent: owned("apps/v1", "Deployment", false)},
		"a scale":            {sent: scaled, stored: owned("apps/v1", "Deployment", true)},
	} {
		call.kind = "ReplicaSet"
		if answer, _ := call.send(t, guardServer(config.Enforce)); !answer.Allowed || answer.Warnings != nil {
			t.Errorf("%s: %v", name, answer)
		}
	}
}
