package test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

// drained is the node old, with the Deployment shop/web of one pod that takes a minute to start.
type drained struct {
	*simCluster
	web *appsv1.Deployment
	pod *v1.Pod
}

// withOnePod adds the empty node new as well, unless its resources are empty.
func withOnePod(t *testing.T, c *simCluster, other string, changes ...func(*appsv1.Deployment)) drained {
	t.Helper()
	c.addNodes(t, sandbox.Node("old", "cpu=4"))
	web := sandbox.Deployment(c.addNamespace(t, sandbox.BurstNamespace("shop")), "web", 1, "cpu=1")
	web.Spec.Template.Annotations[sim.StartsIn] = "1m"
	for _, change := range changes {
		change(web)
	}
	c.deploy(t, web)
	if other != "" {
		c.addNodes(t, sandbox.Node("new", other))
	}
	c.waitIndexed(t)
	return drained{c, web, &c.pods(t, "shop", "web")[0]}
}

// drain begins to drain the node. The function that it returns waits for the end, and checks how long that took.
func (c drained) drain(t *testing.T) (ends func(least, most time.Duration)) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	began, done := time.Now(), make(chan error, 1)
	var took time.Duration
	go func() {
		err := c.Drain(ctx, "old")
		took = time.Since(began)
		done <- err
	}()
	return func(least, most time.Duration) {
		t.Helper()
		defer cancel()
		must(t, <-done)
		if t.Logf("the drain took %v", took); took < least || took > most {
			t.Fatalf("want %v to %v", least, most)
		}
	}
}

// endsOn waits until the workload's only pod is ready on a node, and has no trace of a move.
func (c drained) endsOn(t *testing.T, node string) {
	t.Helper()
	c.waitReady(t, "shop", "web", 1)
	eventually(t, func() error {
		var left []string
		for _, p := range c.pods(t, "shop", "web") {
			left = append(left, p.Spec.NodeName+p.Labels[names.Released]+p.Annotations[names.Leaving], p.OwnerReferences[0].Kind)
			left = append(left, fmt.Sprint(len(p.OwnerReferences), *p.OwnerReferences[0].Controller))
		}
		return equal("the pods", strings.Join(left, " "), node+" ReplicaSet 1 true")
	})
}

func (c drained) isHeld(t *testing.T) {
	t.Helper()
	err := c.Evict(t.Context(), c.pod)
	must(t, equal(fmt.Sprint("held, with ", err), apierrors.IsTooManyRequests(err), true))
}

func (c drained) staysPut(t *testing.T) {
	t.Helper()
	version := c.reread(t, c.pod).ResourceVersion
	consistently(t, time.Minute, func() error { return equal("its version", c.reread(t, c.pod).ResourceVersion, version) })
}

const promptly = 15 * time.Second

