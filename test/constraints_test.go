package test

import (
	"errors"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/cli/audit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func keptApart(spec *v1.PodSpec) {
	spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{spreadByHost("web")},
	}}
}

func spreadOver(key string, taints v1.NodeInclusionPolicy) func(*v1.PodSpec) {
	return func(spec *v1.PodSpec) {
		spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{
			TopologyKey: key, MaxSkew: 1, WhenUnsatisfiable: v1.DoNotSchedule,
			LabelSelector: spreadByHost("web").LabelSelector, NodeTaintsPolicy: &taints,
		}}
	}
}

// zonedScene has two nodes in each of the zones a, b and c, with room for 60, and a virtual node in a zone.
func (c *cluster) zonedScene(t *testing.T, name, virtualZone string) string {
	t.Helper()
	nodes, virtual := sandbox.Nodes(name, 6, "cpu=4"), sandbox.GenericVirtualNode("virtual")
	for i, node := range nodes {
		node.Labels[v1.LabelTopologyZone] = string(rune('a' + i%3))
	}
	virtual.Labels[v1.LabelTopologyZone] = virtualZone
	c.addVirtualNode(t, virtual)
	c.addNodes(t, nodes...)
	return c.scene(t, sandbox.BurstNamespace(name), 0, "")
}

// wantPredicted creates a Deployment, and waits for the split that explain must have predicted, with no doubt.
func (c *cluster) wantPredicted(t *testing.T, d *appsv1.Deployment, want sandbox.Split, because string) {
	t.Helper()
	r := c.predict(t, d)[0]
	reasons := strings.Join(r.Reasons, "\n")
	got := sandbox.Split{Real: r.Real, Virtual: r.Virtual, Pending: r.Pending}
	if got != want || !strings.Contains(reasons, because) || strings.Contains(reasons, "uncertain") {
		t.Errorf("explain predicts %+v, want %+v because %q:\n%s", got, want, because, reasons)
	}
	c.create(t, d)
	c.waitSplit(t, d.Namespace, d.Name, want)
}

