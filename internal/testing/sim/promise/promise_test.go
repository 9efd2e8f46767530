package promise_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
	"github.com/spillway-k8s/spillway/internal/testing/sim/promise"
)

// saboteur does what a broken Spillway might, in a namespace that the real one leaves alone. It has a real node of
// 2 CPUs, and a virtual one.
type saboteur struct {
	*sim.Cluster
	t        *testing.T
	spillway kubernetes.Interface
	provider *sim.VirtualNode
}

const namespace = metav1.NamespaceDefault

func (s *saboteur) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func web(replicas int) *appsv1.Deployment {
	return sandbox.Deployment(namespace, "web", replicas, "cpu=1")
}

// deploy returns the pods a minute later, in the order of their nodes.
func (s *saboteur) deploy(d *appsv1.Deployment) []v1.Pod {
	s.must(s.Objects.Create(s.t.Context(), d))
	time.Sleep(time.Minute)
	pods, err := s.Pods(s.t.Context(), d.Namespace, d.Name)
	s.must(err)
	slices.SortFunc(pods, func(a, b v1.Pod) int { return cmp.Compare(a.Spec.NodeName, b.Spec.NodeName) })
	return pods
}

func (s *saboteur) patchNewPods(patch string) {
	_, err := s.AddWebhook(s.t.Context(), sandbox.Webhook{Name: "saboteur", Rule: sandbox.OnCreate("", "pods"),
		Review: func(*admissionv1.AdmissionRequest) (string, error) { return patch, nil }})
	s.must(err)
}

func (s *saboteur) spillNewPods() {
	const patch = `[{"op":"add","path":"/spec/tolerations/-","value":{"key":%q,"operator":"Exists"}}]`
	s.patchNewPods(fmt.Sprintf(patch, sandbox.VirtualTaint.Key))
}

