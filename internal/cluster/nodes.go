package cluster

import (
	"maps"
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// SetSettings puts validated settings in force. If it reports that the targets changed, the nodes must be fed
// again: real ones are not kept, and one of them may be virtual now.
func (s *State) SetSettings(settings *config.Settings) (targetsChanged bool) {
	defer signal(s.changed)
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.settings.Swap(settings); reflect.DeepEqual(old.Burst.Targets, settings.Burst.Targets) {
		return false
	}
	targets := policy.NewTargets(&settings.Burst)
	for _, v := range slices.Collect(maps.Values(s.virtual)) {
		s.place(v.Node, targets.Classify(v.Node))
	}
	s.regroup(targets)
	return true
}

// SetNode adds or updates a node.
func (s *State) SetNode(node *v1.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	targets := s.Fleet().Targets
	if s.setNode(node, targets) {
		s.regroup(targets)
	}
}

// DeleteNode removes a node.
func (s *State) DeleteNode(node *v1.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deleteNode(node.Name) {
		s.regroup(s.Fleet().Targets)
	}
}

// ReplaceNodes makes these the only nodes.
func (s *State) ReplaceNodes(nodes []*v1.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	targets := s.Fleet().Targets
	listed := make(map[string]bool, len(nodes))
	for _, node := range nodes {
		listed[node.Name] = true
		s.setNode(node, targets)
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(s.real)), maps.Keys(s.virtual)) {
		if !listed[name] {
			s.deleteNode(name)
		}
	}
	s.regroup(targets)
}

// setNode reports whether the fleet changed. A heartbeat does not change it.
func (s *State) setNode(node *v1.Node, targets policy.Targets) bool {
	was, is := s.virtual[node.Name], targets.Classify(node)
	if was != nil && is != nil && equality.Semantic.DeepEqual(was.Node, is.Node) {
		return false
	}
	s.place(node, is)
	return inFleet(was) || inFleet(is)
}

func inFleet(v *policy.VirtualNode) bool { return v != nil && !v.Preset.Foreign }

func (s *State) place(node *v1.Node, v *policy.VirtualNode) {
	name := node.Name
	if v == nil {
		s.Index.SetNode(node)
		s.real[name] = struct{}{}
		delete(s.virtual, name)
	} else {
		if _, wasReal := s.real[name]; wasReal {
			s.Index.DeleteNode(name)
			delete(s.real, name)
			signal(s.podsMissing)
		}
		s.virtual[name] = v
	}
	if !inFleet(v) {
		for key := range s.byNode[name] {
			s.untrack(key)
		}
	}
}

func (s *State) deleteNode(name string) bool {
	was := s.virtual[name]
	s.Index.DeleteNode(name)
	delete(s.real, name)
	delete(s.virtual, name)
	return inFleet(was)
}

// regroup publishes a new fleet, and counts the tracked pods by it.
func (s *State) regroup(targets policy.Targets) {
	s.fleet.Store(policy.NewFleet(targets, slices.Collect(maps.Values(s.virtual))))
	for _, p := range s.tracked {
		s.count(p)
	}
	signal(s.changed)
}
