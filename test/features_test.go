package test

import (
	"testing"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// Each feature has a story here in which it meets what the simulator only models, or lacks.
func TestFeaturesOnARealCluster(t *testing.T) {
	t.Parallel()
	c := start(t, sandbox.Production(func(o *sandbox.Options) {
		o.ResolveVariables = true
		o.AdmissionPlugins = []string{openShiftsOwnerCheck}
		// The replicas list in pages, as they must on an older API server.
		o.ServeEnv = []string{"KUBE_FEATURE_WatchListClient=false"}
	}))
	run := func(name string, story func(*testing.T, *sandboxCluster)) {
		t.Run(name, func(t *testing.T) { story(t, c) })
	}
	run("only the provider's own taint value is tolerated", onlyTheProvidersOwnTaintIsTolerated)
	run("what virtual-kubelet cannot resolve", whatTheLibraryCannotResolve)
	run("volumes", volumesLimitWhereAPodSpills)

	must(t, c.Configure(t.Context(), explainedSettings))
	run("explain and status describe what runs", commandsDescribeWhatRuns)

	must(t, c.Configure(t.Context(), routedToPlugin))
	must(t, c.StartScheduler(t.Context()))
	run("the plugin ends a surge at 60, 40, 0", thePluginPlacesASurge)
	run("the plugin spills a pod whose volume rules out the real nodes", aVolumeRulesOutTheRealNodes)
	c.StopScheduler()

	must(t, c.Configure(t.Context(), shadowSettings))
	run("shadows", shadowsNeedOnlyTheChartsRights)
}

// openShiftsOwnerCheck is an admission plugin that asks for rights over an owner that an object is given.
const openShiftsOwnerCheck = "OwnerReferencesPermissionEnforcement"