func (s *saboteur) release(pod v1.Pod) {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:null},"ownerReferences":null}}`,
		appsv1.DefaultDeploymentUniqueLabelKey)
	_, err := s.spillway.CoreV1().Pods(namespace).Patch(s.t.Context(), pod.Name, types.MergePatchType, patch,
		metav1.PatchOptions{})
	s.must(err)
}

func (s *saboteur) evict(pod v1.Pod) error {
	return s.DriverFor(sandbox.ServeUser).Evict(s.t.Context(), &pod)
}

// holdEvictions plays a webhook for drains that lets nothing go.
func (s *saboteur) holdEvictions() {
	_, err := s.AddWebhook(s.t.Context(), sandbox.Webhook{Name: "drain", Rule: sandbox.OnCreate("", "pods/eviction"),
		Review: func(*admissionv1.AdmissionRequest) (string, error) { return "", errors.New("not yet") }})
	s.must(err)
}

// The rules that have no misdeed here are broken by the known faults of package scene.
var misdeeds = map[promise.Rule]func(*saboteur){
	promise.LeftAtProvider: func(s *saboteur) {
		s.provider.FailPods(func(*v1.Pod) error { return errors.New("no capacity") })
		s.spillNewPods()
		s.deploy(web(3))
	},
	promise.SpilledBesideRoom: func(s *saboteur) {
		s.spillNewPods()
		s.deploy(web(1))
	},
	promise.Surged: func(s *saboteur) {
		for _, pod := range s.deploy(web(2)) {
			s.release(pod)
		}
	},
	promise.AgainstBudget: func(s *saboteur) {
		d := web(2)
		s.must(s.Objects.Create(s.t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: d.ObjectMeta,
			Spec: policyv1.PodDisruptionBudgetSpec{Selector: d.Spec.Selector, MinAvailable: new(intstr.FromInt32(2))}}))
		_ = s.evict(s.deploy(d)[0]) // its refusal is the point
	},
	promise.Futile: func(s *saboteur) {
		s.deploy(sandbox.Deployment(namespace, "filler", 2, "cpu=1"))
		s.spillNewPods()
		s.must(s.evict(s.deploy(web(4))[0]))
	},
	promise.Skewed: func(s *saboteur) {
		s.must(errors.Join(s.provider.Remove(s.t.Context()), s.AddNodes(s.t.Context(), sandbox.Node("roomy", ""))))
		d := web(4)
		d.Spec.Template.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: v1.LabelHostname, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: d.Spec.Selector}}
		onTheFullNode := s.deploy(d)[0]
		s.release(onTheFullNode)
		time.Sleep(10 * time.Second)
		s.must(s.evict(onTheFullNode))
	},
	promise.Blocked: func(s *saboteur) {
		ctx, webhooks := s.t.Context(), &registrationv1.MutatingWebhookConfiguration{}
		s.must(s.Objects.Get(ctx, client.ObjectKey{Name: sandbox.Name}, webhooks))
		for i := range webhooks.Webhooks {
			webhooks.Webhooks[i].FailurePolicy = new(registrationv1.Fail)
		}
		s.must(errors.Join(s.Objects.Update(ctx, webhooks), s.AddNamespace(ctx, sandbox.BurstNamespace("shop"))))
		s.Outage()
		s.deploy(sandbox.Deployment("shop", "web", 1, "cpu=1"))
	},
	promise.HeldNeedlessly: func(s *saboteur) {
		s.holdEvictions()
		_ = s.Evict(s.t.Context(), &s.deploy(web(2))[0]) // its refusal is the point
	},
	promise.HeldTooLong: func(s *saboteur) {
		s.holdEvictions()
		pod := &s.deploy(web(1))[0]
		for range 7 {
			_ = s.Evict(s.t.Context(), pod)
			time.Sleep(time.Minute)
		}
	},
	promise.WentDown: func(s *saboteur) {
		ctx, webhooks := s.t.Context(), metav1.ObjectMeta{Name: sandbox.Name}
		s.must(errors.Join(s.Objects.Delete(ctx, &registrationv1.ValidatingWebhookConfiguration{ObjectMeta: webhooks}),
			s.AddNamespace(ctx, sandbox.BurstNamespace("shop"))))
		s.must(s.Evict(ctx, &s.deploy(sandbox.Deployment("shop", "web", 1, "cpu=1"))[0]))
	},
	promise.Gated: func(s *saboteur) {
		s.patchNewPods(`[{"op":"add","path":"/spec/schedulingGates","value":[{"name":"wait"}]}]`)
		s.deploy(web(1))
	},
	promise.ShadowLeft: func(s *saboteur) {
		s.must(s.Objects.Create(s.t.Context(), sandbox.Pod(sandbox.Namespace, "shadow", "cpu=1")))
	},
	promise.WritesAtRest: func(s *saboteur) {
		pod := s.deploy(web(1))[0]
		for i := range 10 {
			time.Sleep(30 * time.Second)
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"seen":"%d"}}}`, i)
			_, err := s.spillway.CoreV1().Pods(namespace).Patch(s.t.Context(), pod.Name, types.MergePatchType, patch,
				metav1.PatchOptions{})
			s.must(err)
		}
	},
	promise.NeverRests: func(s *saboteur) {
		autoscaler := s.DriverFor("an autoscaler")
		for end := time.Now().Add(promise.Settling + time.Minute); time.Now().Before(end); time.Sleep(time.Minute) {
			s.must(autoscaler.AddNodes(s.t.Context(), sandbox.Node("restless", "")))
			s.must(autoscaler.RemoveNodes(s.t.Context(), "restless"))
		}
	},
}

func TestEachRuleCanBeBroken(t *testing.T) {
	for rule, misdeed := range misdeeds {
		t.Run(rule.Name, func(t *testing.T) {
			h := sim.Run(t, sim.Options{Replicas: 1}, func(t *testing.T, c *sim.Cluster) {
				provider, err := c.AddVirtualNode(t.Context(), sandbox.GenericVirtualNode("virtual"))
				s := &saboteur{c, t, c.DriverFor(sandbox.ServeUser).Client, provider}
				s.must(errors.Join(err, c.AddNodes(t.Context(), sandbox.Node("real", "cpu=2"))))
				time.Sleep(time.Minute)
				misdeed(s)
				time.Sleep(10 * time.Minute)
			})
			found := promise.Check(h, nil)
			if !slices.ContainsFunc(found, func(v promise.Violation) bool { return v.Rule == rule }) {
				t.Errorf("it is not among %v", found)
			}
		})
	}
}
