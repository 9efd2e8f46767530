package capacity_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/spillway-k8s/spillway/capacity"
)

const waitForRoom = 30 * time.Second

func newWaitingScene() *scene {
	return newSceneWith(capacity.Options{FollowSchedulers: true, WaitForRoom: func() time.Duration { return waitForRoom }})
}

// replica builds a pod of 250m that is created now. Its ReplicaSet is the Deployment's name, a dash and a hash.
func (s *scene) replica(replicaSet string, i int) *v1.Pod {
	p := pod(fmt.Sprint(replicaSet, "-", i), "cpu=250m")
	_, hash, _ := strings.Cut(replicaSet, "-")
	p.CreationTimestamp, p.Labels = metav1.NewTime(s.now), map[string]string{"pod-template-hash": hash}
	p.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: replicaSet, Controller: new(true)}}
	return p
}

func (s *scene) setReady(p *v1.Pod, status v1.ConditionStatus) {
	p.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: status, LastTransitionTime: metav1.NewTime(s.now)}}
	s.see(p)
}

func (s *scene) terminate(p *v1.Pod) {
	p.DeletionTimestamp = new(metav1.NewTime(s.now))
	s.see(p)
}

func (s *scene) recheck(p *v1.Pod) capacity.Claim {
	markUnschedulable(p)
	s.see(p)
	return s.Recheck(keyOf(p), new(capacity.NewRequest(p)))
}

// promised admits ten pods of a ReplicaSet, and counts those that may wait.
func (s *scene) promised(replicaSet string) (n int) {
	for i := range 10 {
		if s.admit(s.replica(replicaSet, 100+i)).Awaits != capacity.AwaitsNothing {
			n++
		}
	}
	return n
}

func tainted(n *v1.Node, keys ...string) *v1.Node {
	for _, key := range keys {
		n.Spec.Taints = append(n.Spec.Taints, v1.Taint{Key: key, Effect: v1.TaintEffectNoSchedule})
	}
	return n
}

