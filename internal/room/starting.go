package room

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/timing"
)

// startingNodes follows the nodes that are on their way to being ready.
type startingNodes struct {
	// all has every node that has had a startup taint. unready names those that have a startup taint.
	all     map[string]readiness
	unready sets.Set[string]
	// changedAt is the latest of any node's, so that nodes which have long been down cost a pod nothing.
	changedAt time.Time
}

type readiness struct {
	// taints counts the node's startup taints.
	taints int
	// changedAt is its last step towards being ready, or when it stopped being so.
	changedAt time.Time
}

func newStartingNodes() startingNodes {
	return startingNodes{all: map[string]readiness{}, unready: sets.New[string]()}
}

// isStartupTaint reports whether a taint is one that a node sheds once it is ready. Any other may be there to stay.
func isStartupTaint(t *v1.Taint) bool {
	switch t.Key {
	case v1.TaintNodeNotReady, v1.TaintNodeUnreachable, v1.TaintNodeNetworkUnavailable,
		"node.cloudprovider.kubernetes.io/uninitialized", "karpenter.sh/unregistered":
		return true
	}
	return strings.HasSuffix(t.Key, "/agent-not-ready") || // Cilium, and several storage drivers
		strings.HasPrefix(t.Key, "startup-taint.cluster-autoscaler.kubernetes.io/") ||
		strings.HasPrefix(t.Key, "ignore-taint.cluster-autoscaler.kubernetes.io/")
}

func (s *startingNodes) see(node *v1.Node, joins bool, now time.Time) {
	last := s.all[node.Name]
	next := readiness{changedAt: last.changedAt}
	for i := range node.Spec.Taints {
		if t := &node.Spec.Taints[i]; t.Effect != v1.TaintEffectPreferNoSchedule && isStartupTaint(t) {
			next.taints++
		}
	}
	switch {
	case next.taints == 0 && last.taints == 0:
		return
	case joins:
		changed := node.CreationTimestamp.Unix()
		for _, c := range node.Status.Conditions {
			if c.Type == v1.NodeReady {
				changed = max(changed, c.LastTransitionTime.Unix())
			}
		}
		next.changedAt = timing.Happened(changed, now)
	case last.taints == 0 || next.taints < last.taints:
		next.changedAt = now
	}
	s.all[node.Name], s.changedAt = next, timing.Later(s.changedAt, next.changedAt)
	if next.taints > 0 {
		s.unready.Insert(node.Name)
	} else {
		s.unready.Delete(node.Name)
	}
}

func (s *startingNodes) forget(name string) {
	delete(s.all, name)
	s.unready.Delete(name)
}

// since returns the unready nodes that have made progress since a time, sorted by name.
func (s *startingNodes) since(at time.Time) (nodes []string) {
	if !s.changedAt.After(at) {
		return nil
	}
	for name := range s.unready {
		if s.all[name].changedAt.After(at) {
			nodes = append(nodes, name)
		}
	}
	slices.Sort(nodes)
	return nodes
}
