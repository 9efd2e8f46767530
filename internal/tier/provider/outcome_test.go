package provider

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestFailureOf(t *testing.T) {
	state := func(phase, text string) string {
		return "status: {phase: " + phase + ", containerStatuses: [{state: {" + text + "}}]}"
	}
	for name, tc := range map[string]struct {
		pod             string
		atOnce, overdue Failure
	}{
		"no status":     {"", NoFailure, ProviderFailure},
		"still pulling": {state("Pending", "waiting: {reason: ContainerCreating}"), NoFailure, ProviderFailure},
		"ECI tries again": {
			"status: {phase: Pending, conditions: [{type: ContainerInstanceCreated, status: 'False'}]}",
			NoFailure, ProviderFailure},
		"refused":        {"status: {reason: ProviderFailed}", ProviderFailure, ProviderFailure},
		"Liqo backs off": {"status: {phase: Pending, reason: OffloadingBackOff}", ProviderFailure, ProviderFailure},
		"Liqo aborts": {
			"status: {phase: Failed, reason: OffloadingAborted, containerStatuses: [{state: {terminated: {exitCode: 1}}}]}",
			ProviderFailure, ProviderFailure},
		"ACI gives up": {state("Failed", "waiting: {}"), ProviderFailure, ProviderFailure},
		"ACI loses it": {
			state("Failed", "terminated: {reason: Failed, startedAt: '2026-01-01T00:00:00Z'}"),
			ProviderFailure, ProviderFailure},
		"ACI cannot pull": {
			"status: {reason: ProviderFailed, message: 'error code InaccessibleImage'}",
			OwnFailure, OwnFailure},
		"a bad image":         {state("Pending", "waiting: {reason: ImagePullBackOff}"), NoFailure, OwnFailure},
		"a missing ConfigMap": {"status: {phase: Failed, reason: CFGMaps/Secrets not found}", OwnFailure, OwnFailure},
		"lost": {
			"status: {phase: Failed, reason: NotFound, containerStatuses: [{state: {terminated: {exitCode: -137}}}]}",
			ProviderFailure, ProviderFailure},
		"gone once deleted": {
			"{metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}, " +
				"status: {phase: Failed, reason: NotFound, containerStatuses: [{state: {terminated: {}}}]}}",
			NoFailure, NoFailure},
		"an update is refused": {
			"status: {phase: Pending, reason: ProviderFailed, containerStatuses: [{state: {running: {}}}]}",
			NoFailure, NoFailure},
		"running": {state("Running", "running: {}"), NoFailure, NoFailure},
		"a slow init container": {
			"status: {phase: Pending, initContainerStatuses: [{state: {running: {}}}]}",
			NoFailure, NoFailure},
		"a crash loop": {
			"status: {phase: Pending, containerStatuses: [{restartCount: 3, state: {waiting: {reason: CrashLoopBackOff}}}]}",
			NoFailure, NoFailure},
		"a crash":                {state("Failed", "terminated: {reason: Error, exitCode: 1}"), NoFailure, NoFailure},
		"a crash, as ACI has it": {state("Failed", "terminated: {reason: Completed}"), NoFailure, NoFailure},
		"deleted while it ran": {
			"{metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}, " +
				"status: {phase: Failed, containerStatuses: [{state: {running: {}}}]}}",
			NoFailure, NoFailure},
	} {
		pod := decode[v1.Pod](t, tc.pod)
		atOnce, overdue := FailureOf(&pod, false), FailureOf(&pod, true)
		if atOnce != tc.atOnce || overdue != tc.overdue {
			t.Errorf("%s: got %d at once and %d when overdue, want %d and %d", name, atOnce, overdue, tc.atOnce, tc.overdue)
		}
	}
}