func TestRoomOnItsWay(t *testing.T) {
	joining := func(s *scene, age time.Duration, taints ...string) {
		n := tainted(node("b", "cpu=500m"), taints...)
		n.CreationTimestamp = metav1.NewTime(s.now.Add(-age))
		s.SetNode(n)
	}
	// replace has a pod of "web-new" take the place of an old one.
	replace := func(s *scene, old *v1.Pod, i int) *v1.Pod {
		s.terminate(old)
		s.remove(old)
		p := on("a", s.replica("web-new", i))
		s.see(p)
		return p
	}
	for name, tc := range map[string]struct {
		// play starts an hour after four pods of "web-old" have filled the node.
		play       func(s *scene, old []*v1.Pod)
		replicaSet string
		want       int
	}{
		"a scale-up":                         {func(*scene, []*v1.Pod) {}, "web-old", 0},
		"a new revision":                     {func(*scene, []*v1.Pod) {}, "web-new", 4},
		"another workload":                   {func(s *scene, old []*v1.Pod) { s.terminate(old[0]) }, "api-new", 0},
		"a terminating pod":                  {func(s *scene, old []*v1.Pod) { s.terminate(old[0]); s.wait(waitForRoom - 1) }, "web-old", 1},
		"one that is stuck":                  {func(s *scene, old []*v1.Pod) { s.terminate(old[0]); s.wait(waitForRoom) }, "web-old", 0},
		"a node that drains":                 {func(s *scene, old []*v1.Pod) { s.terminate(old[0]); s.SetNode(tainted(node("a", "cpu=1"), "drain")) }, "web-old", 0},
		"a waiting pod of the other replica": {func(s *scene, _ []*v1.Pod) { s.see(s.replica("web-new", 0)) }, "web-new", 3},
		"a promise whose pod never came":     {func(s *scene, _ []*v1.Pod) { s.promised("web-new"); s.wait(3 * time.Second) }, "web-new", 4},
		"a rollout that has stopped":         {func(s *scene, old []*v1.Pod) { replace(s, old[0], 0); s.wait(waitForRoom) }, "web-new", 0},
		"one that goes on": {func(s *scene, old []*v1.Pod) {
			p := replace(s, old[0], 0)
			s.wait(time.Hour)
			s.setReady(p, v1.ConditionTrue)
		}, "web-new", 3},
		"one whose pod only flaps": {func(s *scene, old []*v1.Pod) {
			p := replace(s, old[0], 0)
			s.setReady(p, v1.ConditionTrue)
			s.wait(time.Hour)
			s.setReady(p, v1.ConditionFalse)
			s.setReady(p, v1.ConditionTrue)
		}, "web-new", 0},
		"one that stopped before the index began": {func(s *scene, _ []*v1.Pod) {
			p := on("virtual", s.replica("web-new", 0))
			s.wait(time.Hour)
			s.see(p)
		}, "web-new", 0},
		"a rollout whose room went to a neighbour": {func(s *scene, old []*v1.Pod) {
			replace(s, old[0], 0)
			s.remove(old[1])
			s.see(on("a", s.replica("api-new", 0)))
		}, "web-new", 3},
		"a scale-up long after that": {func(s *scene, old []*v1.Pod) {
			p := replace(s, old[0], 0)
			for i, each := range old[1:] {
				s.remove(each)
				s.see(on("a", s.replica("api-new", i)))
			}
			s.wait(time.Hour)
			s.setReady(p, v1.ConditionTrue)
		}, "web-new", 0},
		"a rollout off a cordoned node": {func(s *scene, old []*v1.Pod) {
			s.SetNode(tainted(node("a", "cpu=1"), v1.TaintNodeUnschedulable))
			s.see(on("virtual", s.replica("web-new", 0)))
			s.remove(old[0])
		}, "web-new", 0},
		"a pod that was preempted": {func(s *scene, old []*v1.Pod) {
			preemptor := pod("preemptor", "cpu=250m")
			preemptor.Status.NominatedNodeName = "a"
			s.see(preemptor)
			s.terminate(old[0])
		}, "web-old", 0},
		"a revision with one pod left on a virtual node": {func(s *scene, _ []*v1.Pod) {
			for i := range 8 {
				s.see(on("virtual", s.replica("web-old", 10+i)))
			}
			for i := range 7 {
				s.terminate(on("virtual", s.replica("web-old", 10+i)))
			}
		}, "web-new", 2},
		"one with none left": {func(s *scene, _ []*v1.Pod) {
			for i := range 8 {
				s.terminate(on("virtual", s.replica("web-old", 10+i)))
			}
		}, "web-new", 4},
		"a rollback": {func(s *scene, old []*v1.Pod) { replace(s, old[0], 0); replace(s, old[1], 1) }, "web-old", 2},
		"the old revision outgrows itself": {func(s *scene, old []*v1.Pod) {
			replace(s, old[0], 0)
			s.see(on("virtual", s.replica("web-old", 5)))
			s.see(on("virtual", s.replica("web-old", 6)))
		}, "web-old", 0},
		"a node that has just joined": {func(s *scene, _ []*v1.Pod) { joining(s, 0, v1.TaintNodeNotReady, "node.cilium.io/agent-not-ready") }, "api-a", 2},
		"one that is dedicated":       {func(s *scene, _ []*v1.Pod) { joining(s, 0, v1.TaintNodeNotReady, "gpu") }, "api-a", 0},
		"one that never got ready":    {func(s *scene, _ []*v1.Pod) { joining(s, time.Minute, v1.TaintNodeNotReady) }, "api-a", 0},
		"one that is getting ready": {func(s *scene, _ []*v1.Pod) {
			joining(s, time.Minute, v1.TaintNodeNotReady, "karpenter.sh/unregistered")
			joining(s, time.Minute, v1.TaintNodeNotReady)
		}, "api-a", 2},
		"one that has just gone NotReady": {func(s *scene, _ []*v1.Pod) { joining(s, time.Hour); joining(s, time.Hour, v1.TaintNodeUnreachable) }, "api-a", 2},
		"one that stays so": {func(s *scene, _ []*v1.Pod) {
			joining(s, 0, v1.TaintNodeNotReady)
			s.wait(waitForRoom)
			joining(s, 0, v1.TaintNodeNotReady, v1.TaintNodeUnreachable)
		}, "api-a", 0},
		"one that another workload waits for": {func(s *scene, _ []*v1.Pod) { joining(s, 0, v1.TaintNodeNotReady); s.admit(s.replica("db-a", 0)) }, "api-a", 1},
		"one that two other namespaces wait for, one of them with a volume": {func(s *scene, _ []*v1.Pod) {
			joining(s, 0, v1.TaintNodeNotReady)
			plain, doubtful := s.replica("db-a", 0), withVolume(s.replica("db-a", 1))
			plain.Namespace, doubtful.Namespace = "one", "two"
			s.recheck(plain)
			s.recheck(doubtful)
		}, "api-a", 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newWaitingScene()
			var old []*v1.Pod
			for i := range 4 {
				old = append(old, on("a", s.replica("web-old", i)))
				s.see(old[i])
			}
			s.wait(time.Hour)
			tc.play(s, old)
			if got := s.promised(tc.replicaSet); got != tc.want {
				t.Errorf("%d pods wait, want %d", got, tc.want)
			}
		})
	}
}

