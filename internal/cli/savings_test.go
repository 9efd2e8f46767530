package cli

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/net/html"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/cli/savings"
)

const (
	sampleBefore = "../../config/samples/before-spillway.yaml"
	samplePools  = "../../config/samples/pools.yaml"

	// A node of 4 cores costs 1 an hour as spot, and 4 on demand. A virtual core costs 2.
	roundPrices = "pools: [{name: spot, preset: spot, price: cpu=0.25}, {name: on-demand, price: cpu=1}], " +
		"targets: [{name: virtual, preset: generic, price: cpu=2}]"
	shopIsIn = "{kind: Namespace, metadata: {name: shop, labels: {spillway.dev/burst: enabled}}}"
)

func kindNode(kind, name, labels string) string {
	return nodeDoc(name, "cpu: 4", "karpenter.sh/capacity-type: "+kind+", "+labels, "")
}

// replicasOn returns a workload's pods in shop, one on each node that is named. "-" is none.
func replicasOn(kind, name, cpu, meta, spec string, nodes ...string) string {
	owner, hash := name, ""
	if kind == "ReplicaSet" {
		owner, hash = name+"-5", "pod-template-hash: '5'"
	}
	var docs []string
	for i, node := range nodes {
		docs = append(docs, podDoc("shop", fmt.Sprint(owner, "-", i), fmt.Sprintf(
			"labels: {app: %s, %s}, ownerReferences: [{apiVersion: apps/v1, kind: %s, name: %s, uid: %[4]s, "+
				"controller: true}], %s", name, hash, kind, owner, meta),
			podSpec(cpu, fmt.Sprintf("nodeName: %q, %s", strings.TrimPrefix(node, "-"), spec))))
	}
	return strings.Join(docs, "\n---\n")
}

func webOn(nodes ...string) string { return replicasOn("ReplicaSet", "web", "2", "", "", nodes...) }

func forecastOf(t *testing.T, burst string, docs []string, args ...string) savings.Report {
	t.Helper()
	args = append(args, "--snapshot", fileOf(t, docs...), "--config", fileOf(t, "burst: {"+burst+"}"), "-o", "json")
	return decodeOutput[savings.Report](t, inspect(t, "", append([]string{"savings"}, args...)...).expect(t, 0))
}

