package source

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Cluster is a cluster to inspect, and how Spillway is or would be installed in it.
type Cluster struct {
	Source
	Settings *config.Settings
	// SpillwayNamespace is Spillway's own.
	SpillwayNamespace string
	// Now is the one moment at which it is looked at, so that nothing expires during a long read.
	Now     time.Time
	Notices *term.Notices
	// Installed is set if Settings are those of a Spillway in the cluster.
	Installed bool
	// Limited, if set, is the API server's refusal to show this user the nodes, or all pods.
	// AllPods is set if it shows the pods.
	Limited error
	AllPods bool
}

// NoteLimited says what an answer for a Limited user lacks.
func (c *Cluster) NoteLimited() {
	unseen := "the nodes and other namespaces"
	if c.AllPods {
		unseen = "the nodes"
	}
	if !c.Installed {
		unseen = "Spillway's settings, " + unseen
	}
	c.Notices.Note("you may not read " + unseen + ". This answer comes from pods and events, " +
		"and says nothing of free room, of cost, or of what other settings would do")
}

// LeavesAlone reports whether the chart's webhooks never see a namespace's pods, so that opting in would do no good.
func (c *Cluster) LeavesAlone(namespace string) bool {
	facts := policy.GrantFacts{Priority: &c.Settings.Priority, OwnNamespace: c.SpillwayNamespace}
	return facts.Exempts(namespace)
}

// NewState returns an empty state for the cluster.
func (c *Cluster) NewState(clock func() time.Time) *cluster.State {
	return cluster.New(cluster.Options{Settings: c.Settings, Namespace: c.SpillwayNamespace, Now: clock})
}

// Clock returns Now.
func (c *Cluster) Clock() time.Time { return c.Now }

// Slim drops the bulk of an existing pod, which does not bear on what it takes
// from a node, a cap or a quota. A state keeps pending and spilled pods whole.
func Slim(pod *v1.Pod) *v1.Pod {
	pod.ManagedFields, pod.Spec.EphemeralContainers = nil, nil
	delete(pod.Annotations, v1.LastAppliedConfigAnnotation)
	if pod.Spec.NodeName == "" { // whether a target can run it depends on its whole spec
		return pod
	}
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return fit.IsOnAnyNode(&v) })
	for _, list := range [...][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			c := &list[i]
			*c = v1.Container{Name: c.Name, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy}
		}
	}
	return pod
}

// Feed hands an object to a state, if it is of a kind that a state holds.
func Feed(state *cluster.State, obj manifest.Object) {
	switch o := obj.(type) {
	case *v1.Node:
		state.SetNode(o)
	case *v1.Pod:
		state.SetPod(Slim(o))
	case *v1.Namespace:
		state.Namespaces.Set(o)
	case *v1.ResourceQuota:
		state.Quotas.Set(o)
	case *schedulingv1.PriorityClass:
		state.Classes.Set(o)
	case *networkingv1.NetworkPolicy:
		state.Policies.Set(o)
	case *policyv1.PodDisruptionBudget:
		state.Budgets.Set(o)
	case *v1.LimitRange:
		state.Ranges.Set(o)
	case *batchv1.Job:
		state.SetTerms(workload.TermsOf(o))
	case *v1.Service:
		state.Services.Set(cluster.SlimService(o))
	default:
		state.Room.Fit.SetStorage(o)
	}
}
