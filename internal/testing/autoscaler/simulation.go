package autoscaler

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/spillway-k8s/spillway/internal/testing/upstream"
)

// simulation is nodes and their pods, as they are or could be.
type simulation struct {
	nodes []*v1.Node
	pods  []*v1.Pod
	err   error
	// filters were built for the nodes in infos, which have the first indexed pods on them.
	filters upstream.Filters
	infos   []fwk.NodeInfo
	indexed int
}

func (s *simulation) clone() *simulation {
	return &simulation{nodes: slices.Clone(s.nodes), pods: slices.Clone(s.pods), err: s.err}
}

func (s *simulation) on(node string) []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(s.pods), func(pod *v1.Pod) bool { return pod.Spec.NodeName != node })
}

func (s *simulation) without(node string) *simulation {
	rest := s.clone()
	rest.nodes = slices.DeleteFunc(rest.nodes, func(n *v1.Node) bool { return n.Name == node })
	rest.pods = slices.DeleteFunc(rest.pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName == node })
	return rest
}

func (s *simulation) put(pod *v1.Pod, node string) {
	placed := *pod
	placed.Spec.NodeName = node
	s.pods = append(s.pods, &placed)
}

// place puts a pod on the first node that takes it, and reports whether there is one.
func (s *simulation) place(ctx context.Context, pod *v1.Pod) bool {
	err := s.updateFilters(ctx)
	if err != nil {
		s.err = errors.Join(s.err, err)
		return false
	}
	unbound := *pod
	unbound.Spec.NodeName = ""
	passing := s.filters.Passing(ctx, &unbound, s.infos, len(s.infos))
	i := slices.IndexFunc(s.nodes, func(n *v1.Node) bool { return slices.Contains(passing, n.Name) })
	if i >= 0 {
		s.put(pod, s.nodes[i].Name)
	}
	return i >= 0
}

// updateFilters builds the filters again only if it must, since that costs far more than running them.
func (s *simulation) updateFilters(ctx context.Context) (err error) {
	added := s.pods[s.indexed:]
	s.indexed = len(s.pods)
	// A snapshot notes the nodes that have pods with an affinity when it is built.
	if s.filters != nil && s.hasSameNodes() && !slices.ContainsFunc(added, hasPodAffinity) {
		for _, pod := range added {
			if info := s.info(pod.Spec.NodeName); info != nil {
				info.(*framework.NodeInfo).AddPod(pod.DeepCopy())
			}
		}
		return nil
	}
	var objects []runtime.Object
	for _, node := range s.nodes {
		objects = append(objects, node)
	}
	for _, pod := range s.pods {
		objects = append(objects, pod)
	}
	s.filters, s.infos, err = upstream.Modelled(ctx, nil, objects)
	return err
}

func (s *simulation) hasSameNodes() bool {
	isNew := func(node *v1.Node) bool { return s.info(node.Name) == nil }
	return len(s.nodes) == len(s.infos) && !slices.ContainsFunc(s.nodes, isNew)
}

func (s *simulation) info(node string) fwk.NodeInfo {
	for _, info := range s.infos {
		if info.Node().Name == node {
			return info
		}
	}
	return nil
}

func hasPodAffinity(pod *v1.Pod) bool {
	affinity := pod.Spec.Affinity
	return affinity != nil && (affinity.PodAffinity != nil || affinity.PodAntiAffinity != nil)
}
