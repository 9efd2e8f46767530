package cli

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
)

func TestAuditListsTheBudgetsThatSpillwayCannotHelp(t *testing.T) {
	// guarded is a running pod, under a budget that allows no eviction.
	guarded := func(app, kind, owner string) []string {
		return []string{
			fmt.Sprintf("{kind: Pod, metadata: {namespace: shop, name: %s-0, labels: {app: %[1]s, pod-template-hash: h}, %s}, "+
				"spec: {nodeName: a, containers: [{name: c}]}, status: {phase: Running}}", app, ownedBy(kind, owner)),
			fmt.Sprintf("{kind: PodDisruptionBudget, metadata: {namespace: shop, name: %s}, "+
				"spec: {selector: {matchLabels: {app: %[1]s}}}, status: {desiredHealthy: 1, expectedPods: 1}}", app),
		}
	}
	deployment := func(app, strategy, volume string) []string {
		return append(guarded(app, "ReplicaSet", app+"-h"), fmt.Sprintf("{kind: Deployment, metadata: {namespace: shop, "+
			"name: %s}, spec: {strategy: {%s}, template: {spec: {containers: [{name: c}], volumes: [%s]}}}}",
			app, cmp.Or(strategy, "rollingUpdate: {maxSurge: 25%}"), volume))
	}
	claim := func(name, mode string) string {
		return fmt.Sprintf("{kind: PersistentVolumeClaim, metadata: {namespace: shop, name: %s}, spec: {accessModes: [%s]}}",
			name, mode)
	}
	snapshot := fileOf(t, slices.Concat(
		[]string{
			nodeDoc("a", "cpu: 4", "", ""), "{kind: Namespace, metadata: {name: shop, labels: {spillway.dev/burst: enabled}}}",
			claim("one", "ReadWriteOnce"), claim("many", "ReadWriteMany"),
		},
		guarded("db", "StatefulSet", "db"),
		deployment("helped", "", ""),
		deployment("sharer", "", "{name: v, persistentVolumeClaim: {claimName: many}}"),
		deployment("writer", "", "{name: v, persistentVolumeClaim: {claimName: one}}"),
		deployment("disk", "", "{name: v, gcePersistentDisk: {pdName: d}}"),
		deployment("recreated", "type: Recreate", ""),
	)...)
	inspect(t, "", "audit", "--snapshot", snapshot).expect(t, 0, "block every drain", "!helped", "!sharer",
		"shop db StatefulSet db it is not of a Deployment that allows a surge", "shop recreated Deployment",
		"shop writer Deployment writer it has a volume that two nodes cannot share",
		"shop disk Deployment disk it has a volume that two nodes cannot share")
}
