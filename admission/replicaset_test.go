package admission

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/config"
)

func revisionOf(revision, image string) *appsv1.ReplicaSet {
	rs := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: "web-1", Annotations: map[string]string{revisionAnnotation: revision}}}
	rs.Spec.Template.Labels = map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "1"}
	rs.Spec.Template.Spec.Containers = []corev1.Container{{Image: image}}
	return rs
}

func TestJudgeReplicaSet(t *testing.T) {
	for name, tc := range map[string]struct {
		rs              *appsv1.ReplicaSet
		paused, update  bool
		refused, warned bool
	}{
		"same but for the hash":        {rs: revisionOf("11", "owner-image")},
		"changed":                      {rs: revisionOf("11", "other-image"), refused: true},
		"changed, at the same number":  {rs: revisionOf("10", "other-image"), refused: true},
		"changed, with no revision":    {rs: revisionOf("", "other-image"), refused: true},
		"older revision":               {rs: revisionOf("9", "other-image")},
		"last revision of a paused":    {rs: revisionOf("10", "other-image"), paused: true},
		"update that drifts":           {rs: revisionOf("10", "other-image"), update: true, warned: true},
		"update that undoes the drift": {rs: revisionOf("10", "owner-image"), update: true},
	} {
		t.Run(name, func(t *testing.T) {
			owner := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{revisionAnnotation: "10"}}}
			owner.Spec.Template.Spec.Containers = []corev1.Container{{Image: "owner-image"}}
			owner.Spec.Paused = tc.paused
			f, message := judgeReplicaSet(tc.rs, owner, tc.update)
			if (f.refusal != "") != tc.refused || (f.warnings != nil) != tc.warned {
				t.Errorf("refusal %q, warnings %q", f.refusal, f.warnings)
			}
			if strings.Contains(message, "spec.containers[0].image") != (tc.refused || tc.warned) || strings.Contains(message, "-image") {
				t.Errorf("the message should name the field and no value: %q", message)
			}
			if r, _ := f.respond(config.Warn); r.refusal != "" || (r.warnings != nil) != (tc.refused || tc.warned) {
				t.Errorf("in warn mode: %+v", r)
			}
		})
	}
}

// The server has no client, so reading a Deployment would panic.
func TestReplicaSetGuardReadsOnlyWhenItMust(t *testing.T) {
	owned := func(apiVersion, kind string, controller bool) *appsv1.ReplicaSet {
		rs := revisionOf("1", "image")
		rs.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "web", Controller: &controller}}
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
