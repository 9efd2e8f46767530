package room_test

import (
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/testing/fittest"
)

var (
	list, node, zoned, tainted = fittest.List, fittest.Node, fittest.Zoned, fittest.Tainted
	pod, webPod, on            = fittest.Pod, fittest.WebPod, fittest.On
	replicaOf, withVolume      = fittest.ReplicaOf, fittest.WithVolume
	apartBy, spreadBy          = fittest.ApartBy, fittest.SpreadBy
)

const waitForRoom = 30 * time.Second

// scene is an index and a clock. It asks and holds as package cluster does.
type scene struct {
	*room.Index
	now    time.Time
	tokens int
}

// newScene has the node "a", of 1 CPU.
func newScene() *scene {
	s := &scene{now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	s.Index = room.New(func() time.Duration { return waitForRoom })
	s.setNode(node("a", "cpu=1"))
	return s
}

// newZones has the nodes a1, b1, c1, a2, b2 and c2, in three zones, and a tainted node in the second tier.
func newZones(virtualZone string) *scene {
	s := newScene()
	s.DeleteNode("a")
	for _, name := range strings.Fields("a1 b1 c1 a2 b2 c2") {
		s.setNode(zoned(name, name[:1]))
	}
	s.SetNode(tainted(zoned("virtual", virtualZone), "virtual"), 1, s.now)
	return s
}

func (s *scene) setNode(n *v1.Node) { s.SetNode(n, 0, s.now) }
func (s *scene) see(p *v1.Pod)      { s.SetPod(new(room.NewPod(p, nil)), s.now) }

func (s *scene) remove(p *v1.Pod) {
	s.DeletePod(types.NamespacedName{Namespace: p.Namespace, Name: p.Name}, p.UID, s.now)
}

func (s *scene) wait(d time.Duration) {
	s.now = s.now.Add(d)
	s.Expire(s.now)
}

// admit holds what a new pod is offered, and gives it the token.
func (s *scene) admit(p *v1.Pod) room.Answer {
	answer := s.Ask(requestOf(p), s.now)
	s.holdAdmitted(p, answer.Offer)
	return answer
}

func (s *scene) holdAdmitted(p *v1.Pod, h room.Hold) {
	s.tokens++
	token := fmt.Sprint(s.tokens)
	s.HoldAdmitted(requestOf(p), token, h, s.now)
	p.Annotations[names.Claim] = token
}

// askAgain has the scheduler find no node for a pod, and holds what it is offered then.
func (s *scene) askAgain(p *v1.Pod) room.Answer {
	markUnschedulable(p)
	s.see(p)
	r := requestOf(p)
	answer := s.AskAgain(r, s.now)
	s.HoldPending(r, answer.Offer, s.now)
	return answer
}

// free returns the most CPU that admission would still find, in thousandths.
func (s *scene) free() int64 { return mostFree(s.First, "shop") }

func mostFree(tier *fit.Tier, namespace string) int64 {
	probe := pod("probe", "cpu=9")
	probe.Namespace, probe.Spec.Tolerations = namespace, []v1.Toleration{{Operator: v1.TolerationOpExists}}
	return tier.Explain(&requestOf(probe).Fit).Lacking[0].MostFree
}

func (s *scene) holds() int {
	_, holds := s.Counts()
	return holds
}

// blockOnVirtual returns what keeps a pod off the node "virtual", or "".
func (s *scene) blockOnVirtual(p *v1.Pod) string {
	var block fit.Block
	r := requestOf(p)
	s.Examine(r, &r.Fit, 1, func(t *fit.Trial) { block, _ = t.Blocks(t.Host("virtual")) })
	return block.String()
}

func onVirtual(spilled *v1.Pod) room.Hold {
	return room.Hold{Node: "virtual", Spilled: &requestOf(spilled).Fit}
}

func requestOf(p *v1.Pod) *room.Request { return new(room.NewRequest(p)) }

func markUnschedulable(p *v1.Pod) {
	p.Status.Conditions = []v1.PodCondition{
		{Type: v1.PodScheduled, Status: v1.ConditionFalse, Reason: v1.PodReasonUnschedulable},
	}
}

func hasSpilled(p *v1.Pod) {
	p.Spec.Tolerations = []v1.Toleration{{Key: "virtual", Operator: v1.TolerationOpExists}}
	p.Annotations[names.Target] = "generic"
}
