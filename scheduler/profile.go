package scheduler

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/util/feature"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// profile is what the plugin may assume of the plugins around it.
type profile struct {
	// modelled is set if every filter that the engine mirrors is on, so that the engine's NoFit is the profile's.
	modelled bool
	// preempts is set if DefaultPreemption follows.
	preempts bool
	// allButFit names every filter but NodeResourcesFit.
	allButFit sets.Set[string]
	// tookOverSpread is set if the plugin scores, and PodTopologySpread does not.
	tookOverSpread bool
}

// readProfile refuses a profile in which a rule would silently not hold. It needs a framework that is fully built.
// statuses has the type that the scheduler passes to PostFilter.
func readProfile(handle fwk.Handle, statuses fwk.NodeToStatusReader) (profile, error) {
	if _, err := writerOf(statuses); err != nil {
		return profile{}, err
	}
	framework, ok := handle.(interface {
		ListPlugins() *schedulerconfig.Plugins
	})
	if !ok {
		return profile{}, fmt.Errorf("%s cannot check its place in the profile, "+
			"because this Kubernetes' %T has no method ListPlugins", Name, handle)
	}
	plugins := framework.ListPlugins()
	position := func(set schedulerconfig.PluginSet, name string) int { return slices.Index(namesIn(set), name) }
	for _, point := range []struct {
		name string
		set  schedulerconfig.PluginSet
	}{{"preFilter", plugins.PreFilter}, {"filter",
		plugins.Filter}, {"postFilter", plugins.PostFilter}, {"reserve", plugins.Reserve}} {
		if position(point.set, Name) < 0 {
			return profile{}, fmt.Errorf("profile %q: %s is not enabled at %s: list it under plugins.multiPoint.enabled",
				handle.ProfileName(), Name, point.name)
		}
	}
	preempting := map[string]schedulerconfig.PluginSet{"postFilter": plugins.PostFilter}
	if feature.DefaultFeatureGate.Enabled(features.GenericWorkload) {
		preempting["podGroupPostFilter"] = plugins.PodGroupPostFilter
	}
	for point, set := range preempting {
		if i := position(set, names.DefaultPreemption); i >= 0 && !slices.Contains(namesIn(set)[:i], Name) {
			return profile{}, fmt.Errorf("profile %q: %s must come before %s: list it under plugins.%s.enabled too",
				handle.ProfileName(), Name, names.DefaultPreemption, point)
		}
	}
	filters := sets.New(namesIn(plugins.Filter)...)
	modelled := []string{
		names.NodeResourcesFit, names.NodePorts, names.NodeAffinity, names.TaintToleration, names.NodeUnschedulable,
	}
	return profile{
		modelled: filters.HasAll(modelled...),
		preempts: position(plugins.PostFilter, names.DefaultPreemption) >= 0,
		tookOverSpread: position(plugins.PreScore, Name) >= 0 && position(plugins.Score, Name) >= 0 &&
			position(plugins.PreScore, names.PodTopologySpread) < 0 && position(plugins.Score, names.PodTopologySpread) < 0,
		allButFit: filters.Clone().Delete(names.NodeResourcesFit),
	}, nil
}

func namesIn(set schedulerconfig.PluginSet) []string {
	list := make([]string, len(set.Enabled))
	for i, p := range set.Enabled {
		list[i] = p.Name
	}
	return list
}