func TestSimDrainsEnd(t *testing.T) {
	s := production("")

	s.run(t, "after maxWait, if the replacement finds no node", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "")
		ends := c.drain(t)
		eventually(t, func() error { return equal("replacing", c.metric(t, "spillway_leaving_pods", "state=replacing"), 2) })
		ends(5*time.Minute, 5*time.Minute+promptly)
		c.waitEvent(t, "shop", "web", "no replacement was ready within 5m0s")
		c.waitSplit(t, "shop", "web", sandbox.Split{Pending: 1})
	})

	s.run(t, "with no dip, if a node comes meanwhile", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "")
		fewest, ends := c.fewestServing(t, "shop"), c.drain(t)
		consistently(t, 2*time.Minute, func() error { return equal("terminating", isTerminating(c.reread(t, c.pod)), false) })
		c.addNodes(t, sandbox.Node("new", "cpu=1"))
		ends(3*time.Minute, 3*time.Minute+promptly)
		must(t, equal("the fewest ready", fewest(), 1))
	})

	s.run(t, "at once, if a quota has no room for the replacement", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		c.create(t, &v1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "full"},
			Spec: v1.ResourceQuotaSpec{Hard: sandbox.Resources("pods=1")}})
		c.waitQuotasCounted(t, "shop")
		c.drain(t)(0, promptly)
		c.waitEvent(t, "shop", "web", `the quota "full" has too little pods left`)
	})

	s.run(t, "as soon as the replacement crashes", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		ends := c.drain(t)
		c.waitSplit(t, "shop", "web", sandbox.Split{Real: 2})
		pods := c.pods(t, "shop", "web")
		next := &pods[slices.IndexFunc(pods, func(p v1.Pod) bool { return p.UID != c.pod.UID })]
		next.Status.ContainerStatuses = []v1.ContainerStatus{{Name: next.Spec.Containers[0].Name,
			State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
		must(t, c.objects.Status().Update(t.Context(), next))
		ends(0, promptly)
		c.waitEvent(t, "shop", "web", "a replacement cannot start: CrashLoopBackOff")
	})

	s.run(t, "as soon as another webhook refuses the replacement", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		c.addWebhook(t, sandbox.Webhook{Name: "strict", Rule: sandbox.OnCreate("", "pods"), Namespace: "shop",
			Review: func(*admissionv1.AdmissionRequest) (string, error) { return "", errors.New("no new pods") }})
		c.drain(t)(0, promptly+5*time.Second)
		c.waitEvent(t, "shop", "web", "no new pods")
	})

	s.run(t, "soon, if no pod of the namespace can be changed", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		heal, err := c.FailPodUpdates(t.Context(), "shop", 0)
		must(t, err)
		defer heal()
		c.drain(t)(45*time.Second, 45*time.Second+promptly)
	})

	s.run(t, "soon, if another webhook refuses the release", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		onUpdate := sandbox.OnCreate("", "pods")
		onUpdate.Operations = []registrationv1.OperationType{registrationv1.Update}
		c.addWebhook(t, sandbox.Webhook{Name: "labels", Rule: onUpdate, Namespace: "shop",
			Review: func(r *admissionv1.AdmissionRequest) (string, error) {
				if strings.Contains(string(r.Object.Raw), names.Released) {
					return "", errors.New("labels are fixed")
				}
				return "", nil
			}})
		c.drain(t)(0, 30*time.Second)
		c.waitEvent(t, "shop", "web", "the API server refused to move it")
	})

	s.run(t, "with no dip, if the ReplicaSet cannot be read for a while", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		role := &rbacv1.ClusterRole{}
		must(t, c.objects.Get(t.Context(), client.ObjectKey{Name: sandbox.Name}, role))
		rules := role.Rules
		role.Rules = slices.DeleteFunc(slices.Clone(rules), func(r rbacv1.PolicyRule) bool {
			return slices.Contains(r.Resources, "replicasets")
		})
		must(t, c.objects.Update(t.Context(), role))
		fewest, ends := c.fewestServing(t, "shop"), c.drain(t)
		consistently(t, 20*time.Second, c.hasSplit(t, "shop", "web", sandbox.Split{Real: 1}))
		role.Rules = rules
		must(t, c.objects.Update(t.Context(), role))
		ends(80*time.Second, 85*time.Second+promptly)
		must(t, equal("the fewest ready", fewest(), 1))
	})

	s.run(t, "under a budget, however long the pods take in turn", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=8", func(d *appsv1.Deployment) {
			d.Spec.Replicas, d.Spec.Template.Annotations[sim.StartsIn] = new(int32(4)), "80s"
		})
		c.create(t, noneUnavailable(c.web))
		c.waitBudgetsCounted(t, "shop")
		fewest := c.fewestServing(t, "shop")
		c.drain(t)(320*time.Second, 6*time.Minute)
		must(t, equal("the fewest ready", fewest(), 4))
	})

	s.run(t, "with no dip in the midst of a rollout that is stuck", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		c.mergePatch(t, c.web, `{"spec":{"template":{"metadata":{"annotations":{%q:"100h"}}}}}`, sim.StartsIn)
		c.waitSplit(t, "shop", "web", sandbox.Split{Real: 2})
		fewest := c.fewestServing(t, "shop")
		c.drain(t)(time.Minute, time.Minute+promptly)
		must(t, equal("the fewest ready", fewest(), 1))
	})

	s.run(t, "with its spread kept, though only another zone has room", func(t *testing.T, s *simCluster) {
		inZone := func(name, zone string) *v1.Node {
			node := sandbox.Node(name, "cpu=4")
			node.Labels[v1.LabelTopologyZone] = zone
			return node
		}
		s.addNodes(t, inZone("old", "a"), inZone("other", "b"))
		web := sandbox.Deployment(s.addNamespace(t, sandbox.BurstNamespace("shop")), "web", 2, "cpu=1")
		web.Spec.Template.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: v1.LabelTopologyZone, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: web.Spec.Selector,
		}}
		s.create(t, noneUnavailable(web))
		s.deploy(t, web)
		s.waitBudgetsCounted(t, "shop")
		ends := drained{simCluster: s}.drain(t)
		s.waitSplit(t, "shop", "web", sandbox.Split{Real: 2, Pending: 1})
		s.addNodes(t, inZone("new", "a"))
		ends(0, time.Minute)
		s.waitOn(t, "shop", "web", map[string]int{"new": 1, "other": 1})
	})

	for name, change := range map[string]func(*appsv1.Deployment){
		"Recreate": func(d *appsv1.Deployment) { recreated(d) },
		"no surge": func(d *appsv1.Deployment) {
			d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{
				MaxSurge: new(intstr.FromInt(0)), MaxUnavailable: new(intstr.FromInt(1))}
		},
		"a pod that has opted out": func(d *appsv1.Deployment) { d.Spec.Template.Labels[names.Burst] = names.Disabled },
	} {
		s.run(t, "at once, for "+name, func(t *testing.T, s *simCluster) {
			c := withOnePod(t, s, "cpu=4", change)
			must(t, c.Evict(t.Context(), c.pod))
		})
	}
}

