package test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

const diskDriver = "disks.example.com"

// addDisk adds a claim, and a volume in a zone that it gets bound to.
func (c *cluster) addDisk(t *testing.T, namespace, name, zone string) {
	t.Helper()
	claim := volumeClaim(namespace, name, "")
	claim.Spec.VolumeName = name
	c.create(t, &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.PersistentVolumeSpec{
		AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests,
		PersistentVolumeSource: v1.PersistentVolumeSource{
			CSI: &v1.CSIPersistentVolumeSource{Driver: diskDriver, VolumeHandle: name},
		},
		NodeAffinity: &v1.VolumeNodeAffinity{
			Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{
				{Key: v1.LabelTopologyZone, Operator: v1.NodeSelectorOpIn, Values: []string{zone}}}}}},
		},
	}}, claim)
}

// addAttachingNode adds a node, named as in "spot-a", that can attach so many disks.
func (c *cluster) addAttachingNode(t *testing.T, kind, zone string, disks int32) {
	t.Helper()
	node := sandbox.Node(kind+"-"+zone, "cpu=4")
	node.Labels[sandbox.CapacityType], node.Labels[v1.LabelTopologyZone] = kind, zone
	c.setAttachLimit(t, node.Name, disks)
	c.addNodes(t, node)
}

// setAttachLimit replaces a node's CSINode, as when its driver registers again.
func (c *cluster) setAttachLimit(t *testing.T, node string, disks int32) {
	t.Helper()
	csi := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}}
	must(t, client.IgnoreNotFound(c.objects.Delete(t.Context(), csi)))
	csi.Spec.Drivers = []storagev1.CSINodeDriver{
		{Name: diskDriver, NodeID: node, Allocatable: &storagev1.VolumeNodeResources{Count: &disks}},
	}
	c.create(t, csi)
}

// addStore adds a StatefulSet with a pod and a disk for each zone.
func (c *cluster) addStore(t *testing.T, namespace, name string, zones ...string) {
	t.Helper()
	for i, zone := range zones {
		c.addDisk(t, namespace, fmt.Sprintf("data-%s-%d", name, i), zone)
	}
	set := statefulSetOf(sandbox.Deployment(namespace, name, len(zones), "cpu=1"))
	set.Spec.VolumeClaimTemplates = []v1.PersistentVolumeClaim{*volumeClaim("", "data", "")}
	c.create(t, set)
}

const promptPools = "burst: {pools: " + sandbox.ThreePools + ", stableReplicas: 0, moveBackAfter: 1s}"

// disksMoveWithTheirPods needs promptPools.
func disksMoveWithTheirPods(t *testing.T, c *sandboxCluster) {
	ns := c.addNamespace(t, sandbox.BurstNamespace("disks"))
	for _, zone := range []string{"a", "b", "c"} {
		c.addAttachingNode(t, sandbox.OnDemand, zone, 25)
	}
	c.addStore(t, ns, "db", "a", "b")
	c.addStore(t, ns, "logs", "c", "c")
	c.waitOn(t, ns, "db", map[string]int{"on-demand-a": 1, "on-demand-b": 1})
	c.waitOn(t, ns, "logs", map[string]int{"on-demand-c": 2})
	seen := c.everSeen(t, ns, func(pod *v1.Pod) bool { return strings.HasPrefix(pod.Name, "logs") })

	for zone, disks := range map[string]int32{"a": 1, "b": 1, "c": 0} {
		c.addAttachingNode(t, sandbox.Spot, zone, disks)
	}
	c.waitOn(t, ns, "db", map[string]int{"spot-a": 1, "spot-b": 1})
	c.waitReady(t, ns, "db", 2)
	c.waitOn(t, ns, "logs", map[string]int{"on-demand-c": 2})
	must(t, equal("pods that logs has had", seen().Len(), 2))
	why := c.command(t, "explain", "-n", ns, "logs-0").stdout
	must(t, equal("this names the limit: "+why, strings.Contains(why, "attach limit of "+diskDriver), true))

	c.setAttachLimit(t, "spot-c", 2)
	c.waitOn(t, ns, "logs", map[string]int{"spot-c": 2})
}