func TestSavings(t *testing.T) {
	const noFloor = roundPrices + ", stableReplicas: 0"
	spot, a, b := kindNode("spot", "s", ""), kindNode("on-demand", "a", ""), kindNode("on-demand", "b", "")
	fullSpot := replicasOn("ReplicaSet", "filler", "4", "", "", "s")
	const (
		spilled    = "annotations: {spillway.dev/target: virtual}"
		tolerates  = "tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]"
		zoneSpread = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, " +
			"whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]"
	)
	for name, tc := range map[string]struct {
		burst string
		docs  []string
		args  []string
		// costs are by the hour: now, with today's nodes, and with new ones.
		costs    [3]float64
		blockers []blocker.Reason
		assumes  string
	}{
		"a node that is emptied is saved whole": {
			docs: []string{spot, a, webOn("a")}, costs: [3]float64{5, 1, 1}, assumes: "autoscaler removes each node",
		},
		"a node that was empty all along is not Spillway's saving": {
			docs: []string{spot, a, webOn("s")}, costs: [3]float64{5, 5, 5},
			assumes: "keeps 1 node with no pod today. If an autoscaler removes those, the cluster costs 2,920.00 a month less",
		},
		"what needs a new node is counted apart": {
			docs: []string{spot, a, b, webOn("a", "a", "b", "b")}, costs: [3]float64{9, 5, 2}, assumes: "A new node is like",
		},
		"room for half of a node's pods saves nothing": {
			docs: []string{spot, a, webOn("s", "a", "a")}, args: []string{"--fixed", "spot"},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"NoRoom"},
		},
		"with scaleUp disabled no node is added": {
			burst: noFloor + ", scaleUp: {mode: disabled}", docs: []string{spot, a, fullSpot, webOn("a")},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"NoRoom"}, assumes: "so no node is added",
		},
		"a fixed pool is paid for anyway, and emptying it costs more": {
			docs: []string{spot, a, fullSpot, webOn("a")}, args: []string{"--fixed", "on-demand"},
			costs: [3]float64{5, 5, 6}, assumes: "would empty 1 node of fixed size",
		},
		"so is a reserved node, with no flag": {
			docs: []string{spot, kindNode("reserved", "a", ""), webOn("a")}, costs: [3]float64{5, 5, 5},
		},
		"a node that no autoscaler removes": {
			docs: []string{spot, webOn("a"),
				strings.Replace(a, "labels:", "annotations: {karpenter.sh/do-not-disrupt: 'true'}, labels:", 1)},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"NodeStays"},
		},
		"a pool with no node gets some like the others": {
			docs: []string{a, webOn("a")}, costs: [3]float64{4, 4, 1}, assumes: "have no node now",
		},
		"daemons take room on new nodes too": {
			docs:  []string{spot, a, b, replicasOn("DaemonSet", "logs", "1", "", "", "s", "a", "b"), webOn("s", "a", "b")},
			costs: [3]float64{9, 9, 3},
		},
		"no new node suits a pod that needs a GPU": {
			docs: []string{spot, nodeDoc("a", "cpu: 4, nvidia.com/gpu: 1", "", ""),
				replicasOn("ReplicaSet", "web", "1, nvidia.com/gpu: 1", "", "", "a")},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"NoRoom"},
		},
		"a spread gets a new node in its own zone": {
			docs: []string{kindNode("spot", "s", "topology.kubernetes.io/zone: east"),
				kindNode("on-demand", "a", "topology.kubernetes.io/zone: west"),
				replicasOn("ReplicaSet", "web", "1", "", zoneSpread, "s", "a")},
			costs: [3]float64{5, 5, 2},
		},
		"the floor keeps a node": {
			burst: roundPrices, docs: []string{spot, a, webOn("s", "a")},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"Floor"},
		},
		"a floor that is lacking costs a node": {
			burst: roundPrices, docs: []string{spot, webOn("s", "s")},
			costs: [3]float64{1, 1, 5}, blockers: []blocker.Reason{"Floor"},
		},
		"a node that a floor's pod leaves empty goes too": {
			burst: roundPrices, docs: []string{spot, a, webOn("s"), podDoc("shop", "bare", "", podSpec("1", "nodeName: a"))},
			costs: [3]float64{5, 4, 4}, blockers: []blocker.Reason{"NotReplaced"},
		},
		"an annotation keeps a node, where the floor then costs nothing": {
			burst: roundPrices, costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"DoNotDisrupt"},
			docs: []string{spot, a, webOn("a"),
				replicasOn("ReplicaSet", "db", "1", "annotations: {spillway.dev/do-not-move: 'true'}", "", "a", "a")},
		},
		"a budget keeps a node": {
			docs: []string{spot, a, replicasOn("StatefulSet", "db", "2", "", "", "a", "a"),
				"{kind: PodDisruptionBudget, metadata: {namespace: shop, name: db}, spec: {selector: {matchLabels: {app: db}}}}"},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"DisruptionBudget"},
		},
		"a volume keeps a node": {
			docs: []string{spot, a, replicasOn("StatefulSet", "db", "1", "",
				"volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]", "a", "a"),
				"{kind: PersistentVolumeClaim, metadata: {namespace: shop, name: data, " +
					"annotations: {pv.kubernetes.io/bind-completed: 'yes'}}, spec: {volumeName: disk}, status: {phase: Bound}}",
				"{kind: PersistentVolume, metadata: {name: disk}, spec: {local: {path: /data}, nodeAffinity: {required: " +
					"{nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [a]}]}]}}}}"},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"Constrained"},
		},
		"a namespace that has not opted in keeps a node": {
			docs:  []string{spot, a, strings.ReplaceAll(webOn("a"), "shop", "blog")},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"NotOptedIn"}, assumes: "not opted in: blog",
		},
		"unless all are supposed to": {
			docs: []string{spot, a, strings.ReplaceAll(webOn("a"), "shop", "blog"), "{kind: Namespace, metadata: {name: blog}}"},
			args: []string{"-A"}, costs: [3]float64{5, 1, 1},
		},
		"but the webhooks never see kube-system": {
			docs: []string{spot, a, strings.ReplaceAll(webOn("a"), "shop", "kube-system")}, args: []string{"-A"},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"NotOptedIn"}, assumes: "leaves alone: kube-system",
		},
		"warn mode is taken as enforce": {
			burst: noFloor + ", mode: warn", docs: []string{spot, a, webOn("a")},
			costs: [3]float64{5, 1, 1}, assumes: "These figures are for enforce",
		},
		"but moveBack is not turned on": {
			burst: noFloor + ", moveBack: false", docs: []string{spot, a, webOn("a")},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"Disabled"},
		},
		"a controller that has gone replaces no pod": {
			docs: []string{spot, a, replicasOn("StatefulSet", "db", "1", "", "", "a", "a"),
				"{kind: StatefulSet, metadata: {namespace: shop, name: other}}"},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"NotReplaced"},
		},
		"spilled pods come home, each by itself": {
			docs:  []string{spot, virtualDoc, replicasOn("ReplicaSet", "web", "3", spilled, tolerates, "virtual", "virtual")},
			costs: [3]float64{13, 7, 2},
		},
		"a pod that went to a virtual node by itself comes home after a restart": {
			docs:  []string{spot, virtualDoc, replicasOn("ReplicaSet", "web", "3", "", tolerates, "virtual")},
			costs: [3]float64{7, 1, 1}, assumes: "only after its next rollout",
		},
		"one that insists on the virtual node stays": {
			docs: []string{spot, virtualDoc,
				replicasOn("ReplicaSet", "web", "3", "", tolerates+", nodeSelector: {type: virtual-kubelet}", "virtual")},
			costs: [3]float64{7, 7, 7}, blockers: []blocker.Reason{"Tolerates"},
		},
		"a pending pod spills, and then gets a node": {
			docs: []string{spot, virtualDoc, fullSpot, webOn("-")}, costs: [3]float64{1, 5, 2}, assumes: "would spill",
		},
		"pods that a StatefulSet has yet to create are named": {
			docs: []string{spot, virtualDoc, fullSpot, replicasOn("StatefulSet", "db", "1", "", "", "-"),
				"{kind: StatefulSet, metadata: {namespace: shop, name: db, uid: db}, spec: {replicas: 3}}"},
			costs: [3]float64{1, 3, 3}, blockers: []blocker.Reason{"Unsettled"},
			assumes: "yet to create 2 pods, and those are not counted. If they spill, the saving is 2,920.00 a month less.",
		},
		"two floors come to share a node, if the autoscaler packs them": {
			burst: roundPrices, costs: [3]float64{9, 5, 5}, blockers: []blocker.Reason{"Floor"},
			docs: []string{spot, a, b,
				replicasOn("ReplicaSet", "web", "1", "", "", "a", "a"), replicasOn("ReplicaSet", "api", "1", "", "", "b", "b")},
			assumes: "finishes emptying 1 node, by packing the last pods onto others of the pool. If it does not, " +
				"the saving is 2,920.00 a month less.",
		},
		"a pending pod takes the room first": {
			docs: []string{spot, replicasOn("ReplicaSet", "waits", "4", "", "nodeSelector: {kubernetes.io/hostname: s}", "-"),
				a, webOn("a")},
			costs: [3]float64{5, 5, 2}, assumes: "1 pending pod would start",
		},
		"a Job's pod on a virtual node stays, though it is read before its namespace": {
			docs:  []string{spot, virtualDoc, replicasOn("Job", "report", "1", "", tolerates, "virtual")},
			costs: [3]float64{3, 3, 3}, blockers: []blocker.Reason{"NotReplaced"},
		},
		"a pod that is going anyway is no saving": {
			docs: []string{spot, virtualDoc,
				replicasOn("ReplicaSet", "old", "1", "deletionTimestamp: '2020-01-01T00:00:00Z'", tolerates, "virtual")},
			costs: [3]float64{1, 1, 1},
		},
		"a node whose last pod is moving is about to go": {
			docs: []string{spot, a, webOn("s"),
				podDoc("shop", "web-5-old", "generateName: web-5-, labels: {spillway.dev/released: '5'}",
					podSpec("2", "nodeName: a"))},
			costs: [3]float64{5, 1, 1},
		},
		"a node of the control plane stays": {
			docs:  []string{spot, kindNode("on-demand", "a", "node-role.kubernetes.io/control-plane: ''"), webOn("a")},
			costs: [3]float64{5, 5, 5}, blockers: []blocker.Reason{"NodeStays"},
		},
		"what an autoscaler might save by itself is named": {
			docs:  []string{spot, a, replicasOn("ReplicaSet", "web", "1", "", "", "a")},
			costs: [3]float64{5, 1, 1}, assumes: "includes 1 node under half full today, at 2,920.00 a month",
		},
		"a terminating pod does not keep its room": {
			docs: []string{spot, a, webOn("a"),
				replicasOn("ReplicaSet", "old", "4", "deletionTimestamp: '2020-01-01T00:00:00Z'", "", "s")},
			costs: [3]float64{5, 1, 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if tc.burst == "" {
				tc.burst = noFloor
			}
			r := forecastOf(t, tc.burst, append(tc.docs, shopIsIn), tc.args...)
			var costs [3]float64
			for i, usage := range r.Total.All() {
				costs[i] = usage.Cost.PerHour
			}
			var reasons []blocker.Reason
			for _, b := range r.Blockers {
				reasons = append(reasons, b.Reason)
				if b.Cure == "" {
					t.Errorf("%q has no cure", b.Says)
				}
			}
			if costs != tc.costs || !slices.Equal(reasons, tc.blockers) {
				t.Errorf("got the costs %v and the blockers %+v, want %v and %v", costs, r.Blockers, tc.costs, tc.blockers)
			}
			if all := strings.Join(r.Assumptions, "\n"); !strings.Contains(all, tc.assumes) {
				t.Errorf("want %q among the assumptions:\n%s", tc.assumes, all)
			}
			checkSums(t, &r)
		})
	}
}

