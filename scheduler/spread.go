package scheduler

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/client-go/informers"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/helper"

	"github.com/spillway-k8s/spillway/internal/fit"
)

// This file gives PodTopologySpread's scores from running counts. That plugin visits every pod of the cluster for them.

// spreadScorer has the labels of the snapshot's nodes and pods. The mirror's own index has neither virtual nodes nor
// single pods.
type spreadScorer struct {
	index *fit.Index
	// pods is by node. The scheduler replaces a pod that changes.
	pods            map[string]map[*v1.Pod]*fit.Bound
	defaultSelector func(*v1.Pod) labels.Selector
}

func newSpreadScorer(all informers.SharedInformerFactory) *spreadScorer {
	core, apps := all.Core().V1(), all.Apps().V1()
	services, controllers := core.Services().Lister(), core.ReplicationControllers().Lister()
	replicaSets, statefulSets := apps.ReplicaSets().Lister(), apps.StatefulSets().Lister()
	return &spreadScorer{
		index: fit.New(), pods: map[string]map[*v1.Pod]*fit.Bound{},
		defaultSelector: func(pod *v1.Pod) labels.Selector {
			return helper.DefaultSelector(pod, services, controllers, replicaSets, statefulSets)
		},
	}
}

func (s *spreadScorer) setNode(node *v1.Node) { s.index.Tier(0).SetNode(node) }

func (s *spreadScorer) deleteNode(name string) {
	s.setPods(name, nil)
	delete(s.pods, name)
	s.index.DeleteNode(name)
}

func (s *spreadScorer) setPods(node string, infos []fwk.PodInfo) {
	gone, pods := s.pods[node], make(map[*v1.Pod]*fit.Bound, len(infos))
	for _, info := range infos {
		pod := info.GetPod()
		b := gone[pod]
		if b == nil {
			b = &fit.Bound{}
			s.index.Bind(b, new(fit.LabelledPod(pod)), node, nil)
		}
		pods[pod] = b
		delete(gone, pod)
	}
	for _, b := range gone {
		s.index.Unbind(b)
	}
	s.pods[node] = pods
}

// defaults returns the constraints that the scheduler's system defaults give a pod that has none.
func (s *spreadScorer) defaults(pod *v1.Pod) []v1.TopologySpreadConstraint {
	requirements, _ := s.defaultSelector(pod).Requirements()
	if len(requirements) == 0 {
		return nil
	}
	siblings := &metav1.LabelSelector{}
	for _, r := range requirements {
		siblings.MatchExpressions = append(siblings.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: r.Key(), Operator: operators[r.Operator()], Values: r.Values().List()})
	}
	return []v1.TopologySpreadConstraint{
		{TopologyKey: v1.LabelHostname, MaxSkew: 3, WhenUnsatisfiable: v1.ScheduleAnyway, LabelSelector: siblings},
		{TopologyKey: v1.LabelTopologyZone, MaxSkew: 5, WhenUnsatisfiable: v1.ScheduleAnyway, LabelSelector: siblings},
	}
}

// operators has those that a Service's or a controller's selector can have.
var operators = map[selection.Operator]metav1.LabelSelectorOperator{
	selection.Equals: metav1.LabelSelectorOpIn, selection.In: metav1.LabelSelectorOpIn,
	selection.NotIn: metav1.LabelSelectorOpNotIn, selection.Exists: metav1.LabelSelectorOpExists,
	selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
}

// PreScore works out every node's score, since each depends on the others.
func (p *plugin) PreScore(_ context.Context, state fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) *fwk.Status {
	s := p.mirror.spread
	if s == nil {
		return fwk.NewStatus(fwk.Skip)
	}
	c, err := cycleOf(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	names := make([]string, len(nodes))
	for i, info := range nodes {
		names[i] = info.Node().Name
	}
	scores, err := s.index.SpreadScores(pod, s.defaults(pod), names)
	if err != nil {
		return fwk.AsStatus(fmt.Errorf("scoring the spread: %w", err))
	}
	if scores == nil {
		return fwk.NewStatus(fwk.Skip)
	}
	c.scores = make(map[string]int64, len(names))
	for i, name := range names {
		c.scores[name] = scores[i]
	}
	return nil
}

// Score returns what PreScore found.
func (*plugin) Score(_ context.Context, state fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	c, err := cycleOf(state)
	if err != nil {
		return 0, fwk.AsStatus(err)
	}
	return c.scores[info.Node().Name], nil
}

func (*plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }
