package test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

func TestSimReplicaSetGuard(t *testing.T) {
	s := simulation{Options: sim.Options{Replicas: 1}}.after(func(t *testing.T, c *simCluster) {
		c.addNodes(t, sandbox.Nodes("real", 2, "")...)
	})
	for _, mode := range []string{"disabled", "warn"} {
		s.with(guardSettings(mode)).run(t, "ReplicaSets explode in mode "+mode, func(t *testing.T, c *simCluster) {
			replicaSetsExplode(t, c.cluster, "explode")
			must(t, equal("it warned", c.guardActions(t, "replicaSets", "warned") > 0, mode == "warn"))
		})
	}
	for name, story := range map[string]func(*testing.T, *cluster){
		"ordinary rollouts are unaffected":                  ordinaryRolloutsAreUnaffected,
		"a webhook that changes both alike raises no alarm": aWebhookThatChangesBothAlikeRaisesNoAlarm,
		"a Deployment is restored with its history":         deploymentIsRestored,
	} {
		s.with(guardSettings("enforce")).run(t, name, func(t *testing.T, c *simCluster) { story(t, c.cluster) })
	}
}

const injectedValue = "injected-value"

// webApp is a Deployment of two pods that has rolled out, beside a webhook that can be told to mutate ReplicaSets.
type webApp struct {
	*cluster
	namespace string
	mutating  atomic.Bool
}

func newWebApp(t *testing.T, c *cluster, namespace string) *webApp {
	app := &webApp{cluster: c, namespace: c.addNamespace(t, sandbox.PlainNamespace(namespace))}
	rule := sandbox.OnCreate("apps", "replicasets")
	rule.Operations = append(rule.Operations, registrationv1.Update)
	c.addWebhook(t, sandbox.Webhook{
		Name: "mutator", Rule: rule, Namespace: namespace,
		Review: func(*admissionv1.AdmissionRequest) (string, error) {
			if !app.mutating.Load() {
				return "", nil
			}
			return `[{"op":"add","path":"/spec/template/spec/containers/0/env","value":[{"name":"A","value":"` +
				injectedValue + `"}]}]`, nil
		},
	})
	c.create(t, sandbox.Deployment(namespace, "web", 2, "cpu=10m"))
	app.waitRolledOut(t)
	return app
}

func (a *webApp) deployment(t *testing.T) *appsv1.Deployment {
	t.Helper()
	d, err := a.Client.AppsV1().Deployments(a.namespace).Get(t.Context(), "web", metav1.GetOptions{})
	must(t, err)
	return d
}

func (a *webApp) replicaSets(t *testing.T) []appsv1.ReplicaSet {
	t.Helper()
	list, err := a.Client.AppsV1().ReplicaSets(a.namespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	return list.Items
}

func (a *webApp) patch(t *testing.T, spec string) {
	t.Helper()
	_, err := a.Client.AppsV1().Deployments(a.namespace).
		Patch(t.Context(), "web", types.MergePatchType, []byte(`{"spec":`+spec+`}`), metav1.PatchOptions{})
	must(t, err)
}

// restart is what kubectl rollout restart does. Going back to an earlier mark is a rollback.
func (a *webApp) restart(t *testing.T, mark int) {
	t.Helper()
	a.patch(t, fmt.Sprintf(`{"template":{"metadata":{"annotations":{"kubectl.kubernetes.io/restartedAt":"%d"}}}}`, mark))
}

func (a *webApp) waitRolledOut(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		d := a.deployment(t)
		n, s := *d.Spec.Replicas, d.Status
		return errors.Join(equal("observed generation", s.ObservedGeneration, d.Generation),
			equal("all, updated and available replicas",
				[3]int32{s.Replicas, s.UpdatedReplicas, s.AvailableReplicas}, [3]int32{n, n, n}))
	})
}

// provoke starts the incident: the scale is an update, in which the webhook changes the template.
func (a *webApp) provoke(t *testing.T) {
	a.mutating.Store(true)
	must(t, a.Scale(t.Context(), a.namespace, "web", 3))
}

func replicaSetsExplode(t *testing.T, c *cluster, namespace string) {
	app := newWebApp(t, c, namespace)
	began := time.Now()
	app.provoke(t)
	eventually(t, func() error { return equal("20 ReplicaSets or more", len(app.replicaSets(t)) >= 20, true) })
	t.Logf("%d ReplicaSets after %v", len(app.replicaSets(t)), time.Since(began))
	app.mutating.Store(false)
}

func replicaSetsDoNotExplode(t *testing.T, c *cluster) {
	app := newWebApp(t, c, "held")
	running, refusals := c.pods(t, app.namespace, "web"), c.guardActions(t, "replicaSets", "refused")
	app.provoke(t)

	var message string
	eventually(t, func() error {
		conditions := app.deployment(t).Status.Conditions
		i := slices.IndexFunc(conditions, func(c appsv1.DeploymentCondition) bool {
			return c.Reason == "ReplicaSetCreateError"
		})
		if i < 0 {
			return fmt.Errorf("no refusal among %v", conditions)
		}
		message = conditions[i].Message
		return nil
	})
	parts := []string{
		"spec.containers[0].env", "may just have changed", "mutate Pods or the Deployment", "rollout restart deployment/web",
	}
	for _, part := range parts {
		if !strings.Contains(message, part) || strings.Contains(message, injectedValue) {
			t.Errorf("the condition should say %q, and give no value: %s", part, message)
		}
	}
	c.waitEvent(t, app.namespace, "web", "after this update")
	eventually(t, func() error {
		return equal("five refusals or more", c.guardActions(t, "replicaSets", "refused") >= refusals+5, true)
	})
	must(t, equal("ReplicaSets", len(app.replicaSets(t)), 1))
	for _, pod := range running {
		must(t, c.objects.Get(t.Context(), client.ObjectKeyFromObject(&pod), &pod))
		must(t, equal("deletion of "+pod.Name, pod.DeletionTimestamp, nil))
	}

	must(t, c.Scale(t.Context(), app.namespace, "web", 4))
	c.waitReady(t, app.namespace, "web", 4)

	app.mutating.Store(false)
	app.restart(t, 1)
	app.waitRolledOut(t)
}

