package test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

// surgeUnderCap runs a surge of 100 on room for 60, in a namespace whose cap is 30.
func (c *cluster) surgeUnderCap(t *testing.T, namespace *v1.Namespace) (web *appsv1.Deployment) {
	t.Helper()
	ns := c.roomFor60(t, namespace)
	failed, peak := c.everSeen(t, ns, failedScheduling), c.peakOnVirtual(t, ns)
	web = sandbox.Deployment(ns, "web", 100, "cpu=400m")
	c.create(t, web)
	c.waitSplit(t, ns, "web", sandbox.Split{Real: 60, Virtual: 30, Pending: 10})
	c.waitHeld(t, "CapReached", 10)
	everFailed := failed()
	placedLate := slices.DeleteFunc(c.pods(t, ns, "web"), func(p v1.Pod) bool {
		return p.Spec.NodeName == "" || !everFailed.Has(p.UID)
	})
	atMost(t, "placed pods that failed scheduling", len(placedLate), 5)
	must(t, equal("most pods on the virtual node", peak(), 30))
	return web
}

func TestSimCapsAtAdmission(t *testing.T) {
	s := production("burst: {defaultLimit: pods=30}").withoutCap().withVirtualNode()

	for _, name := range []string{"leader", "follower", "both"} {
		s.run(t, "a surge whose reviews go to "+name, func(t *testing.T, c *simCluster) {
			leader, follower := leaderAndFollower[*sim.Replica](t, c.cluster)
			c.SendReviewsTo(map[string]*sim.Replica{"leader": leader, "follower": follower}[name])
			web := c.surgeUnderCap(t, sandbox.BurstNamespace(name))

			labelled, err := c.Client.CoreV1().Pods(name).List(t.Context(),
				metav1.ListOptions{LabelSelector: "spillway.dev/spilled=true"})
			must(t, err)
			spilled := slices.DeleteFunc(c.pods(t, name, ""), func(p v1.Pod) bool { return !toleratesVirtual(&p) })
			must(t, equal("labelled pods", len(labelled.Items), len(spilled)))

			// This is the search of "kubectl describe".
			eventually(t, func() error {
				events, err := c.Client.CoreV1().Events(name).SearchWithContext(t.Context(), scheme.Scheme, web)
				must(t, err)
				var times int32
				for _, e := range events.Items {
					if e.Reason == "SpillHeld" && strings.Contains(e.Message, "the cap pods=30") {
						times += e.Count
					}
				}
				return equal("holds reported on the Deployment", times, 1)
			})
		})
	}

	s.run(t, "a place is kept for a pod that a later webhook holds up", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, annotatedNamespace("slow", names.BurstLimit, "pods=1"), 1, "cpu=1")
		reached, release := make(chan struct{}), make(chan struct{})
		c.addWebhook(t, sandbox.Webhook{Name: "zz-slow", Rule: sandbox.OnCreate("", "pods"), Namespace: ns,
			Review: func(r *admissionv1.AdmissionRequest) (string, error) {
				if r.Name == "slow" {
					close(reached)
					<-release
				}
				return "", nil
			}})
		created := make(chan error)
		go func() { created <- c.objects.Create(t.Context(), sandbox.Pod(ns, "slow", "cpu=2")) }()
		<-reached
		func() {
			defer close(release)
			c.create(t, sandbox.Pod(ns, "second", "cpu=2"))
			consistently(t, 6*time.Second, c.hasSplit(t, ns, "", sandbox.Split{Pending: 1}))
		}()
		must(t, <-created)
		c.waitSplit(t, ns, "slow", sandbox.Split{Virtual: 1})
		c.waitEvent(t, ns, "second", "the cap pods=1")
	})

	s.run(t, "a later webhook's sidecar counts against the cap", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, annotatedNamespace("sidecar", names.BurstLimit, "cpu=5"), 1, "cpu=1")
		c.addInjector(t, ns, "cpu=1")
		wantSpilled(t, c.admit(t, sandbox.Pod(ns, "first", "cpu=2")), "lacks cpu")
		second := c.admit(t, sandbox.Pod(ns, "second", "cpu=2"))
		wantKept(t, second)
		must(t, equal("marks of a spill", second.Labels[names.Spilled]+second.Annotations[names.Target], ""))
		c.waitEvent(t, ns, "second", "has no room for 3 more")
		c.waitSplit(t, ns, "", sandbox.Split{Virtual: 1, Pending: 1})
	})

	s.with("burst: {mode: warn, defaultLimit: pods=30}").
		run(t, "warn mode reports what enforce would do", func(t *testing.T, c *simCluster) {
			ns := c.roomFor60(t, sandbox.BurstNamespace("warn"))
			c.deploy(t, sandbox.Deployment(ns, "web", 60, "cpu=400m"))
			must(t, c.Scale(t.Context(), ns, "web", 106))
			c.waitSplit(t, ns, "web", sandbox.Split{Real: 60, Pending: 46})
			reported := func() error {
				var spills, holds int
				for _, e := range c.events(t, ns, "web-") {
					if e.Reason == "WouldSpill" {
						spills++
					} else if strings.Contains(e.Message, "would be held") {
						holds++
					}
				}
				return errors.Join(equal("would spill", spills, 30), equal("would be held", holds, 16))
			}
			eventually(t, reported)
			consistently(t, time.Second, reported)
			must(t, errors.Join(
				equal("spills at admission", c.metric(t, "spillway_spill_decisions_total", "stage=admission", "action=spill"), 30),
				equal("pods counted on the target", c.metric(t, "spillway_virtual_pods"), 0)))
		})
}

// It needs Options.ClientCA, which turns away a follower that the leader does not know.
func replicasKnowEachOtherByTheirCertificate(t *testing.T, c *sandboxCluster) {
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	_, follower := leaderAndFollower[*sandbox.Replica](t, c.cluster)
	c.SendReviewsTo(follower)
	defer c.SendReviewsTo(nil)
	c.surgeUnderCap(t, cappedNamespace("by-certificate", "pods=30"))
}

func TestSimSpillBeforePreempting(t *testing.T) {
	production("").withVirtualNode().play(t, func(t *testing.T, c *simCluster) {
		victims := c.roomFor60(t, sandbox.PlainNamespace("victims"))
		c.deploy(t, sandbox.Deployment(victims, "web", 55, "cpu=400m"))
		evicted := c.everSeen(t, victims, isTerminating)

		ns := c.addNamespace(t, sandbox.BurstNamespace("rolling"))
		c.grant(t, ns)
		rolling := withSurge(deploymentWith(ns, "api", 5, "cpu=400m", ofClass("high")), 5)
		c.deploy(t, rolling)

		namespaces := []*v1.Namespace{sandbox.BurstNamespace("cap"), annotatedNamespace("grace", names.Grace, "1h")}
		for _, namespace := range namespaces {
			ns := c.addNamespace(t, namespace)
			c.grant(t, ns)
			c.create(t, deploymentWith(ns, "urgent", 5, "cpu=2", ofClass("high")))
			c.waitSplit(t, ns, "urgent", sandbox.Split{Virtual: 5})
		}

		// It spills in place of waiting for room, too.
		must(t, c.Restart(t.Context(), ns, "api"))
		c.waitRolledOut(t, rolling)
		c.waitSplit(t, ns, "api", sandbox.Split{Virtual: 5})
		atMost(t, "pods evicted", len(evicted()), 0)
	})
}
