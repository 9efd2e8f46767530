//go:build linux

package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"
)

const dumpPodsPerNode = 30

// BenchmarkSnapshot runs the built command on dumps as kubectl writes them. Equal MB/s at both sizes means linear
// time. Its peer is the last release, which runs explain alone: the commands read a dump in the same way.
func BenchmarkSnapshot(b *testing.B) {
	binary, released := makeBinary(b, "bin/spillway"), makeBinary(b, "bin/released/spillway")
	for _, format := range []string{"json", "yaml"} {
		for _, nodes := range []int{500, 5000} {
			b.Run(fmt.Sprintf("format=%s/pods=%d", format, nodes*dumpPodsPerNode), func(b *testing.B) {
				dump, size := writeDump(b, format, nodes)
				// Each command must say something that only the whole dump can tell it.
				explain, filled := "explain -f testdata/dump/filler.yaml", fmt.Sprintf(`"real": %d,`, nodes)
				for _, c := range []struct{ impl, binary, args, want string }{
					{"spillway", binary, explain, filled},
					{"upstream", released, explain, filled},
					{"spillway", binary, "status", fmt.Sprintf(`"pods": %d`, nodes*dumpPodsPerNode)},
					{"spillway", binary, "savings --config testdata/dump/pools.yaml", `"name": "new node 100"`},
					{"spillway", binary, "audit", `"refused": []`},
				} {
					args := append(strings.Fields(c.args), "--snapshot", dump, "-o", "json")
					b.Run("command="+args[0]+"/impl="+c.impl, func(b *testing.B) {
						b.SetBytes(size)
						measureCommand(b, c.want, c.binary, args...)
					})
				}
			})
		}
	}
}

// makeBinary builds a target of the Makefile, and returns its path.
func makeBinary(b *testing.B, target string) string {
	if out, err := exec.CommandContext(b.Context(), "make", "-C", "..", target).CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	return filepath.Join("..", target)
}

// measureCommand is the loop of a benchmark whose command must print want.
func measureCommand(b *testing.B, want, binary string, args ...string) {
	var peak int
	var cpu time.Duration
	for b.Loop() {
		kib, used := runMeasured(b, want, binary, args...)
		peak, cpu = max(peak, kib), cpu+used
	}
	b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
	b.ReportMetric(float64(peak)/1024, "peak-MiB")
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// runMeasured returns the peak resident memory in KiB, and the CPU time. It asks /proc
// for the first, because a child's rusage starts from the peak of its parent.
func runMeasured(b *testing.B, want, binary string, args ...string) (peak int, cpu time.Duration) {
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(b.Context(), binary, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	for tick := time.Tick(10 * time.Millisecond); ; {
		select {
		case err := <-done:
			if err != nil || !strings.Contains(out.String(), want) || peak == 0 {
				b.Fatalf("error %v, peak %d KiB, want %s in:\n%.2000s\n%s", err, peak, want, &out, &errOut)
			}
			return peak, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		case <-tick:
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // Gone once the process ends.
			if match := highWaterMark.FindSubmatch(status); match != nil {
				kib, _ := strconv.Atoi(string(match[1])) // Digits only.
				peak = max(peak, kib)
			}
		}
	}
}

// writeDump fills each node of 16 CPUs with 30 pods, so that one more pod of 1 CPU fits.
func writeDump(b *testing.B, format string, nodes int) (path string, size int64) {
	path = filepath.Join(b.TempDir(), "dump."+format)
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	head, separator, tail := "apiVersion: v1\nitems:\n", "", "kind: List\nmetadata:\n  resourceVersion: \"\"\n"
	if format == "json" {
		head, separator = "{\n    \"apiVersion\": \"v1\",\n    \"items\": [\n", ",\n"
		tail = "\n    ],\n    \"kind\": \"List\"\n}\n"
	}
	out := bufio.NewWriterSize(file, 1<<20)
	put := func(text string) { _, _ = out.WriteString(text) } // Flush reports the first error.
	put(head)
	const namespaces = 250
	before := ""
	for _, kind := range []struct {
		name  string
		count int
	}{{"node", nodes}, {"namespace", namespaces}, {"pod", nodes * dumpPodsPerNode}} {
		item := dumpItem(b, kind.name, format)
		for i := range kind.count {
			app := i / 10
			put(before + strings.NewReplacer(
				"xINDEX", fmt.Sprintf("x%06d", i), "xNODE", fmt.Sprintf("x%06d", i%nodes), "xAPP", fmt.Sprintf("x%06d", app),
				"xTEAM", fmt.Sprintf("x%06d", app%namespaces), "xMEMORY", fmt.Sprintf("%dMi", 256+app%1000),
				"xKIND", [...]string{"spot", "on-demand", "on-demand"}[i%3],
			).Replace(item))
			before = separator
		}
	}
	put(tail)
	flushErr := out.Flush()
	size, err = file.Seek(0, io.SeekCurrent)
	err = errors.Join(flushErr, err, file.Close())
	if err != nil {
		b.Fatal(err)
	}
	return path, size
}

// dumpItem formats a template as kubectl formats an item of a list.
func dumpItem(b *testing.B, kind, format string) string {
	template, err := os.ReadFile("testdata/dump/" + kind + ".yaml")
	if err != nil {
		b.Fatal(err)
	}
	compact, err := yaml.YAMLToJSON(template)
	if err != nil {
		b.Fatal(err)
	}
	if format == "yaml" {
		text, err := yaml.JSONToYAML(fmt.Appendf(nil, "[%s]", compact))
		if err != nil {
			b.Fatal(err)
		}
		return string(text)
	}
	const indent = "        "
	var text bytes.Buffer
	if err := json.Indent(&text, compact, indent, "    "); err != nil {
		b.Fatal(err)
	}
	return indent + text.String()
}
