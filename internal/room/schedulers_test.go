package room_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/names"
)

func TestHoldsFollowTheScheduler(t *testing.T) {
	other := func(p *v1.Pod) *v1.Pod { p.Spec.SchedulerName = "other"; return p }
	// work has the scheduler of p bind a pod that is seen now.
	work := func(s *scene, p *v1.Pod) { s.see(p); s.see(on("virtual", p)) }
	for name, tc := range map[string]struct {
		// play has a pod of 600m in the namespace "shop" to place.
		play func(*scene, *v1.Pod)
		// The CPU that is free to that namespace, and to another.
		own, neighbour int64
	}{
		"admitted, and not seen yet": {func(s *scene, p *v1.Pod) { s.admit(p) }, 400, 1000},
		"admitted and seen":          {func(s *scene, p *v1.Pod) { s.admit(p); s.see(p) }, 400, 400},
		"the scheduler has stalled":  {func(s *scene, p *v1.Pod) { s.see(p); s.wait(30 * time.Second) }, 1000, 1000},
		"behind pods that are bound, fail or spill": {func(s *scene, p *v1.Pod) {
			bound, failed, spilled := pod("bound", ""), pod("failed", "cpu=5"), pod("spilled", "")
			spilled.Annotations[names.Target] = "x"
			for _, each := range []*v1.Pod{bound, failed, spilled, p} {
				s.see(each)
			}
			markUnschedulable(failed)
			for _, each := range []*v1.Pod{on("virtual", bound), failed, on("virtual", spilled)} {
				s.wait(29 * time.Second)
				s.see(each)
			}
			s.wait(29 * time.Second)
		}, 400, 400},
		"behind a pod that is deleted": {func(s *scene, p *v1.Pod) {
			ahead := pod("ahead", "")
			s.see(ahead)
			s.see(p)
			s.wait(29 * time.Second)
			s.remove(ahead)
			s.wait(time.Second)
		}, 1000, 1000},
		"passed over": {func(s *scene, p *v1.Pod) {
			s.see(p)
			s.wait(29 * time.Second)
			work(s, pod("behind", ""))
			s.wait(time.Second)
		}, 1000, 1000},
		"another scheduler's progress": {func(s *scene, p *v1.Pod) {
			ahead := other(pod("ahead", ""))
			s.see(ahead)
			s.see(p)
			s.wait(29 * time.Second)
			s.see(on("virtual", ahead))
			s.wait(time.Second)
		}, 1000, 1000},
		"an unknown scheduler":        {func(s *scene, p *v1.Pod) { s.see(other(p)) }, 400, 1000},
		"an unknown scheduler, later": {func(s *scene, p *v1.Pod) { s.see(other(p)); s.wait(10 * time.Second) }, 1000, 1000},
		"a scheduler that has worked": {func(s *scene, p *v1.Pod) {
			work(s, other(pod("first", "")))
			s.wait(time.Hour)
			s.see(other(p))
		}, 400, 400},
		"one that has stopped since": {func(s *scene, p *v1.Pod) {
			work(s, other(pod("first", "")))
			s.see(other(pod("second", "")))
			s.wait(time.Minute)
			s.see(other(p))
		}, 400, 1000},
		"a volume that may be missing": {func(s *scene, p *v1.Pod) { s.see(withVolume(p)) }, 400, 1000},
		"after a pod that the scheduler rightly left alone": {func(s *scene, p *v1.Pod) {
			s.see(withVolume(pod("first", "")))
			s.wait(time.Minute)
			s.see(p)
		}, 400, 400},
		"a group that may be incomplete": {func(s *scene, p *v1.Pod) {
			p.Spec.SchedulingGroup = &v1.PodSchedulingGroup{}
			s.see(p)
		}, 400, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			tc.play(s, pod("web", "cpu=600m"))
			own, neighbour := s.free(), mostFree(s.First, "neighbour")
			if own != tc.own || neighbour != tc.neighbour {
				t.Errorf("got %dm and %dm free, want %dm and %dm", own, neighbour, tc.own, tc.neighbour)
			}
		})
	}
}