func TestAPodThatLeavesMakesWayForOneThatMustBeApart(t *testing.T) {
	// With the verdict Fits, only the scheduler knows what keeps them apart.
	for verdict, constrain := range map[capacity.Verdict]func(*v1.Pod){capacity.Fits: func(*v1.Pod) {}, capacity.NoFit: apartBy(v1.LabelHostname)} {
		s := newWaitingScene()
		s.SetNode(zoned("a", "a"))
		replica := func(replicaSet string, i int) *v1.Pod {
			p := s.replica(replicaSet, i)
			p.Labels["app"] = "web"
			constrain(p)
			return p
		}
		s.see(on("a", replica("web-old", 0)))
		for i, want := range []capacity.Awaited{capacity.AwaitsWorkload, capacity.AwaitsNothing} {
			if got := s.recheck(replica("web-new", i)); got.Verdict != verdict || got.Awaits != want {
				t.Errorf("pod %d: got %+v, want %v and that it awaits %v", i, got, verdict, want)
			}
		}
	}
}

func withVolume(p *v1.Pod) *v1.Pod {
	p.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{}}}}
	return p
}

// Nothing else tells a pod whose fit is Unknown that the scheduler is about to try again.
func TestAPromiseOutlastsTheArrivalOfItsRoom(t *testing.T) {
	for name, start := range map[string]func(*scene) (arrive func()){
		"from its workload": func(s *scene) func() {
			old := on("a", s.replica("web-a", 0))
			s.terminate(old)
			s.see(on("virtual", s.replica("web-a", 1)))
			return func() { s.remove(old) }
		},
		"on a node": func(s *scene) func() {
			s.SetNode(tainted(node("a", "cpu=1"), v1.TaintNodeNotReady))
			return func() { s.SetNode(node("a", "cpu=1")) }
		},
	} {
		s := newWaitingScene()
		arrive, p := start(s), withVolume(s.replica("web-a", 2))
		var waits []bool
		for _, step := range []func(){func() {}, arrive, func() { s.wait(waitForRoom - 1) }, func() { s.wait(1) }} {
			step()
			waits = append(waits, s.recheck(p).Awaits != capacity.AwaitsNothing)
		}
		if !slices.Equal(waits, []bool{true, true, true, false}) {
			t.Errorf("%s: it waits %v", name, waits)
		}
	}
}

// However the controllers, the scheduler and the kubelets interleave, two rollouts that fit leave no pod without room
// or a promise, and hold nothing once they are over.
func TestRolloutsThatFitNeverRunOutOfRoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, nodes := newWaitingScene(), []string{"a", "b", "c"}
		const replicas = 12
		workloads := []string{"web", "api"}
		var bound, waiting []*v1.Pod
		for i := range replicas {
			s.SetNode(node(nodes[i%3], "cpu=1"))
			bound = append(bound, on(nodes[i%3], s.replica(workloads[i%2]+"-old", i)))
			s.see(bound[i])
		}
		s.wait(time.Hour)
		old, created := slices.Clone(bound), 0
		hasHope := func(what string, c capacity.Claim) {
			if c.Verdict == capacity.NoFit && c.Awaits == capacity.AwaitsNothing {
				t.Fatalf("%s would spill", what)
			}
		}
		pick := func(pods []*v1.Pod) *v1.Pod {
			if len(pods) == 0 {
				t.Skip("no pod")
			}
			return pods[rapid.IntRange(0, len(pods)-1).Draw(t, "pod")]
		}
		drop := func(pods []*v1.Pod, p *v1.Pod) []*v1.Pod {
			return slices.DeleteFunc(pods, func(o *v1.Pod) bool { return o == p })
		}
		t.Repeat(map[string]func(*rapid.T){
			"create": func(*rapid.T) {
				if created < replicas {
					p := s.replica(workloads[created%2]+"-new", created)
					if rapid.Bool().Draw(t, "reviewed here") {
						hasHope(p.Name, s.admit(p))
					}
					s.see(p)
					created, waiting = created+1, append(waiting, p)
				}
			},
			"fail": func(*rapid.T) { p := pick(waiting); hasHope(p.Name, s.recheck(p)) },
			"bind": func(*rapid.T) {
				p, name := pick(waiting), rapid.SampledFrom(nodes).Draw(t, "node")
				if len(slices.DeleteFunc(slices.Clone(bound), func(o *v1.Pod) bool { return o.Spec.NodeName != name })) < 4 {
					s.see(on(name, p))
					waiting, bound = drop(waiting, p), append(bound, p)
				}
			},
			"stop": func(*rapid.T) {
				if p := pick(old); p.DeletionTimestamp == nil {
					s.terminate(p)
				} else {
					s.remove(p)
					old, bound = drop(old, p), drop(bound, p)
				}
			},
		})
		for _, p := range slices.Concat(bound, waiting) {
			s.remove(p)
		}
		if stats := s.Stats(); stats.Claims != 0 || s.free() != 1000 {
			t.Fatalf("left over: %+v", stats)
		}
	})
}
