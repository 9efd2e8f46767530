package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// room is what a node offers or a pod requests. GPUs are whole.
type room struct{ milliCPU, memoryMiB, gpus, pods int64 }

func (r room) holds(need room) bool {
	return need.milliCPU <= r.milliCPU && need.memoryMiB <= r.memoryMiB && need.gpus <= r.gpus && need.pods <= r.pods
}

func (r room) minus(need room) room {
	return room{r.milliCPU - need.milliCPU, r.memoryMiB - need.memoryMiB, r.gpus - need.gpus, r.pods - need.pods}
}

// podsPerNode is the kubelet's default. The trace gives none.
const podsPerNode = 110

type traceNode struct {
	name, model string
	room        room
}

type tracePod struct {
	name string
	need room
	// models are the GPU models that it may run on. Empty allows any node.
	models []string
}

func (p *tracePod) allows(n *traceNode) bool {
	return len(p.models) == 0 || slices.Contains(p.models, n.model)
}

// trace holds the pods in the order of their file, which is that of their creation.
type trace struct {
	nodes []traceNode
	pods  []tracePod
}

func readTrace(dir, podList string) (*trace, error) {
	t := &trace{}
	err := readRows(filepath.Join(dir, "openb_node_list_all_node.csv"), []string{"sn", "cpu_milli", "memory_mib", "gpu"},
		func(name string, r room, cell func(string) string) {
			r.pods = podsPerNode
			t.nodes = append(t.nodes, traceNode{name: name, model: cell("model"), room: r})
		})
	if err != nil {
		return nil, err
	}
	podsFile := filepath.Join(dir, "openb_pod_list_"+podList+".csv")
	err = readRows(podsFile, []string{"name", "cpu_milli", "memory_mib", "num_gpu"},
		func(name string, r room, cell func(string) string) {
			r.pods = 1
			models := strings.FieldsFunc(cell("gpu_spec"), func(c rune) bool { return c == '|' })
			slices.Sort(models)
			t.pods = append(t.pods, tracePod{name: name, need: r, models: slices.Compact(models)})
		})
	if err != nil {
		return nil, err
	}
	return t, nil
}

// readRows calls add for each row. columns must exist: the name, then CPU, memory and GPUs. Any other cell may not.
func readRows(path string, columns []string, add func(name string, r room, cell func(column string) string)) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	rows, err := csv.NewReader(strings.NewReader(string(data))).ReadAll()
	if err == nil && len(rows) < 2 {
		err = errors.New("it has no rows")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	header := rows[0]
	for _, column := range columns {
		if !slices.Contains(header, column) {
			return fmt.Errorf("%s: it has no column %s", path, column)
		}
	}
	seen := map[string]bool{}
	for i, row := range rows[1:] {
		cell := func(column string) string {
			if at := slices.Index(header, column); at >= 0 {
				return row[at]
			}
			return ""
		}
		name := cell(columns[0])
		if name == "" || seen[name] {
			return fmt.Errorf("%s:%d: the name %q is empty or repeated", path, i+2, name)
		}
		seen[name] = true
		var amounts [3]int64
		for j, column := range columns[1:] {
			if text := cell(column); text != "" {
				amounts[j], err = strconv.ParseInt(text, 10, 32)
				if err != nil || amounts[j] < 0 {
					return fmt.Errorf("%s:%d: %s is %q, not a count", path, i+2, column, text)
				}
			}
		}
		add(name, room{milliCPU: amounts[0], memoryMiB: amounts[1], gpus: amounts[2]}, cell)
	}
	return nil
}

// slice keeps every nth node and every mth pod.
func (t *trace) slice(n, m int) *trace {
	return &trace{nodes: everyNth(t.nodes, n), pods: everyNth(t.pods, m)}
}

func everyNth[T any](all []T, n int) []T {
	var kept []T
	for chunk := range slices.Chunk(all, n) {
		kept = append(kept, chunk[0])
	}
	return kept
}
