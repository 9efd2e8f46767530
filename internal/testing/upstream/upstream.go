// Package upstream runs kube-scheduler's own filter plugins, as the reference for tests and the peer for benchmarks.
package upstream

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeports"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeunschedulable"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/tainttoleration"
)

// Filters are plugins in the default profile's order.
type Filters []fwk.FilterPlugin

type factory struct {
	new  func(context.Context, runtime.Object, fwk.Handle, feature.Features) (fwk.Plugin, error)
	args runtime.Object
}

// Core returns the taint, node affinity and resource filters.
func Core(ctx context.Context) (Filters, error) {
	return build(ctx, factory{new: tainttoleration.New}, affinity, resources(nil))
}

// Modelled returns every filter that the engine mirrors, ignoring the named extended resources.
func Modelled(ctx context.Context, ignored []string) (Filters, error) {
	return build(ctx, factory{new: nodeunschedulable.New}, factory{new: tainttoleration.New}, affinity, factory{new: nodeports.New}, resources(ignored))
}

var affinity = factory{nodeaffinity.New, &config.NodeAffinityArgs{}}

func resources(ignored []string) factory {
	return factory{noderesources.NewFit, &config.NodeResourcesFitArgs{IgnoredResources: ignored,
		ScoringStrategy: &config.ScoringStrategy{Type: config.LeastAllocated, Resources: []config.ResourceSpec{{Name: "cpu", Weight: 1}}}}}
}

func build(ctx context.Context, factories ...factory) (Filters, error) {
	features := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
	features.EnableDRAExtendedResource = false // it needs a running scheduler, and would only add work
	var filters Filters
	for _, f := range factories {
		plugin, err := f.new(ctx, f.args, nil, features)
		if err != nil {
			return nil, err
		}
		filter, ok := plugin.(fwk.FilterPlugin)
		if !ok {
			return nil, fmt.Errorf("%s is no filter", plugin.Name())
		}
		filters = append(filters, filter)
	}
	return filters, nil
}

// Passing returns the first nodes, up to limit, that pass every filter. As in the scheduler, a plugin with
// nothing to check is skipped, and a node is dropped at its first failure.
func (f Filters) Passing(ctx context.Context, pod *v1.Pod, nodes []fwk.NodeInfo, limit int) []string {
	state := framework.NewCycleState()
	var active Filters
	var narrowed *fwk.PreFilterResult
	for _, filter := range f {
		if pre, ok := filter.(fwk.PreFilterPlugin); ok {
			result, status := pre.PreFilter(ctx, state, pod, nodes)
			if status.IsSkip() {
				continue
			}
			if !status.IsSuccess() {
				return nil
			}
			narrowed = narrowed.Merge(result)
		}
		active = append(active, filter)
	}
	var names []string
next:
	for _, node := range nodes {
		if !narrowed.AllNodes() && !narrowed.NodeNames.Has(node.Node().Name) {
			continue
		}
		for _, filter := range active {
			if !filter.Filter(ctx, state, pod, node).IsSuccess() {
				continue next
			}
		}
		if names = append(names, node.Node().Name); len(names) == limit {
			break
		}
	}
	return names
}

// NodeInfos sums the pods on each node as the scheduler's cache does. Its informer never sees finished pods.
func NodeInfos(nodes []*v1.Node, pods []*v1.Pod) []fwk.NodeInfo {
	byName := map[string]*framework.NodeInfo{}
	infos := make([]fwk.NodeInfo, len(nodes))
	for i, node := range nodes {
		info := framework.NewNodeInfo()
		info.SetNode(node)
		byName[node.Name], infos[i] = info, info
	}
	for _, pod := range pods {
		if info := byName[pod.Spec.NodeName]; info != nil && pod.Status.Phase != v1.PodSucceeded && pod.Status.Phase != v1.PodFailed {
			info.AddPod(pod)
		}
	}
	return infos
}