func TestSimSpreadsAndAffinities(t *testing.T) {
	s := production(movingBack)

	s.run(t, "a replica that must be apart spills at admission, and comes home", func(t *testing.T, c *simCluster) {
		ns := c.zonedScene(t, "apart", "a")
		failed := c.everSeen(t, ns, failedScheduling)
		c.wantPredicted(t, deploymentWith(ns, "web", 7, "cpu=100m", keptApart),
			sandbox.Split{Real: 6, Virtual: 1}, "its pod anti-affinity")
		// A pod that spilled can overtake one that was admitted before it, and take its real node.
		spilledOnReal, atAdmission := 0, 0
		for _, pod := range c.pods(t, ns, "web") {
			if toleratesVirtual(&pod) && !c.IsVirtual(pod.Spec.NodeName) {
				spilledOnReal++
			}
			const because = "no real node has room: 6 nodes with room are ruled out by its pod anti-affinity"
			if strings.HasPrefix(pod.Annotations[names.Reason], because) {
				atAdmission++
			}
		}
		atMost(t, "pods that failed scheduling", len(failed()), spilledOnReal)
		must(t, equal("pods spilled at admission", atAdmission, 1))
		c.waitReady(t, ns, "web", 7)
		c.addNodes(t, sandbox.Node("seventh", "cpu=4"))
		c.waitSplit(t, ns, "web", sandbox.Split{Real: 7})
	})

	s.run(t, "a pod stays with one that it needs, and that cannot move", func(t *testing.T, c *simCluster) {
		c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
		ns := c.scene(t, sandbox.BurstNamespace("together"), 0, "")
		for _, d := range []*appsv1.Deployment{
			recreated(sandbox.Deployment(ns, "db", 1, "cpu=100m")),
			deploymentWith(ns, "web", 2, "cpu=100m", func(spec *v1.PodSpec) {
				spec.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{
					RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{spreadByHost("db")},
				}}
			}), sandbox.Deployment(ns, "free", 2, "cpu=100m"),
		} {
			c.create(t, d)
			c.waitReady(t, ns, d.Name, int(*d.Spec.Replicas))
		}
		gone := c.everSeen(t, ns, func(p *v1.Pod) bool {
			return p.DeletionTimestamp != nil && p.Labels[sandbox.App] == "web"
		})
		c.addNodes(t, sandbox.Nodes("together", 1, "cpu=4")...)
		c.waitSplit(t, ns, "free", sandbox.Split{Real: 2})
		must(t, equal("pods evicted from beside the only replica of db", len(gone()), 0))
	})

	s.run(t, "pods that a spread keeps off the virtual node are held, and take nothing of the cap",
		func(t *testing.T, c *simCluster) {
			ns := c.zonedScene(t, "zones", "a")
			const figures = "zone a has 21, zone b 20, maxSkew 1"
			c.wantPredicted(t,
				deploymentWith(ns, "web", 80, "cpu=400m", spreadOver(v1.LabelTopologyZone, v1.NodeInclusionPolicyIgnore)),
				sandbox.Split{Real: 60, Virtual: 1, Pending: 19}, figures)
			c.waitHeld(t, "Constrained", 19)
			c.waitEvent(t, ns, "web", "its spread over topology.kubernetes.io/zone (zone a has 21, zone ")
			eventually(t, func() error {
				return equal("pods under the cap, by two replicas", c.metric(t, "spillway_virtual_pods"), 2)
			})

			// With one more pod in each of the other zones, the virtual node may take the next.
			more := sandbox.Nodes("more", 2, "cpu=400m")
			more[0].Labels[v1.LabelTopologyZone], more[1].Labels[v1.LabelTopologyZone] = "b", "c"
			c.addNodes(t, more...)
			c.waitSplit(t, ns, "web", sandbox.Split{Real: 62, Virtual: 2, Pending: 16})
			c.waitHeld(t, "Constrained", 16)
		})

	splits := map[string]sandbox.Split{
		v1.LabelHostname: {Real: 7, Virtual: 1}, v1.LabelTopologyZone: {Real: 6, Virtual: 2},
	}
	for key, want := range splits {
		name := key[strings.LastIndex(key, "/")+1:]
		s.run(t, "a virtual node distorts a spread by "+name, func(t *testing.T, c *simCluster) {
			ns := c.zonedScene(t, "by-"+name, "its-own")
			c.wantPredicted(t, deploymentWith(ns, "web", 8, "cpu=10m", spreadOver(key, v1.NodeInclusionPolicyIgnore)),
				want, "nodeTaintsPolicy: Honor")
			c.waitEvent(t, ns, "web-", "nodeTaintsPolicy: Honor")
			found := commandJSON[audit.Report](t, c.cluster, 0, "audit", "-n", ns).DistortedSpreads
			if len(found) != 1 || found[0].Name != "web" || found[0].TopologyKey != key || found[0].Node != "virtual" {
				t.Errorf("audit reports %+v", found)
			}

			cured := c.addNamespace(t, sandbox.BurstNamespace("cured-"+name))
			c.wantPredicted(t, deploymentWith(cured, "web", 8, "cpu=10m", spreadOver(key, v1.NodeInclusionPolicyHonor)),
				sandbox.Split{Real: 8}, "")
			must(t, equal("findings once cured",
				len(commandJSON[audit.Report](t, c.cluster, 0, "audit", "-n", cured).DistortedSpreads), 0))
		})
	}
}

func volumeClaim(namespace, name, class string) *v1.PersistentVolumeClaim {
	return &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: v1.PersistentVolumeClaimSpec{
			StorageClassName: &class,
			AccessModes:      []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
			Resources:        v1.VolumeResourceRequirements{Requests: sandbox.Resources("storage=1Gi")},
		},
	}
}