// The webhook comes after the Deployment, so the older ReplicaSet gets the toleration only as it is scaled down.
func aWebhookThatChangesBothAlikeRaisesNoAlarm(t *testing.T, c *cluster) {
	app, warnings := newWebApp(t, c, "alike"), c.guardActions(t, "replicaSets", "warned")
	rule := sandbox.OnCreate("apps", "replicasets")
	rule.Operations, rule.Resources = append(rule.Operations, registrationv1.Update), append(rule.Resources, "deployments")
	c.addWebhook(t, sandbox.Webhook{
		Name: "tolerates", Rule: rule, Namespace: app.namespace,
		Review: func(*admissionv1.AdmissionRequest) (string, error) {
			return `[{"op":"add","path":"/spec/template/spec/tolerations","value":[{"key":"a","operator":"Exists"}]}]`, nil
		},
	})
	app.patch(t, `{"template":{"spec":{"containers":[{"name":"app","image":"next"}]}}}`)
	app.waitRolledOut(t)
	for _, set := range app.replicaSets(t) {
		must(t, equal("tolerations of "+set.Name, len(set.Spec.Template.Spec.Tolerations), 1))
	}
	must(t, equal("warnings", c.guardActions(t, "replicaSets", "warned"), warnings))
}

func ordinaryRolloutsAreUnaffected(t *testing.T, c *cluster) {
	refusals := c.guardActions(t, "replicaSets", "refused")
	app := newWebApp(t, c, "ordinary")
	for _, mark := range []int{1, 2, 1} {
		app.restart(t, mark)
		app.waitRolledOut(t)
	}
	app.patch(t, `{"paused":true}`)
	app.restart(t, 3)
	must(t, c.Scale(t.Context(), app.namespace, "web", 3))
	c.waitReady(t, app.namespace, "web", 3)
	app.patch(t, `{"paused":false}`)
	app.waitRolledOut(t)
	must(t, equal("ReplicaSets", len(app.replicaSets(t)), 4))

	// A restore brings back an old revision.
	sets := app.replicaSets(t)
	first := slices.IndexFunc(sets, func(rs appsv1.ReplicaSet) bool {
		return rs.Annotations["deployment.kubernetes.io/revision"] == "1"
	})
	old := &sets[first]
	must(t, c.objects.Delete(t.Context(), old))
	old.ResourceVersion, old.UID = "", ""
	c.create(t, old.DeepCopy())

	// With no revision it is refused, unless its owner is something else or is gone.
	create := func(change func(*metav1.OwnerReference)) error {
		rs := old.DeepCopy()
		rs.Name, rs.Annotations = "other", nil
		change(&rs.OwnerReferences[0])
		return c.objects.Create(t.Context(), rs, client.DryRunAll)
	}
	if err := create(func(*metav1.OwnerReference) {}); err == nil || !strings.Contains(err.Error(), "differs") {
		t.Errorf("got %v, want a refusal", err)
	}
	must(t, create(func(o *metav1.OwnerReference) { o.APIVersion, o.Kind = "example.com/v1", "Rollout" }))
	must(t, create(func(o *metav1.OwnerReference) { o.Name = "gone" }))
	must(t, create(func(o *metav1.OwnerReference) { o.UID = "an-earlier-web" }))
	must(t, equal("refusals", c.guardActions(t, "replicaSets", "refused"), refusals))

	for mark := range 10 {
		app.restart(t, 10+mark)
	}
	app.waitRolledOut(t)
	t.Logf("10 rapid edits converged after %v refusals", c.guardActions(t, "replicaSets", "refused")-refusals)
}

// The controller resets a restored Deployment to revision 1 before the tool brings back its ReplicaSets.
func deploymentIsRestored(t *testing.T, c *cluster) {
	const revision = "deployment.kubernetes.io/revision"
	saved := newWebApp(t, c, "saved")
	for mark := range 2 {
		saved.restart(t, mark)
		saved.waitRolledOut(t)
	}
	d, sets := saved.deployment(t), saved.replicaSets(t)
	latest := d.Annotations[revision]
	must(t, equal("saved revision", latest, "3"))

	app := &webApp{cluster: c, namespace: c.addNamespace(t, sandbox.PlainNamespace("restored"))}
	d.Namespace, d.ResourceVersion, d.UID = app.namespace, "", ""
	c.create(t, d)
	app.waitRolledOut(t)
	d = app.deployment(t)
	must(t, equal("restored revision", d.Annotations[revision], "1"))
	for _, rs := range sets {
		if rs.Annotations[revision] != latest {
			rs.Namespace, rs.ResourceVersion, rs.UID, rs.OwnerReferences[0].UID = app.namespace, "", "", d.UID
			c.create(t, &rs)
		}
	}
	eventually(t, func() error { return equal("revision", app.deployment(t).Annotations[revision], latest) })
	must(t, equal("ReplicaSets", len(app.replicaSets(t)), 3))
}