// checkSums adds the saving up in each way that the report divides it.
func checkSums(t *testing.T, r *savings.Report) {
	t.Helper()
	sums := map[string]float64{
		"stage":     r.SavingWithTodaysNodes.PerHour + r.SavingWithNewNodes.PerHour,
		"namespace": r.UnusedRoom.Saving.PerHour, "workload": r.UnusedRoom.Saving.PerHour,
		"hour": r.Total.Saving.PerMonth / 730,
	}
	for _, pool := range r.Pools {
		sums["tier"] += pool.Saving.PerHour
	}
	for _, target := range r.Targets {
		sums["tier"] += target.Saving.PerHour
	}
	for _, namespace := range r.Namespaces {
		sums["namespace"] += namespace.Saving.PerHour
		for _, w := range namespace.Workloads {
			sums["workload"] += w.Saving.PerHour
		}
	}
	for by, sum := range sums {
		if math.Abs(sum-r.Total.Saving.PerHour) > 1e-9 {
			t.Errorf("by %s the saving is %v, and in all %v", by, sum, r.Total.Saving.PerHour)
		}
	}
}

func TestSavingsSaysWhenThereIsNone(t *testing.T) {
	spot, a := kindNode("spot", "s", ""), kindNode("on-demand", "a", "")
	settings := fileOf(t, "burst: {"+roundPrices+"}")
	inspect(t, "", "savings", "--config", settings, "--snapshot", fileOf(t, shopIsIn, spot, a, webOn("s", "a"))).
		expect(t, 0, "Nothing can be saved with these settings.", "!--all-namespaces", "!would save")
	inspect(t, "", "savings", "--config", settings, "--snapshot", fileOf(t, shopIsIn, spot, webOn("s", "s"))).
		expect(t, 0, "Nothing can be saved with these settings: they would cost 2,920.00 a month (4.0000 an hour) more.",
			"The new nodes cost more than they free.")
	inspect(t, "", "savings", "--snapshot", sampleBefore).
		expect(t, 0, "Nothing can be saved with these settings. Some namespaces have not opted in. Add --all-namespaces")
}

