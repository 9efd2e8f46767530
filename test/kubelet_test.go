package test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/workload"
)

var guest = flag.String("guest", "", "the directory of a QEMU guest with a real kubelet; see make test-node")

func idles(spec *v1.PodSpec) { spec.Containers[0].Image = "localhost/idle:1" }

// asNetworkPlugin makes a pod that the node needs before any pod with an address of its own, such as Spillway's, can
// start.
func asNetworkPlugin(spec *v1.PodSpec) {
	const network = `{"cniVersion": "0.4.0", "name": "guest", "plugins": [{"type": "ptp", "ipam":
		{"type": "host-local", "dataDir": "/run/addresses", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`
	idles(spec)
	spec.HostNetwork = true
	spec.PriorityClassName = nodeCritical
	spec.NodeSelector = map[string]string{v1.LabelHostname: sandbox.GuestNode}
	spec.Volumes = []v1.Volume{
		{Name: "cni", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: "/run/cni"}}},
	}
	spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "cni", MountPath: "/cni"}}
	spec.Containers[0].Args = []string{
		"echo '" + network + "' >/cni/guest.conflist; trap exit TERM; /busybox sleep 1000000 & wait",
	}
}

// The guest's node has one CPU. Spillway's two replicas ask for a fifth of it.
func TestUnderAKubelet(t *testing.T) {
	if *guest == "" {
		t.Skip("needs QEMU: make test-node")
	}
	patience = 8 * time.Minute
	c := start(t, sandbox.Options{Uninstalled: true, Guest: *guest})
	t.Cleanup(func() { c.describeIfFailed(t) })
	must(t, c.BootGuest(t.Context()))
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	must(t, errors.Join(c.AddNamespace(t.Context(), sandbox.PlainNamespace("cni")),
		c.AddNamespace(t.Context(), cappedNamespace("shop", "pods=5"))))
	restricted := sandbox.PlainNamespace(sandbox.Namespace)
	restricted.Labels["pod-security.kubernetes.io/enforce"] = "restricted"
	c.create(t, restricted, sandbox.Grant("cni", nodeCritical, ""),
		daemonSetOf(deploymentWith("cni", "plugin", 0, "", asNetworkPlugin)))

	const chart, current = "../config/chart", "image: {repository: localhost/spillway, tag: current}\n"
	own := sandbox.Deployment(sandbox.Namespace, sandbox.Name, 2, "")
	guarded := func(t *testing.T) {
		t.Helper()
		eventually(t, func() error {
			err := c.tryCritical(t, "shop")
			return equal(fmt.Sprint("refused by a replica, in ", err),
				err != nil && strings.Contains(err.Error(), "no grant"), true)
		})
	}
	uninstall := func(t *testing.T) {
		_, _, err := c.helm(t, "", "uninstall", sandbox.Name, "--namespace", sandbox.Namespace, "--wait")
		must(t, err)
		c.waitSplit(t, sandbox.Namespace, "", sandbox.Split{})
		must(t, c.tryCritical(t, "shop"))
	}
	step := func(name string, run func(*testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}

	step("boot", func(t *testing.T) { c.waitReady(t, "cni", "plugin", 1) })

	step("install", func(t *testing.T) {
		c.installChart(t, chart, current)
		guarded(t)
		c.waitTable(t, "cni:"+nodeCritical)
	})

	step("a capped surge", func(t *testing.T) {
		c.create(t, deploymentWith("shop", "web", 12, "cpu=300m", idles))
		c.waitSplit(t, "shop", "web", sandbox.Split{Real: 2, Virtual: 5, Pending: 5})
		c.waitReady(t, "shop", "web", 7)
		atAdmission := slices.DeleteFunc(c.pods(t, "shop", "web"), func(p v1.Pod) bool {
			return !toleratesVirtual(&p) || strings.HasPrefix(p.Annotations[names.Reason], "the scheduler found no node")
		})
		t.Logf("spilled at admission: %d of 5", len(atAdmission))
		must(t, equal("some spilled at admission", len(atAdmission) > 0, true))
		must(t, c.Scale(t.Context(), "shop", "web", 2))
		c.waitSplit(t, "shop", "web", sandbox.Split{Real: 2})
	})

	step("the switch to warn works when Helm returns", func(t *testing.T) {
		c.installChart(t, chart, current+"config: {priority: {mode: warn}}")
		must(t, c.tryCritical(t, "shop"))
	})

	step("a shadow runs", func(t *testing.T) {
		loop := func(after string) string {
			return current +
				"config: {burst: {moveBack: true, moveBackAfter: " + after + ", scaleUp: {mode: enforce, after: 5s}}}"
		}
		c.installChart(t, chart, loop("1h"))
		c.create(t, deploymentWith("shop", "late", 1, "cpu=300m", idles))
		c.waitSplit(t, "shop", "late", sandbox.Split{Virtual: 1})
		eventually(t, func() error { return equal("shadows", len(c.shadows(t)), 1) })
		must(t, c.Scale(t.Context(), "shop", "web", 1))
		eventually(t, func() error { return equal("the shadow is ready", workload.IsReady(&c.shadows(t)[0]), true) })
		c.installChart(t, chart, loop("1s"))
		c.waitSplit(t, "shop", "late", sandbox.Split{Real: 1})
		eventually(t, func() error { return equal("shadows", len(c.shadows(t)), 0) })
	})

	step("a kubelet's preemption is reported", func(t *testing.T) {
		c.waitReady(t, "shop", "", 2)
		pinned := classed("cni", "pinned", nodeCritical)
		pinned.Spec.NodeName, pinned.Spec.Containers[0] = sandbox.GuestNode, sandbox.Container("app", "cpu=400m")
		idles(&pinned.Spec)
		c.create(t, pinned)
		c.waitEvent(t, "shop", "", `"system-node-critical" in another namespace`)
		must(t, c.objects.Delete(t.Context(), pinned))
		for _, app := range []string{"web", "late"} {
			must(t, c.Scale(t.Context(), "shop", app, 0))
		}
		c.waitSplit(t, "shop", "", sandbox.Split{})
		c.waitSplit(t, "cni", "pinned", sandbox.Split{})
	})

	step("a reboot, with a network plugin that has only a grant", func(t *testing.T) {
		must(t, c.HaltGuest(t.Context()))
		// As after a graceful shutdown, or a node's replacement, every pod must be created again.
		for _, namespace := range []string{sandbox.Namespace, "cni"} {
			must(t, c.Client.CoreV1().Pods(namespace).
				DeleteCollection(t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
		}
		c.waitSplit(t, "cni", "plugin", sandbox.Split{Real: 1})
		failedClosed(t, c.tryCritical(t, "shop"))
		must(t, c.BootGuest(t.Context()))
		c.waitReady(t, sandbox.Namespace, "", 2)
		guarded(t)
	})

	step("uninstall", uninstall)

	step("an upgrade from the release and a restart, on a full node", func(t *testing.T) {
		const exempt = "config: {priority: {exemptNamespaces: [kube-system, cni]}}"
		c.installChart(t, filepath.Join("..", "bin", "released", "src", "config", "chart"),
			"image: {repository: localhost/spillway, tag: released}\n"+exempt)
		guarded(t)
		c.fillUp(t, "cni", 2, "cpu=400m", idles)
		c.create(t, deploymentWith("shop", "spilled", 2, "cpu=1", idles))
		c.waitSplit(t, "shop", "spilled", sandbox.Split{Virtual: 2})
		evicted := c.everSeen(t, "cni", isTerminating)
		c.installChart(t, chart, current+exempt)
		guarded(t)
		must(t, c.Restart(t.Context(), sandbox.Namespace, sandbox.Name))
		c.waitRolledOut(t, own)
		must(t, errors.Join(equal("pods evicted", len(evicted()), 0),
			equal("classes", c.ownClasses(t), "[spillway-non-preempting]")))
		must(t, c.Scale(t.Context(), "shop", "spilled", 6))
		c.waitSplit(t, "shop", "spilled", sandbox.Split{Virtual: 5, Pending: 1})
	})

	step("uninstall again", uninstall)
}

// describeIfFailed logs the warnings of all namespaces, and the logs of Spillway's pods.
func (c *sandboxCluster) describeIfFailed(t *testing.T) {
	if !t.Failed() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	events, err1 := c.Client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "type=Warning"})
	pods, err2 := c.Pods(ctx, sandbox.Namespace, "")
	must(t, errors.Join(err1, err2))
	for _, e := range events.Items {
		t.Logf("%s/%s: %s: %s", e.Namespace, e.InvolvedObject.Name, e.Reason, e.Message)
	}
	for _, pod := range pods {
		log, err := c.Client.CoreV1().Pods(pod.Namespace).
			GetLogs(pod.Name, &v1.PodLogOptions{TailLines: new(int64(30))}).DoRaw(ctx)
		t.Logf("%s is %s: %v\n%s", pod.Name, pod.Status.Phase, err, log)
	}
}