func TestSimDrainsEndWhateverBecomesOfSpillway(t *testing.T) {
	s := production("")

	s.run(t, "its leader is killed", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		fewest, ends := c.fewestServing(t, "shop"), c.drain(t)
		c.killLeaderWhen(t, "a pod is released", func() bool { return len(c.labelled(t, "shop", names.Released)) == 1 })
		ends(time.Minute, time.Minute+promptly)
		c.endsOn(t, "new")
		must(t, equal("the fewest ready", fewest(), 1))
	})

	s.run(t, "its leader is killed just before", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		c.leader(t).Kill()
		fewest := c.fewestServing(t, "shop")
		c.drain(t)(time.Minute, 2*time.Minute)
		c.endsOn(t, "new")
		must(t, equal("the fewest ready", fewest(), 1))
	})

	s.run(t, "it is down", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		ends := c.drain(t)
		c.waitReleased(t, "shop", 1)
		restore := c.Outage()
		ends(0, promptly)
		must(t, restore(t.Context()))
		c.endsOn(t, "new")
	})

	s.run(t, "it is frozen", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		ends := c.drain(t)
		c.waitReleased(t, "shop", 1)
		for _, r := range c.Replicas() {
			defer r.Freeze()()
		}
		ends(0, promptly+5*time.Second)
	})

	s.run(t, "the drain is called off while it is down", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "")
		must(t, c.Cordon(t.Context(), "old", true))
		c.isHeld(t)
		c.waitReleased(t, "shop", 1)
		restore := c.Outage()
		must(t, errors.Join(c.Cordon(t.Context(), "old", false), restore(t.Context())))
		c.endsOn(t, "old")
		must(t, equal("it is the same pod", c.pods(t, "shop", "web")[0].UID, c.pod.UID))
	})
}

