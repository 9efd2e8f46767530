package main

import (
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// priority starts on a cluster without Spillway.
func priority(s *stage) {
	const owner, other, nodeCritical = "tenant-a", "tenant-b", "system-node-critical"
	s.title("5. No eviction without a grant")
	s.do(func() error {
		return errors.Join(s.AddNodes(s.ctx, sandbox.Node("real-1", "cpu=4")),
			s.AddNamespace(s.ctx, sandbox.PlainNamespace(owner)), s.AddNamespace(s.ctx, sandbox.PlainNamespace(other)))
	})
	deploy := func(namespace, name, requests, class string) {
		d := sandbox.Deployment(namespace, name, 1, requests)
		d.Spec.Template.Spec.PriorityClassName = class
		s.create(d)
	}
	pod := func(name, requests, class string) *v1.Pod {
		p := sandbox.Pod(other, name, requests)
		p.Spec.PriorityClassName = class
		return p
	}
	undisturbed := func() {
		s.expect(metav1.NamespaceSystem, "", sandbox.Split{Real: 2})
		s.expect(owner, "", sandbox.Split{Real: 1})
	}
	deploy(metav1.NamespaceSystem, "node-agent", "cpu=650m", nodeCritical)
	deploy(metav1.NamespaceSystem, "coredns", "cpu=100m", "system-cluster-critical")
	deploy(owner, "database", "cpu=2", "")
	undisturbed()
	s.say("One 4-CPU node runs 750m of system pods, and %s's 2-CPU database:", owner)
	s.draw()

	s.say("Without Spillway, %s asks for 3.3 CPUs at %s. The database and CoreDNS are evicted:", other, nodeCritical)
	greedy := pod("greedy", "cpu=3300m", nodeCritical)
	s.create(greedy)
	s.expect(other, "", sandbox.Split{Real: 1})
	s.expect(owner, "", sandbox.Split{Pending: 1})
	s.expect(metav1.NamespaceSystem, "coredns", sandbox.Split{Pending: 1})
	s.draw()
	s.do(func() error { return s.objects.Delete(s.ctx, greedy) })
	s.expect(other, "", sandbox.Split{})
	undisturbed()

	s.say("Remove that pod, install Spillway, and ask again:")
	for range withSpillway.Replicas {
		s.do(func() error { _, err := s.StartReplica(s.ctx); return err })
	}
	s.refused(pod("greedy", "cpu=3300m", nodeCritical))
	undisturbed()
	s.draw()

	s.say("The administrator grants %s two pods of the class \"high\". It asks for three:", other)
	s.create(sandbox.PriorityClass("high", 1000), sandbox.Grant(other, "high", "pods=2"))
	// The API server admits nothing under a quota whose use has not been counted yet.
	s.until(func() error {
		grant, err := s.Client.CoreV1().ResourceQuotas(other).Get(s.ctx, "high", metav1.GetOptions{})
		if err == nil && len(grant.Status.Used) == 0 {
			return errors.New("the grant has no status")
		}
		return err
	})
	s.create(pod("granted-1", "cpu=500m", "high"), pod("granted-2", "cpu=500m", "high"))
	s.refused(pod("granted-3", "cpu=500m", "high"))
	s.expect(other, "", sandbox.Split{Real: 2})
	undisturbed()
	s.draw()
}

func (s *stage) refused(pod *v1.Pod) {
	s.do(func() error {
		err := s.objects.Create(s.ctx, pod)
		if err == nil {
			return fmt.Errorf("%s was admitted", pod.Name)
		} else if !apierrors.IsForbidden(err) {
			return err
		}
		s.quote(err.Error())
		return nil
	})
}