// podWithVolumeIn returns a pod whose claim is bound to a new volume in a zone.
func (c *cluster) podWithVolumeIn(t *testing.T, namespace, zone string) *v1.Pod {
	t.Helper()
	name := "disk-" + zone
	c.addDisk(t, namespace, name, zone)
	pod := sandbox.Pod(namespace, "db-"+zone, "cpu=5")
	pod.Spec.Volumes = []v1.Volume{claimVolume(name)}
	return pod
}

func volumesLimitWhereAPodSpills(t *testing.T, c *sandboxCluster) {
	ns := c.zonedScene(t, "volumes", "a")

	t.Run("a pod spills only if the virtual node reaches its volume", func(t *testing.T) {
		far := c.admit(t, c.podWithVolumeIn(t, ns, "b"))
		c.create(t, c.podWithVolumeIn(t, ns, "a"))
		c.waitEvent(t, ns, far.Name, `the node affinity of the volume disk-b of the claim "disk-b"`)
		c.waitSplit(t, ns, "db-a", sandbox.Split{Virtual: 1})
		wantKept(t, c.reread(t, far))
	})

	t.Run("a new claim is not pinned to the virtual node", func(t *testing.T) {
		set := statefulSetOf(sandbox.Deployment(ns, "store", 1, "cpu=5"))
		set.Spec.VolumeClaimTemplates = []v1.PersistentVolumeClaim{*volumeClaim("", "data", "late")}
		c.create(t, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "late"}, Provisioner: diskDriver,
			VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)})
		must(t, equal("pods that explain leaves pending", c.predict(t, set)[0].Pending, 1))
		c.create(t, set)
		c.waitEvent(t, ns, "store-0", `claim "data-store-0" is not bound`)
		pinnedTo := func(node string) func() error {
			return func() error {
				claim := volumeClaim(ns, "data-store-0", "")
				return errors.Join(c.objects.Get(t.Context(), client.ObjectKeyFromObject(claim), claim),
					equal("its node", claim.Annotations[storagehelpers.AnnSelectedNode], node))
			}
		}
		must(t, pinnedTo("")())
		must(t, c.Configure(t.Context(),
			"burst: {targets: [{name: generic, preset: generic, allow: [unboundVolumeClaims]}]}"))
		eventually(t, pinnedTo("virtual"))
	})

}

func TestSimNewPodFields(t *testing.T) {
	const ns = "shop"
	s := production("").after(func(t *testing.T, c *simCluster) { c.zonedScene(t, ns, "a") })

	s.run(t, "pod-level limits count as requests", func(t *testing.T, c *simCluster) {
		pod := sandbox.Pod(ns, "limited", "")
		pod.Spec.Resources = &v1.ResourceRequirements{Limits: sandbox.Resources("cpu=5")}
		wantSpilled(t, c.admit(t, pod), "needs 5")
	})

	s.run(t, "a pod is held until the virtual node declares its feature", func(t *testing.T, c *simCluster) {
		const feature = "RestartAllContainersOnContainerExits"
		pod := sandbox.Pod(ns, "restarts", "cpu=5")
		pod.Spec.Containers[0].RestartPolicy = new(v1.ContainerRestartPolicyNever)
		pod.Spec.Containers[0].RestartPolicyRules = []v1.ContainerRestartRule{{
			Action: v1.ContainerRestartRuleActionRestartAllContainers,
			ExitCodes: &v1.ContainerRestartRuleOnExitCodes{
				Operator: v1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{42},
			},
		}}
		wantKept(t, c.admit(t, pod))
		c.waitEvent(t, ns, pod.Name, "its need for the node feature "+feature)
		able := sandbox.GenericVirtualNode("able")
		able.Status.DeclaredFeatures = []string{feature}
		c.addVirtualNode(t, able)
		c.waitOn(t, ns, pod.Name, map[string]int{"able": 1})
	})
}
