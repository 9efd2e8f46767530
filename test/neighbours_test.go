package test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func forScheduler(name string) func(*v1.PodSpec) {
	return func(spec *v1.PodSpec) { spec.SchedulerName = name }
}

func TestSimNeighbours(t *testing.T) {
	s := production("").withVirtualNode()
	s.AdmissionPlugins = []string{"PodTolerationRestriction"}

	for name, change := range map[string]func(*v1.PodSpec){
		"no-scheduler": forScheduler("nobody"),
		"unmet-affinity": func(spec *v1.PodSpec) {
			spec.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{spreadByHost("absent")},
			}}
		},
	} {
		s.run(t, "a pod as large as the target, with "+name+", leaves it to others", func(t *testing.T, c *simCluster) {
			ns := c.scene(t, sandbox.BurstNamespace("beside-"+name), 1, "cpu=1")
			greedy := c.addNamespace(t, sandbox.BurstNamespace(name))
			huge := sandbox.Pod(greedy, "huge", "cpu=10000")
			change(&huge.Spec)
			c.create(t, huge)
			if name == "unmet-affinity" {
				c.waitEvent(t, greedy, "huge", "ruled out by its pod affinity")
			} else {
				eventually(t, func() error { return equal("pods for the target", c.metric(t, "spillway_virtual_pods"), 2) })
			}
			wantSpilled(t, c.admit(t, sandbox.Pod(ns, "web", "cpu=2")), "lacks cpu")
			c.waitSplit(t, ns, "web", sandbox.Split{Virtual: 1})
		})
	}

	s.run(t, "pods for a missing scheduler make no neighbour spill", func(t *testing.T, c *simCluster) {
		ns, careless := c.roomFor60(t, sandbox.BurstNamespace("tidy")), c.addNamespace(t, sandbox.PlainNamespace("careless"))
		c.uncap(t, ns)
		c.create(t, deploymentWith(careless, "lost", 60, "cpu=400m", forScheduler("nobody")))
		c.waitSplit(t, careless, "", sandbox.Split{Pending: 60})
		spilled := c.everSeen(t, ns, toleratesVirtual)
		c.deploy(t, sandbox.Deployment(ns, "web", 20, "cpu=400m"))
		atMost(t, "pods spilled", len(spilled()), 0)
	})

	s.run(t, "a whitelist of tolerations holds a pod, and refuses none", func(t *testing.T, c *simCluster) {
		const key = "scheduler.alpha.kubernetes.io/tolerationsWhitelist"
		const usual = `{"operator":"Exists","effect":"NoExecute"},` +
			`{"operator":"Exists","key":"node.kubernetes.io/memory-pressure"}`
		namespace := annotatedNamespace("whitelist", key, "["+usual+"]")
		ns := c.scene(t, namespace, 1, "cpu=1")
		wantKept(t, c.admit(t, sandbox.Pod(ns, "web", "cpu=2")))
		c.waitEvent(t, ns, "web", "tolerationsWhitelist does not allow its toleration of "+sandbox.VirtualTaint.Key)
		c.mergePatch(t, namespace, `{"metadata":{"annotations":{%q:%q}}}`, key,
			"["+usual+`,{"key":"virtual-kubelet.io/provider","value":"sandbox"}]`)
		c.waitSplit(t, ns, "web", sandbox.Split{Virtual: 1})
	})

	s.run(t, "a gang's members spill only if they opt in", func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("gang"), 1, "cpu=2")
		gang := sandbox.Deployment(ns, "train", 4, "cpu=1")
		gang.Spec.Template.Labels["jobset.sigs.k8s.io/jobset-name"] = "train"
		c.create(t, gang)
		c.waitHeld(t, "Gang", 2)
		c.waitEvent(t, ns, "train", "member of a gang")
		c.waitSplit(t, ns, "train", sandbox.Split{Real: 2, Pending: 2})
		for _, pod := range c.pods(t, ns, "train") {
			c.mergePatch(t, &pod, `{"metadata":{"labels":{%q:%q}}}`, names.Burst, names.Enabled)
		}
		c.waitSplit(t, ns, "train", sandbox.Split{Real: 2, Virtual: 2})
	})
}

func TestSimASchedulerThatIsFarBehind(t *testing.T) {
	s := production("").withVirtualNode()
	s.SchedulerQPS = 1
	s.play(t, func(t *testing.T, c *simCluster) {
		ns := c.roomFor60(t, sandbox.BurstNamespace("shop"))

		// Overflow still spills at admission.
		c.create(t, sandbox.Deployment(ns, "web", 60, "cpu=400m"))
		eventually(t, func() error {
			split, err := c.Split(t.Context(), ns, "web")
			return errors.Join(err, equal("40 s of binding", split.Real >= 42, true))
		})
		for i := range 10 {
			wantSpilled(t, c.admit(t, sandbox.Pod(ns, fmt.Sprint("late-", i), "cpu=400m")), "lack cpu")
		}
		split, err := c.Split(t.Context(), ns, "web")
		must(t, errors.Join(err, equal("the scheduler is still behind", split.Pending >= 10, true)))

		// 2,000 pods in its queue that lack their volume make no neighbour spill.
		c.addNodes(t, sandbox.Nodes("empty", 6, "cpu=4")...)
		careless := c.addNamespace(t, sandbox.PlainNamespace("careless"))
		c.uncap(t, ns)
		c.create(t, deploymentWith(careless, "lost", 2000, "cpu=400m", func(spec *v1.PodSpec) {
			spec.Volumes = []v1.Volume{claimVolume("missing")}
		}))
		for _, pending := range []int{100, 2000} {
			eventually(t, func() error {
				split, err := c.Split(t.Context(), careless, "")
				return errors.Join(err, equal("enough are pending", split.Pending >= pending, true))
			})
			for i := range 10 {
				wantKept(t, c.admit(t, sandbox.Pod(ns, fmt.Sprint("neighbour-", pending+i), "cpu=400m")))
			}
		}
	})
}

func TestSimHangingUpdatesDelayNoNeighboursRescue(t *testing.T) {
	// With a grace, pods spill only by a rescue, which is an update.
	production("burst: {grace: 1s}").withVirtualNode().play(t, func(t *testing.T, c *simCluster) {
		shop := c.scene(t, sandbox.BurstNamespace("shop"), 1, "cpu=1")
		blog := c.addNamespace(t, sandbox.BurstNamespace("blog"))
		_, err := c.FailPodUpdates(t.Context(), blog, 25*time.Second)
		must(t, err)
		c.create(t, sandbox.Deployment(blog, "web", 64, "cpu=2"))
		c.unscheduled(t, blog, "web", 64, "Insufficient cpu")
		time.Sleep(2 * time.Second) // the grace is over, and the first rescues hang

		began := time.Now()
		c.create(t, sandbox.Deployment(shop, "web", 3, "cpu=2"))
		c.waitSplit(t, shop, "web", sandbox.Split{Virtual: 3})
		atMost(t, "milliseconds until the neighbour's pods had a node", int(time.Since(began).Milliseconds()), 10_000)
		must(t, c.hasSplit(t, blog, "web", sandbox.Split{Pending: 64})())
	})
}