func TestSimWhoeverEvicts(t *testing.T) {
	s := production("")

	s.run(t, "a call that is never repeated", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=16")
		fewest := c.fewestServing(t, "shop")
		c.isHeld(t)
		eventually(t, c.says(t, "explain -n shop "+c.pod.Name, "it has to leave its node"))
		c.endsOn(t, "new")
		eventually(t, c.says(t, "explain -n shop "+c.pod.Name, "evicted by Spillway", "its replacement is ready"))
		must(t, equal("the fewest ready", fewest(), 1))
	})

	s.run(t, "the same, with no room: the pod stays, and the next call passes", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "", func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Containers[0].Resources.Requests = sandbox.Resources("cpu=3")
			d.Spec.ProgressDeadlineSeconds = new(int32(80))
		})
		c.isHeld(t)
		c.waitEvent(t, "shop", "web", "ReplacementFailed")
		c.waitSplit(t, "shop", "web", sandbox.Split{Real: 1})
		eventually(t, c.says(t, "status", "failed: a replacement was not ready within 1m20s"))
		must(t, c.says(t, "explain -n shop "+c.pod.Name, "it was to leave its node, and it could not be replaced")())
		c.staysPut(t)
		must(t, c.Evict(t.Context(), c.pod))
	})

	s.run(t, "a caller that asks for all pods at once, through both replicas", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=16", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(4)) })
		var calls errgroup.Group
		for _, pod := range c.pods(t, "shop", "web") {
			calls.Go(func() error { return c.Evict(t.Context(), &pod) })
		}
		must(t, equal("one was held", apierrors.IsTooManyRequests(calls.Wait()), true))
		must(t, equal("held", c.metric(t, "spillway_eviction_decisions_total", "action=hold"), 1))
		must(t, equal("passed to the leader", c.metric(t, "spillway_passed_reviews_total", "result=answered") > 0, true))
	})

	s.run(t, "an uncordon calls the move off, and the next drain starts afresh", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		fewest := c.fewestServing(t, "shop")
		must(t, c.Cordon(t.Context(), "old", true))
		c.isHeld(t)
		c.waitReleased(t, "shop", 1)
		must(t, c.Cordon(t.Context(), "old", false))
		c.endsOn(t, "old")
		c.staysPut(t)
		c.drain(t)(time.Minute, time.Minute+promptly)
		must(t, equal("the fewest ready", fewest(), 1))
	})

	s.run(t, "Cluster Autoscaler gives up, and finds the node empty next time", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		fewest := c.fewestServing(t, "shop")
		must(t, c.Taint(t.Context(), "old", sandbox.RemovedTaint, true))
		c.waitReleased(t, "shop", 1)
		// It would give up at once on a node with a pod that no ReplicaSet controls.
		must(t, equal("safe to evict", c.reread(t, c.pod).Annotations[safeToEvict], "true"))
		c.isHeld(t)
		eventually(t, func() error {
			return equal("noted", strings.Contains(c.reread(t, c.pod).Annotations[names.Leaving], "heldAt"), true)
		})
		must(t, c.Taint(t.Context(), "old", sandbox.RemovedTaint, false))
		c.endsOn(t, "new")
		must(t, equal("the fewest ready", fewest(), 1))
	})

	s.run(t, "the descheduler moves one pod at a time", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "")
		for _, name := range []string{"api", "mail"} {
			c.deploy(t, sandbox.Deployment("shop", name, 1, "cpu=1"))
		}
		c.addNodes(t, sandbox.Node("new", "cpu=16"))
		for _, app := range []string{"web", "api", "mail"} {
			err := c.DriverFor("descheduler").Evict(t.Context(), &c.pods(t, "shop", app)[0])
			must(t, equal("held", apierrors.IsTooManyRequests(err), true))
		}
		c.endsOn(t, "new")
		must(t, c.hasEvicted(t, 1)())
	})

	s.run(t, "a failure for a single call does not count against a later drain", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		quota := &v1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "full"},
			Spec: v1.ResourceQuotaSpec{Hard: sandbox.Resources("pods=1")}}
		c.create(t, quota)
		c.waitQuotasCounted(t, "shop")
		c.isHeld(t)
		c.waitEvent(t, "shop", "web", "ReplacementFailed")
		must(t, errors.Join(c.objects.Delete(t.Context(), quota), c.Cordon(t.Context(), "old", true)))
		consistently(t, time.Minute, c.hasSplit(t, "shop", "web", sandbox.Split{Real: 1}))
		fewest := c.fewestServing(t, "shop")
		c.drain(t)(time.Minute, time.Minute+promptly)
		must(t, equal("the fewest ready", fewest(), 1))
	})

	s.run(t, "a pod whose labels are written back is not left over", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=16")
		c.isHeld(t)
		c.waitReleased(t, "shop", 1)
		const hash = appsv1.DefaultDeploymentUniqueLabelKey
		c.mergePatch(t, c.pod, `{"metadata":{"labels":{%q:%q,%q:null}}}`, hash, c.pod.Labels[hash], names.Released)
		c.endsOn(t, "new")
	})

	s.run(t, "a dry run starts nothing", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		must(t, c.Client.CoreV1().Pods("shop").EvictV1(t.Context(), &policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: "shop", Name: c.pod.Name},
			DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}))
		c.staysPut(t)
		c.isHeld(t)
	})

	for _, settings := range []string{"drain: {mode: warn}", "burst: {mode: warn}"} {
		s.with(settings).run(t, "with "+settings+" it only says so", func(t *testing.T, s *simCluster) {
			c := withOnePod(t, s, "cpu=4")
			must(t, c.Taint(t.Context(), "old", sandbox.RemovedTaint, true))
			c.staysPut(t)
			must(t, c.Evict(t.Context(), c.pod))
			c.waitEvent(t, "shop", "web", "WouldHoldEviction")
			must(t, equal("counted", c.metric(t, "spillway_eviction_decisions_total", "action=would_hold"), 1))
		})
	}
}

const safeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"

func TestSimLeavingEarly(t *testing.T) {
	s := production("")

	s.run(t, "not for a cordon", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		must(t, c.Cordon(t.Context(), "old", true))
		c.staysPut(t)
	})

	s.with("burst: {moveBack: false}").run(t, "for a notice, with nothing held", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		must(t, c.Taint(t.Context(), "old", sandbox.NoticeTaint, true))
		c.waitReleased(t, "shop", 1)
		must(t, c.Evict(t.Context(), c.pod))
		c.endsOn(t, "new")
	})

	s.withVirtualNode().run(t, "for an autoscaler, once its new node is there", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "")
		fewest := c.fewestServing(t, "shop")
		must(t, c.Taint(t.Context(), "old", "karpenter.sh/disrupted", true))
		consistently(t, time.Minute, c.hasSplit(t, "shop", "web", sandbox.Split{Real: 1}))
		c.addNodes(t, sandbox.Node("new", "cpu=1"))
		c.endsOn(t, "new")
		must(t, equal("the fewest ready", fewest(), 1))
	})

	s.run(t, "and back, if the autoscaler changes its mind", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4")
		must(t, c.Taint(t.Context(), "old", "karpenter.sh/disrupted", true))
		c.waitReleased(t, "shop", 1)
		must(t, c.Taint(t.Context(), "old", "karpenter.sh/disrupted", false))
		c.endsOn(t, "old")
		must(t, equal("its annotations", fmt.Sprint(c.reread(t, c.pod).Annotations), fmt.Sprint(c.pod.Annotations)))
	})

	s.run(t, "not for a pod that is not to be disrupted", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=4", func(d *appsv1.Deployment) {
			d.Spec.Template.Annotations["karpenter.sh/do-not-disrupt"] = "true"
		})
		must(t, c.Taint(t.Context(), "old", "karpenter.sh/disrupted", true))
		consistently(t, time.Minute, c.hasSplit(t, "shop", "web", sandbox.Split{Real: 1}))
	})

	s.run(t, "never onto a node that is leaving, even if the pod tolerates that", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "cpu=1", func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
		})
		c.addNodes(t, sandbox.Node("roomy", "cpu=64"))
		must(t, errors.Join(c.Cordon(t.Context(), "roomy", true), c.Taint(t.Context(), "old", sandbox.NoticeTaint, true)))
		c.endsOn(t, "new")
	})

	s.withVirtualNode().run(t, "and home to that node, once it stays after all", func(t *testing.T, s *simCluster) {
		c := withOnePod(t, s, "", func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
		})
		c.drain(t)(time.Minute, time.Minute+promptly)
		must(t, errors.Join(c.hasSplit(t, "shop", "web", sandbox.Split{Virtual: 1})(), c.Cordon(t.Context(), "old", false)))
		c.waitReleased(t, "shop", 1)
		c.endsOn(t, "old")
	})
}

