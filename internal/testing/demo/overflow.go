package main

import (
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

const shop, shopCap = "shop", "pods=40"

func addShop(s *stage) {
	s.do(func() error {
		_, err := s.AddVirtualNode(s.ctx, sandbox.GenericVirtualNode("virtual"))
		return errors.Join(err, s.AddNodes(s.ctx, sandbox.Nodes("real", 6, "cpu=4")...),
			s.AddNamespace(s.ctx, sandbox.BurstNamespace(shop)))
	})
}

func overflow(s *stage) {
	s.title("1. Only the overflow spills")
	addShop(s)
	nginx := sandbox.Deployment(shop, "nginx", 0, "cpu=400m,memory=100Mi")
	nginx.Spec.Template.Spec.NodeSelector = map[string]string{v1.LabelOSStable: "linux"}
	s.create(nginx)
	scale := func(replicas int, want sandbox.Split) {
		s.do(func() error { return s.Scale(s.ctx, shop, "nginx", replicas) })
		s.expect(shop, "nginx", want)
		s.draw()
	}

	s.say("Six 4-CPU nodes hold 60 nginx pods of 400m. The namespace is labelled %s=%s,", names.Burst, names.Enabled)
	s.note("and has the cap %s. Scale to 54:", shopCap)
	scale(54, sandbox.Split{Real: 54})

	s.say("A rolling update needs more than the 6 free places. Its pods wait for the room that the old ones give up:")
	s.do(func() error { return s.Restart(s.ctx, shop, "nginx") })
	s.quote(s.event(shop, "SpillDelayed"))
	s.until(func() error { return s.RolledOut(s.ctx, shop, "nginx") })
	s.expect(shop, "nginx", sandbox.Split{Real: 54})
	s.say("It ends with nothing spilled:")
	s.draw()
	s.say("Scale to 100. The real nodes fill first:")
	scale(100, sandbox.Split{Real: 60, Virtual: 40})

	var reason string
	s.until(func() error {
		pods, err := s.Pods(s.ctx, shop, "nginx")
		for _, pod := range pods {
			if !s.IsVirtual(pod.Spec.NodeName) {
				continue
			}
			if pod.Annotations[v1.PodDeletionCost] == "" {
				return fmt.Errorf("%s has no deletion cost", pod.Name)
			}
			reason = pod.Annotations[names.Reason]
		}
		return err
	})
	s.say("Each spilled pod says why, in %s:", names.Reason)
	s.quote(reason)

	s.say("Scale to 110. The cap holds the rest, and the Deployment says so:")
	scale(110, sandbox.Split{Real: 60, Virtual: 40, Pending: 10})
	s.quote(s.event(shop, "SpillHeld"))

	s.say("Scale in to 70. Of the running pods, those on the virtual node go first:")
	scale(70, sandbox.Split{Real: 60, Virtual: 10})
	s.say("Scale in to 50. The virtual node is empty before a real node loses a pod:")
	scale(50, sandbox.Split{Real: 50})
	s.do(func() error { return s.objects.Delete(s.ctx, nginx) })
	s.expect(shop, "", sandbox.Split{})
}

func realFirst(s *stage) {
	s.title("2. The scheduler plugin: real nodes first, as a rule")
	deploy := func(name, scheduler string) sandbox.Split {
		d := sandbox.Deployment(shop, name, 20, "cpu=400m")
		spec := &d.Spec.Template.Spec
		spec.SchedulerName, spec.Tolerations = scheduler, []v1.Toleration{sandbox.VirtualToleration}
		spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []v1.WeightedPodAffinityTerm{{Weight: 100,
				PodAffinityTerm: v1.PodAffinityTerm{
					TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: d.Spec.Selector.MatchLabels},
				}}},
		}}
		s.create(d)
		split := s.settle(shop, name, func(got sandbox.Split) bool { return got.Real+got.Virtual == 20 })
		s.draw()
		s.do(func() error { return s.objects.Delete(s.ctx, d) })
		s.expect(shop, "", sandbox.Split{})
		return split
	}

	s.say("20 replicas bring their own toleration for the virtual node, and prefer to be apart. " +
		"There is real room for 60.")
	s.note("Under the stock scheduler:")
	stock := deploy("stock", v1.DefaultSchedulerName)
	s.say("%d of them are billed beside idle real nodes. Under %s:", stock.Virtual, sandbox.SchedulerName)
	if split := deploy("plugin", sandbox.SchedulerName); split.Virtual > 0 {
		s.do(func() error { return fmt.Errorf("the plugin put %d pods on the virtual node", split.Virtual) })
	}
}
