package test

import (
	"testing"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// Each feature has a story here in which it meets what the simulator only models, or lacks.
func TestFeaturesOnARealCluster(t *testing.T) {
	t.Parallel()
	c := start(t, sandbox.Production(func(o *sandbox.Options) {
		o.ResolveVariables, o.ClientCA = true, true
		o.AdmissionPlugins = []string{openShiftsOwnerCheck}
		// The replicas list in pages, as they must on an older API server.
		o.ServeEnv = []string{"KUBE_FEATURE_WatchListClient=false"}
	}))
	c.run(t, "replicas know each other by their own certificate", replicasKnowEachOtherByTheirCertificate)
	c.run(t, "only the provider's own taint value is tolerated", onlyTheProvidersOwnTaintIsTolerated)
	c.run(t, "what virtual-kubelet cannot resolve", whatTheLibraryCannotResolve)
	c.run(t, "volumes", volumesLimitWhereAPodSpills)

	must(t, c.Configure(t.Context(), explainedSettings))
	c.run(t, "explain and status describe what runs", commandsDescribeWhatRuns)

	must(t, c.Configure(t.Context(), tenantSettings))
	c.run(t, "the commands tell administrators and tenants", commandsTellAdministratorsAndTenants)

	must(t, c.Configure(t.Context(), threePools))
	c.run(t, "pools fill in order, and empty in reverse", poolsFillInOrder)

	must(t, c.Configure(t.Context(), promptPools))
	c.run(t, "pods with disks move up a pool, within attach limits", disksMoveWithTheirPods)

	must(t, c.Configure(t.Context(), routedToPlugin))
	must(t, c.StartScheduler(t.Context()))
	c.run(t, "the plugin ends a surge at 60, 40, 0", thePluginPlacesASurge)
	c.run(t, "the plugin spills a pod whose volume rules out the real nodes", aVolumeRulesOutTheRealNodes)
	c.StopScheduler()

	must(t, c.Configure(t.Context(), shadowSettings))
	c.run(t, "shadows", shadowsNeedOnlyTheChartsRights)
}

// openShiftsOwnerCheck is an admission plugin that asks for rights over an owner that an object is given.
const openShiftsOwnerCheck = "OwnerReferencesPermissionEnforcement"