func TestSavingsNeedsNoSettings(t *testing.T) {
	snapshot := fileOf(t, shopIsIn, virtualDoc, webOn("a", "a"), kindNode("reserved", "r", ""),
		nodeDoc("s", "cpu: 4", "cloud.google.com/gke-spot: 'true'", ""), nodeDoc("a", "cpu: 4", "", ""))
	found := inspect(t, "", "savings", "--snapshot", snapshot, "-o", "json").expect(t, 0, "!perHour")
	r := decodeOutput[savings.Report](t, found)
	var got []string
	for _, pool := range r.Pools {
		got = append(got, fmt.Sprint(pool.Name, " ", pool.Now.MilliCPU, " ", pool.NewNodes.MilliCPU))
	}
	if diff := cmp.Diff([]string{"reserved 4000 4000", "spot 4000 4000", "on-demand 4000 0"}, got); diff != "" {
		t.Error(diff)
	}

	inspect(t, "", "savings", "--snapshot", snapshot, "--config", fileOf(t, r.StarterSettings)).
		expect(t, 0, "1 node emptied", "give a price in the settings to reserved, spot, on-demand.", "!pools:")
	filledIn := strings.ReplaceAll(r.StarterSettings, `price: ""`, "price: cpu=1")
	inspect(t, "", "savings", "--snapshot", snapshot, "--config", fileOf(t, filledIn)).
		expect(t, 0, "would save 2,920.00 a month (4.0000 an hour), or 33%", "!To see money")
}

