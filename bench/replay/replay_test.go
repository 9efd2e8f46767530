package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const (
	smallNodes = `sn,cpu_milli,memory_mib,gpu,model
plain,4000,8192,0,
t4,4000,8192,2,T4
`
	// Whatever the order, one of the three that need a T4 must spill, and so must huge and a10.
	smallPods = `name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos
t4-a,500,512,1,460,T4,LS
t4-b,500,512,1,1000,T4|T4,
t4-c,500,512,1,1000,V100|T4,BE
huge,9000,512,0,0,,
no-memory,500,,,,,
a10,500,512,1,1000,A10,
`
)

func writeTrace(t *testing.T, nodes, pods string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{"openb_node_list_all_node.csv": nodes, "openb_pod_list_default.csv": pods} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func mustRead(t *testing.T, nodes, pods string) *trace {
	t.Helper()
	tr, err := readTrace(writeTrace(t, nodes, pods), "default")
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

var everything = cmp.AllowUnexported(trace{}, traceNode{}, tracePod{}, room{}, result{}, writes{})

func TestReadAndSlice(t *testing.T) {
	want := &trace{
		nodes: []traceNode{{name: "plain", room: room{4000, 8192, 0, podsPerNode}}},
		pods: []tracePod{
			{name: "t4-a", need: room{500, 512, 1, 1}, models: []string{"T4"}},
			{name: "t4-c", need: room{500, 512, 1, 1}, models: []string{"T4", "V100"}},
			{name: "no-memory", need: room{500, 0, 0, 1}, models: []string{}},
		},
	}
	if diff := cmp.Diff(want, mustRead(t, smallNodes, smallPods).slice(5, 2), everything); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
	const sharedGPU = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1,2,3,4\n"
	if got := mustRead(t, smallNodes, sharedGPU).pods[0]; got.need != (room{1, 2, 3, 1}) {
		t.Errorf("with five columns: got %+v", got)
	}
}

func TestBadInput(t *testing.T) {
	const header = "name,cpu_milli,memory_mib,num_gpu\n"
	withPods := func(pods string, args ...string) []string {
		return append(args, "--trace", writeTrace(t, smallNodes, pods))
	}
	for want, args := range map[string][]string{
		"--trace must":            nil,
		"must be positive":        withPods(smallPods, "--every", "0"),
		"the set-ups are":         withPods(smallPods, "--setups", "always,never"),
		"openb_pod_list_typo.csv": withPods(smallPods, "--pods", "typo"),
		"no rows":                 withPods(header),
		"no column num_gpu":       withPods("name,cpu_milli,memory_mib\np,1,1\n"),
		`:3: memory_mib is "-1"`:  withPods(header + "p,1,1,1\nq,1,-1,1\n"),
		"repeated":                withPods(header + "p,1,1,1\np,1,1,1\n"),
		"wrong number of fields":  withPods(header + "p,1\n"),
	} {
		if err := command(t.Context(), args, io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestSummarise(t *testing.T) {
	tr := mustRead(t, smallNodes, smallPods)
	fates := func(nodes ...string) (all []fate) {
		for i, node := range nodes {
			submitted := time.Unix(int64(i), 0)
			bound := submitted.Add(time.Duration(i) * time.Second)
			all = append(all, fate{node: node, failedFirst: node == "", submitted: submitted, bound: bound})
		}
		return all
	}
	// One GPU is left: either of two spilled pods fits there but not both, and a10 may not use it.
	got, err := summarise(tr, fates("t4", "virtual", "virtual", "virtual", "", "virtual"))
	want := result{
		pods: 6, stranded: 1, spilled: 4, needless: 1, failedFirst: 1, p50: 2 * time.Second, p99: 5 * time.Second, rate: 1,
	}
	if diff := cmp.Diff(want, got, everything); err != nil || diff != "" {
		t.Errorf("%v; -want +got:\n%s", err, diff)
	}
	for name, impossible := range map[string][]fate{
		"overfull":    fates("t4", "t4", "t4", "", "", ""),
		"wrong model": fates("", "", "", "", "", "t4"),
	} {
		if _, err := summarise(tr, impossible); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestParseWrites(t *testing.T) {
	got, err := parseWrites([]byte(`# TYPE apiserver_request_total counter
apiserver_request_total{resource="pods",subresource="",verb="POST"} 1
apiserver_request_total{resource="pods",subresource="status",verb="PATCH"} 2
apiserver_request_total{resource="pods",subresource="",verb="GET"} 4
apiserver_request_total{resource="events",subresource="",verb="POST"} 8
apiserver_request_total{resource="leases",subresource="",verb="PUT"} 16
`))
	if err != nil || got != (writes{pods: 3, events: 8}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestReplayOnTheSandbox(t *testing.T) {
	var out strings.Builder
	args := []string{"--trace", writeTrace(t, smallNodes, smallPods), "--setups", "after-failure,webhook"}
	if err := command(t.Context(), args, &out, io.Discard); err != nil {
		t.Fatal(err)
	}
	table := strings.Join(strings.Fields(out.String()), " ")
	// Stranded, spilled, needless, failed first.
	rows := []string{"| Tolerate after a failure | 0 | 3 | 0 (0.00%) | 3 |", "| Spillway webhook | 0 | 3 | 0 (0.00%) |"}
	for _, row := range rows {
		if !strings.Contains(table, row) {
			t.Errorf("no row %q in:\n%s", row, &out)
		}
	}
}
