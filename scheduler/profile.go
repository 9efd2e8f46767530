package scheduler

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// profile is what the plugin may assume of the plugins around it. The zero value assumes nothing.
type profile struct {
	// modelled is set if every filter that the engine mirrors is on, so that the engine's NoFit is the profile's.
	modelled bool
	// preempts is set if DefaultPreemption follows.
	preempts bool
	// allButFit names every filter but NodeResourcesFit.
	allButFit sets.Set[string]
}

// readProfile refuses a profile in which a rule would silently not hold. It needs a framework that is fully built.
func readProfile(handle fwk.Handle) (profile, error) {
	framework, ok := handle.(interface {
		ListPlugins() *schedulerconfig.Plugins
	})
	if !ok {
		return profile{}, nil
	}
	plugins := framework.ListPlugins()
	position := func(set schedulerconfig.PluginSet, name string) int { return slices.Index(namesIn(set), name) }
	for _, point := range []struct {
		name string
		set  schedulerconfig.PluginSet
	}{{"preFilter", plugins.PreFilter}, {"filter", plugins.Filter}, {"postFilter", plugins.PostFilter}, {"reserve", plugins.Reserve}} {
		if position(point.set, Name) < 0 {
			return profile{}, fmt.Errorf("profile %q: %s is not enabled at %s: list it under plugins.multiPoint.enabled", handle.ProfileName(), Name, point.name)
		}
	}
	preemption := position(plugins.PostFilter, names.DefaultPreemption)
	if preemption >= 0 && preemption < position(plugins.PostFilter, Name) {
		return profile{}, fmt.Errorf("profile %q: %s must come before %s: list it under plugins.postFilter.enabled too",
			handle.ProfileName(), Name, names.DefaultPreemption)
	}
	filters := sets.New(namesIn(plugins.Filter)...)
	return profile{
		modelled:  filters.HasAll(names.NodeResourcesFit, names.NodePorts, names.NodeAffinity, names.TaintToleration, names.NodeUnschedulable),
		preempts:  preemption >= 0,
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