var lastPods = flag.Int("last-pods", 150, "how many workloads of one replica are drained at once")

func TestSimDrainingManyLastPods(t *testing.T) {
	production("").withoutCap().play(t, func(t *testing.T, c *simCluster) {
		nodes := *lastPods / 10
		ns := c.scene(t, sandbox.BurstNamespace("fleet"), nodes, "cpu=10")
		for i := range *lastPods {
			c.create(t, sandbox.Deployment(ns, fmt.Sprint("app-", i), 1, "cpu=1"))
		}
		c.waitReady(t, ns, "", *lastPods)
		c.addNodes(t, sandbox.Nodes("next", nodes, "cpu=10")...)
		c.waitIndexed(t)
		began := time.Now()
		var drains errgroup.Group
		for i := range nodes {
			drains.Go(func() error { return c.Drain(t.Context(), fmt.Sprint("fleet-", i+1)) })
		}
		must(t, drains.Wait())
		t.Logf("the drains took %v", time.Since(began))
		passed := func(reason string) float64 {
			return c.metric(t, "spillway_eviction_decisions_total", "action=pass", "reason="+reason)
		}
		must(t, equal("pods that went unreplaced", passed("NotBegun")+passed("MaxWait")+passed("ReplacementFailed"), 0))
		must(t, equal("released", int(c.metric(t, "spillway_move_back_steps_total", "step=released")), *lastPods))
	})
}

func TestSimDrainingAHundredNodes(t *testing.T) {
	production("").play(t, func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("fleet"), 100, "cpu=4")
		for i := range 20 {
			c.create(t, sandbox.Deployment(ns, fmt.Sprint("app-", i), 15, "cpu=1"))
		}
		c.waitReady(t, ns, "", 300)
		// Each workload gets one more pod, on a node that stays.
		for i := range 100 {
			must(t, c.Cordon(t.Context(), fmt.Sprint("fleet-", i+1), true))
		}
		c.addNodes(t, sandbox.Nodes("next", 100, "cpu=4")...)
		for i := range 20 {
			must(t, c.Scale(t.Context(), ns, fmt.Sprint("app-", i), 16))
		}
		c.waitReady(t, ns, "", 320)
		c.waitIndexed(t)

		before := len(c.History().Requests)
		var drains errgroup.Group
		for i := range 100 {
			drains.Go(func() error { return c.Drain(t.Context(), fmt.Sprint("fleet-", i+1)) })
		}
		must(t, drains.Wait())
		evictions := 0
		for _, r := range c.History().Requests[before:] {
			if r.Resource == "pods/eviction" {
				evictions++
				must(t, r.Err)
			} else if r.User == sandbox.ServeUser && r.Namespace == ns {
				t.Errorf("Spillway called %s %s", r.Verb, r.Resource)
			}
		}
		must(t, equal("evictions", evictions, 300))
		must(t, equal("reviews", c.metric(t, "spillway_eviction_decisions_total", "action=pass", "reason=Spared"), 300))
	})
}
