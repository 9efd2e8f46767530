package test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

// One replica and no cap, since these count its claims.
func TestSimSpill(t *testing.T) {
	s := simulation{Options: sim.Options{Replicas: 1}}.after(func(t *testing.T, c *simCluster) {
		virtual := sandbox.GenericVirtualNode("virtual")
		virtual.Status.Allocatable["nvidia.com/gpu"] = sandbox.Resources("n=100")["n"]
		virtual.Status.Capacity = virtual.Status.Allocatable
		delete(virtual.Labels, v1.LabelHostname) // so that pods which must be apart can share it
		c.addVirtualNode(t, virtual)
	})

	s.run(t, "a surge fills the real nodes and spills the rest", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("surge"), 6, "cpu=4")
		failed := c.everSeen(t, ns, failedScheduling)
		c.create(t, sandbox.Deployment(ns, "web", 100, "cpu=400m,memory=100Mi"))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 60, Virtual: 40})
		atMost(t, "pods that failed scheduling", len(failed()), 8)
		eventually(t, func() error { return equal("claims", c.metric(t, "spillway_claims"), 0) })
	})

	s.run(t, "every container counts", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("containers"), 1, "cpu=1")
		pod := sandbox.Pod(ns, "two", "cpu=600m")
		pod.Spec.Containers = append(pod.Spec.Containers, sandbox.Container("second", "cpu=600m"))
		wantSpilled(t, c.admit(t, pod), "1 node lacks cpu: needs 1.2, most free 1")
		c.waitSplit(t, ns, "two", sandbox.Split{Virtual: 1})
	})

	s.run(t, "an exact fit and a pod with no requests stay", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("exact"), 1, "cpu=1,memory=1Gi")
		wantKept(t, c.admit(t, sandbox.Pod(ns, "exact", "cpu=1,memory=1Gi")))
		wantKept(t, c.admit(t, sandbox.Pod(ns, "none", "")))
		c.waitSplit(t, ns, "", sandbox.Split{Real: 2})
	})

	s.run(t, "a pod spills for want of a GPU", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("gpu"), 1, "nvidia.com/gpu=1")
		c.settle(t, sandbox.Pod(ns, "first", "cpu=100m,nvidia.com/gpu=1"))
		wantSpilled(t, c.admit(t, sandbox.Pod(ns, "second", "cpu=100m,nvidia.com/gpu=1")), "lacks nvidia.com/gpu")
		c.waitSplit(t, ns, "second", sandbox.Split{Virtual: 1})
	})

	s.run(t, "a pod's own tolerations and affinity are kept", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("own"), 1, "cpu=1")
		linux := v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{
			{Key: v1.LabelOSStable, Operator: v1.NodeSelectorOpIn, Values: []string{"linux"}},
		}}
		pod := sandbox.Pod(ns, "own", "cpu=2")
		pod.Annotations["example.com/note"] = `"quoted" \ and <b>`
		pod.Spec.Tolerations = []v1.Toleration{{Key: "team", Operator: v1.TolerationOpExists}}
		pod.Spec.Affinity = &v1.Affinity{
			NodeAffinity: &v1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution:  &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{linux}},
				PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{Weight: 3, Preference: linux}},
			},
			PodAntiAffinity: &v1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.WeightedPodAffinityTerm{
				{Weight: 5, PodAffinityTerm: spreadByHost("own")},
			}},
		}
		sent := pod.DeepCopy()
		wantSpilled(t, c.admit(t, pod), "lacks cpu")
		preferred := &sent.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
		notVirtual := v1.NodeSelectorRequirement{
			Key: "type", Operator: v1.NodeSelectorOpNotIn, Values: []string{"virtual-kubelet"},
		}
		*preferred = append(*preferred,
			v1.PreferredSchedulingTerm{Weight: 100, Preference: v1.NodeSelectorTerm{
				MatchExpressions: []v1.NodeSelectorRequirement{linux.MatchExpressions[0], notVirtual},
			}},
			v1.PreferredSchedulingTerm{
				Weight: 99, Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{notVirtual}},
			})
		if diff := cmp.Diff(sent.Spec.Affinity, pod.Spec.Affinity); diff != "" {
			t.Errorf("affinity (-want +got):\n%s", diff)
		}
		got := pod.Spec.Tolerations
		must(t, errors.Join(equal("first toleration", got[0], sent.Spec.Tolerations[0]),
			equal("last toleration", got[len(got)-1], sandbox.VirtualToleration),
			equal("own annotation", pod.Annotations["example.com/note"], sent.Annotations["example.com/note"])))
	})

	s.run(t, "a sidecar counts beside a later init container", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("sidecar"), 1, "cpu=2")
		sidecar, setup := sandbox.Container("sidecar", "cpu=500m"), sandbox.Container("setup", "cpu=1800m")
		sidecar.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		before, after := sandbox.Pod(ns, "before", "cpu=100m"), sandbox.Pod(ns, "after", "cpu=100m")
		before.Spec.InitContainers, after.Spec.InitContainers = []v1.Container{sidecar, setup}, []v1.Container{setup, sidecar}
		wantSpilled(t, c.admit(t, before), "needs 2.3")
		wantKept(t, c.admit(t, after))
		c.waitSplit(t, ns, "", sandbox.Split{Real: 1, Virtual: 1})
	})

	s.run(t, "a later webhook's sidecar is seen on reinvocation", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("inject"), 1, "cpu=2")
		c.addInjector(t, ns, "cpu=500m")
		wantSpilled(t, c.admit(t, sandbox.Pod(ns, "large", "cpu=1600m")), "needs 2.1, most free 2")
		// These fill the node only if the first holds no claim, and each of them holds one.
		for _, name := range []string{"a", "b"} {
			pod := sandbox.Pod(ns, name, "cpu=500m")
			pod.Spec.SchedulerName = "nobody"
			wantKept(t, c.admit(t, pod))
		}
		eventually(t, func() error { return equal("claims", c.metric(t, "spillway_claims"), 2) })
		tolerations := c.admit(t, sandbox.Pod(ns, "c", "cpu=100m")).Spec.Tolerations
		must(t, equal("times that the toleration was added",
			len(slices.DeleteFunc(tolerations, func(t v1.Toleration) bool { return t != sandbox.VirtualToleration })), 1))
	})

	s.run(t, "replicas that prefer to be apart stay on real nodes", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("apart"), 3, "cpu=4")
		web := sandbox.Deployment(ns, "web", 20, "cpu=400m")
		web.Spec.Template.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []v1.WeightedPodAffinityTerm{
				{Weight: 100, PodAffinityTerm: spreadByHost("web")},
			}}}
		c.create(t, web)
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 20})
	})

	s.run(t, "replicas that must be apart spill", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("alone"), 3, "cpu=4")
		web := sandbox.Deployment(ns, "web", 5, "cpu=100m")
		web.Spec.Template.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{spreadByHost("web")}}}
		c.create(t, web)
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 3, Virtual: 2})
		for _, pod := range c.pods(t, ns, "web") {
			if c.IsVirtual(pod.Spec.NodeName) {
				wantSpilled(t, &pod, "anti-affinity")
			}
		}
	})

	s.run(t, "a DaemonSet's pod is never patched and claims no room", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("daemon"), 1, "cpu=1")
		template := sandbox.Deployment(ns, "agent", 0, "cpu=400m").Spec
		template.Template.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
		template.Template.Spec.SchedulerName = "nobody" // keeps both pods waiting
		c.create(t, &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "agent"},
			Spec: appsv1.DaemonSetSpec{Selector: template.Selector, Template: template.Template}})
		c.waitSplit(t, ns, "agent", sandbox.Split{Pending: 2})
		for _, pod := range c.pods(t, ns, "agent") {
			must(t, equal("annotations of "+pod.Name, len(pod.Annotations), 0))
		}
		// The pod for the real node will take its 400m. The one for the virtual node must not.
		eventually(t, func() error { return equal("claims", c.metric(t, "spillway_claims"), 1) })
		wantKept(t, c.admit(t, sandbox.Pod(ns, "web", "cpu=600m")))
	})

	s.run(t, "a pod that waits for a volume makes no neighbour spill", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("volume"), 1, "cpu=1")
		stuck := sandbox.Pod(ns, "stuck", "cpu=1")
		stuck.Spec.Volumes = []v1.Volume{claimVolume("data")}
		c.create(t, &v1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "data"},
			Spec: v1.PersistentVolumeClaimSpec{
				AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
				Resources:   v1.VolumeResourceRequirements{Requests: sandbox.Resources("storage=1Gi")},
			},
		}, stuck)
		eventually(t, func() error {
			return equal("pods found waiting for storage",
				c.metric(t, "spillway_spill_decisions_total", "reason=NotAboutNodes") > 0, true)
		})
		wantKept(t, c.admit(t, sandbox.Pod(ns, "neighbour", "cpu=1")))
		c.waitSplit(t, ns, "neighbour", sandbox.Split{Real: 1})
		wantKept(t, c.reread(t, stuck))
	})

	s.run(t, "a pod that a quota refuses frees its room", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("refused"), 1, "cpu=1")
		quota := &v1.ResourceQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "little-memory"},
			Spec:       v1.ResourceQuotaSpec{Hard: sandbox.Resources("memory=1Mi")},
		}
		c.create(t, quota)
		eventually(t, func() error {
			return equal("refused",
				c.objects.Create(t.Context(), sandbox.Pod(ns, "greedy", "cpu=1,memory=1Gi"), client.DryRunAll) != nil, true)
		})
		must(t, c.objects.Create(t.Context(), sandbox.Pod(ns, "modest", "cpu=1,memory=1Mi"), client.DryRunAll))
		must(t, equal("claims after a dry run", c.metric(t, "spillway_claims"), 0))
		refuse := func(requests string, claims float64) {
			t.Helper()
			if err := c.objects.Create(t.Context(), sandbox.Pod(ns, "refused", requests)); err == nil {
				t.Fatal("the quota admitted the pod")
			}
			must(t, equal("claims", c.metric(t, "spillway_claims"), claims))
		}
		refuse("cpu=1,memory=1Gi", 0) // the webhook can see this refusal coming
		refuse("cpu=1", 1)            // but not this one, for want of a memory request
		eventually(t, func() error { return equal("claims", c.metric(t, "spillway_claims"), 0) })
		wantKept(t, c.admit(t, sandbox.Pod(ns, "modest", "cpu=1,memory=1Mi")))
	})

	s.run(t, "a copied token frees nobody's room", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("token"), 1, "cpu=1")
		holder := sandbox.Pod(ns, "holder", "cpu=1")
		holder.Spec.SchedulerName = "nobody"
		copier := sandbox.Pod(ns, "copier", "cpu=1")
		copier.Annotations[names.Claim] = c.admit(t, holder).Annotations[names.Claim]
		must(t, equal("the holder has a token", copier.Annotations[names.Claim] != "", true))
		wantSpilled(t, c.admit(t, copier), "most free 0")
	})

	s.run(t, "a gated pod claims nothing, and is rescued once ungated", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("gated"), 1, "cpu=1")
		gated := sandbox.Pod(ns, "gated", "cpu=1")
		gated.Spec.SchedulingGates = []v1.PodSchedulingGate{{Name: "example.com/queue"}}
		wantKept(t, c.admit(t, gated))
		c.settle(t, sandbox.Pod(ns, "other", "cpu=1"))
		c.mergePatch(t, gated, `{"spec":{"schedulingGates":null}}`)
		c.waitSplit(t, ns, "gated", sandbox.Split{Virtual: 1})
		c.waitEvent(t, ns, "gated", "Rescued")
	})

	s.run(t, "pods that have not opted in stay pending", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("opted"), 1, "cpu=1")
		plain := c.addNamespace(t, sandbox.PlainNamespace("not-opted"))
		out, outsider := sandbox.Pod(ns, "out", "cpu=2"), sandbox.Pod(plain, "outsider", "cpu=2")
		out.Labels[names.Burst] = names.Disabled
		c.create(t, out, outsider)
		c.waitEvent(t, ns, "out", "FailedScheduling")
		c.waitEvent(t, plain, "outsider", "FailedScheduling")
		consistently(t, time.Second, func() error {
			return equal("spilled", toleratesVirtual(c.reread(t, out)) || toleratesVirtual(c.reread(t, outsider)), false)
		})
		c.mergePatch(t, sandbox.PlainNamespace(plain), `{"metadata":{"labels":{%q:%q}}}`, names.Burst, names.Enabled)
		c.waitSplit(t, plain, "outsider", sandbox.Split{Virtual: 1})
	})

	s.run(t, "placeholders give way and never spill", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("placeholders"), 2, "cpu=2")
		spare := sandbox.Deployment(ns, "spare", 4, "cpu=1")
		spare.Spec.Template.Spec.PriorityClassName = "placeholder"
		c.create(t, sandbox.PriorityClass("placeholder", -10), spare)
		c.waitSplit(t, ns, "spare", sandbox.Split{Real: 4})
		c.waitIndexed(t)
		wantKept(t, c.admit(t, sandbox.Pod(ns, "one", "cpu=1")))
		c.waitSplit(t, ns, "one", sandbox.Split{Real: 1})
		c.create(t, sandbox.Deployment(ns, "web", 4, "cpu=1"))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 3, Virtual: 1})
		c.waitSplit(t, ns, "spare", sandbox.Split{Pending: 4})
		consistently(t, time.Second, c.hasSplit(t, ns, "spare", sandbox.Split{Pending: 4}))
	})

	// Pods are routed only while their scheduler holds its Lease.
	s = s.after(func(t *testing.T, c *simCluster) {
		c.create(t, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: sandbox.SchedulerName},
			Spec: coordinationv1.LeaseSpec{
				HolderIdentity: new("other"), RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(3600)),
			},
		})
	})

	s.with("burst: {mode: warn, schedulerName: other}").
		run(t, "warn mode changes nothing", func(t *testing.T, c *simCluster) {
			ns := c.scene(t, sandbox.BurstNamespace("warn"), 1, "cpu=1")
			for _, pod := range []*v1.Pod{sandbox.Pod(ns, "small", "cpu=1"), sandbox.Pod(ns, "large", "cpu=2")} {
				c.create(t, pod)
				must(t, errors.Join(equal("annotations", len(pod.Annotations), 0),
					equal("scheduler", pod.Spec.SchedulerName, v1.DefaultSchedulerName)))
			}
			c.waitEvent(t, ns, "large", "WouldSpill")
			c.waitSplit(t, ns, "", sandbox.Split{Real: 1, Pending: 1})
			must(t, equal("spills reported",
				c.metric(t, "spillway_spill_decisions_total", "stage=admission", "action=spill"), 1))
		})

	s.with("burst: {schedulerName: other}").
		run(t, "opted-in pods of the default scheduler are routed", func(t *testing.T, c *simCluster) {
			ns := c.scene(t, sandbox.BurstNamespace("routed"), 1, "cpu=1")
			own, out := sandbox.Pod(ns, "own", ""), sandbox.Pod(ns, "out", "")
			own.Spec.SchedulerName, out.Labels[names.Burst] = "batch", names.Disabled
			must(t, errors.Join(
				equal("a pod that fits", c.admit(t, sandbox.Pod(ns, "small", "cpu=1")).Spec.SchedulerName, "other"),
				equal("a pod that spills", c.admit(t, sandbox.Pod(ns, "large", "cpu=2")).Spec.SchedulerName, "other"),
				equal("a pod with its own", c.admit(t, own).Spec.SchedulerName, "batch"),
				equal("a pod that opted out", c.admit(t, out).Spec.SchedulerName, v1.DefaultSchedulerName)))
		})
}