func TestSavingsGivesNoMoneyIfAPriceIsMissing(t *testing.T) {
	docs := []string{shopIsIn, kindNode("spot", "s", ""), kindNode("on-demand", "a", "")}
	const burst = "stableReplicas: 0, pools: [{name: spot, preset: spot}, {name: on-demand, price: cpu=1}]"
	if r := forecastOf(t, burst, append(docs, webOn("s", "s", "a"))); r.Priced || r.Total.Saving != nil {
		t.Errorf("a new spot node is taken to be free: %+v", r.Total)
	}
	gpus := []string{shopIsIn, nodeDoc("a", "cpu: 4, nvidia.com/gpu: 1", "", ""),
		replicasOn("ReplicaSet", "web", "1, nvidia.com/gpu: 1", "", "", "a")}
	r := forecastOf(t, "stableReplicas: 0, pools: [{name: spot, preset: spot, price: cpu=1}, "+
		"{name: on-demand, price: 'cpu=1,nvidia.com/gpu=9'}]", gpus)
	if r.Priced || !slices.Equal(r.Unpriced, []string{"spot (nvidia.com/gpu)"}) {
		t.Errorf("a new spot node's GPU is taken to be free: %v, %v", r.Priced, r.Unpriced)
	}
	r = forecastOf(t, burst, append(docs, webOn("a")))
	if !r.Priced || r.Total.Saving.PerHour != 4 || !strings.Contains(strings.Join(r.Assumptions, ""), "out: spot.") {
		t.Errorf("spot does not change, and yet the report is %+v", r)
	}
}

func TestSavingsFlags(t *testing.T) {
	sample := []string{"savings", "--snapshot", sampleBefore, "--config", samplePools, "-A"}
	with := func(args ...string) outcome { return inspect(t, "", slices.Concat(sample, args)...) }
	with("-n", "search").expect(t, 0, "would save 455.52", "Deployment/query", "!shop", "!no pod requests")
	with("-n", "shpo").expect(t, 2, `no pod in the namespace "shpo"`)
	with("--fixed", "ondemand").expect(t, 2, `there is no pool "ondemand"; the pools are spot, on-demand`)
	with("--config", fileOf(t, "burst: {pools: [{name: all, price: cpu=1e9}]}")).expect(t, 2, "the prices are too high")
	with("-o", "pdf").expect(t, 2, "use html, json or yaml")
	inspect(t, "", "status", "--snapshot", sampleBefore, "-o", "html").expect(t, 2, "use json or yaml")
}

func TestSavingsKeepsNamesAsText(t *testing.T) {
	const markup = `</td><img src=//x><script>alert(1)</script>`
	name := fmt.Sprintf("%q", `"`+markup+"\x1b[2J\u202e")
	moves := strings.ReplaceAll(replicasOn("StatefulSet", "db", "1", "", "", "a", "a"), "name: db,", "name: "+name+",")
	snapshot := fileOf(t, shopIsIn, kindNode("spot", name, ""), kindNode("on-demand", "a", ""), moves,
		kindNode("on-demand", "b", ""), podDoc(name, name, "", podSpec("1", "nodeName: b")))
	args := []string{"savings", "--snapshot", snapshot, "--burst-stable-replicas=0"}
	inspect(t, "", args...).expect(t, 0, markup+`\x1b[2J\u202e`, "!\x1b", "!\u202e")

	page := inspect(t, "", append(args, "-o", "html")...).expect(t, 0, "!\x1b", "!\u202e", "default-src 'none'")
	root, err := html.Parse(strings.NewReader(page.out))
	if err != nil {
		t.Fatal(err)
	}
	shown, boxes := map[string]bool{}, map[string]int{}
	for n := range root.Descendants() {
		if n.Type == html.TextNode && strings.Contains(n.Data, markup) {
			shown[n.Parent.Data] = true
		}
		for _, a := range n.Attr {
			switch {
			case a.Key == "src" || a.Key == "href" && a.Val != "data:,":
				t.Errorf("the page loads %s", a.Val)
			case a.Key == "title" && strings.Contains(a.Val, markup):
				shown[a.Key] = true
			case a.Key == "class" && n.Parent.Data == "div" && n.Data == "span":
				boxes[strings.TrimSpace(a.Val)]++
			}
		}
	}
	if diff := cmp.Diff(map[string]bool{"td": true, "li": true, "title": true}, shown); diff != "" {
		t.Errorf("where the name is shown: %s", diff)
	}
	// Three nodes at three stages, and one is gone at two of them.
	if diff := cmp.Diff(map[string]int{"node": 7, "node removed": 2}, boxes); diff != "" {
		t.Errorf("the picture: %s", diff)
	}
}

func TestExplainAssumesOptInForRunningPods(t *testing.T) {
	inspect(t, "", "explain", "-n", "shop", "web-7d9c6b-8", "--assume-opt-in", "--snapshot", sampleBefore,
		"--config", samplePools).expect(t, 0, "the pool spot has no room", "!keeps some pods off")
}
