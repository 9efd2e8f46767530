package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	resourcehelper "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// stage lets a story read as a script: after the first error, every step does nothing.
type stage struct {
	*sandbox.Cluster
	ctx     context.Context
	objects client.Client
	out     *term.Printer
	err     error
}

func newStage(ctx context.Context, c *sandbox.Cluster, out *term.Printer) (*stage, error) {
	objects, err := client.New(c.Config, client.Options{})
	return &stage{Cluster: c, ctx: ctx, objects: objects, out: out}, err
}

func (s *stage) do(step func() error) {
	if s.err == nil {
		s.err = step()
	}
}

func (s *stage) line(colour term.Colour, format string, args ...any) {
	s.do(func() error { s.out.Line(colour, format, args...); return nil })
}

func (s *stage) title(text string) {
	s.line(term.Plain, "")
	s.line(term.Bold, "== %s ==", text)
}

func (s *stage) say(format string, args ...any) {
	s.line(term.Plain, "")
	s.note(format, args...)
}

func (s *stage) note(format string, args ...any) { s.line(term.Plain, format, args...) }

// quote shows what the cluster said, folded to fit a terminal.
func (s *stage) quote(text string) {
	const width = 100
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		for len(line) > width {
			space := strings.LastIndexByte(line[:width], ' ')
			if space <= 0 {
				break
			}
			s.line(term.Yellow, "  | %s", line[:space])
			line = line[space+1:]
		}
		s.line(term.Yellow, "  | %s", line)
	}
}

func (s *stage) create(objects ...client.Object) {
	for _, o := range objects {
		s.do(func() error { return s.objects.Create(s.ctx, o) })
	}
}

// until polls until check returns nil.
func (s *stage) until(check func() error) {
	s.do(func() error {
		var last error
		err := wait.PollUntilContextTimeout(s.ctx, 100*time.Millisecond, 2*time.Minute, true,
			func(context.Context) (bool, error) {
				last = check()
				return last == nil, nil
			})
		return errors.Join(err, last)
	})
}

// settle waits until a workload's split is accepted and its bound pods run, and returns that split.
func (s *stage) settle(namespace, app string, accept func(sandbox.Split) bool) (split sandbox.Split) {
	s.until(func() (err error) {
		split, err = s.Split(s.ctx, namespace, app)
		if err != nil {
			return err
		}
		pods, err := s.Pods(s.ctx, namespace, app)
		starting := func(p v1.Pod) bool { return p.Spec.NodeName != "" && p.Status.Phase != v1.PodRunning }
		if !accept(split) || slices.ContainsFunc(pods, starting) {
			return errors.Join(err, fmt.Errorf("%s/%s has not settled as the story says: %+v", namespace, app, split))
		}
		return err
	})
	return split
}

func (s *stage) expect(namespace, app string, want sandbox.Split) {
	s.settle(namespace, app, func(got sandbox.Split) bool { return got == want })
}

// event waits for an event with a reason, and returns its message.
func (s *stage) event(namespace, reason string) (message string) {
	s.until(func() error {
		events, err := s.Client.CoreV1().Events(namespace).List(s.ctx, metav1.ListOptions{FieldSelector: "reason=" + reason})
		if err != nil || len(events.Items) == 0 {
			return errors.Join(err, errors.New("no event has the reason "+reason))
		}
		message = events.Items[0].Message
		return nil
	})
	return message
}

// draw shows each node's requested CPU and its pods, and gives a reader at a terminal time to look.
func (s *stage) draw() {
	s.do(func() error {
		nodes, err1 := s.Client.CoreV1().Nodes().List(s.ctx, metav1.ListOptions{})
		pods, err2 := s.Pods(s.ctx, "", "")
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		var rows [][]term.Cell
		for _, node := range nodes.Items {
			used, apps := load(pods, node.Name)
			total := node.Status.Allocatable.Cpu()
			cpu := fmt.Sprintf("%g of %s", float64(used)/1000, total)
			if s.IsVirtual(node.Name) {
				// Against its own size a virtual node always looks empty, so it is drawn against all the real room.
				total, cpu = realCPU(s, nodes.Items), fmt.Sprintf("%g billed", float64(used)/1000)
			}
			rows = append(rows, []term.Cell{{Text: "  " + node.Name}, term.Bar(used, total.MilliValue()), {Text: cpu},
				{Text: apps}})
		}
		if _, apps := load(pods, ""); apps != "" {
			rows = append(rows, []term.Cell{{Text: "  pending", Colour: term.Red}, {}, {}, {Text: apps, Colour: term.Red}})
		}
		s.out.Table([]string{"  NODE", "FILL", "CPU", "PODS"}, rows)
		if term.IsTerminal(os.Stdout) {
			select {
			case <-time.After(2 * time.Second):
			case <-s.ctx.Done():
			}
		}
		return s.ctx.Err()
	})
}

func realCPU(s *stage, nodes []v1.Node) *resource.Quantity {
	var total resource.Quantity
	for _, node := range nodes {
		if !s.IsVirtual(node.Name) {
			total.Add(*node.Status.Allocatable.Cpu())
		}
	}
	return &total
}

// load returns the millicores requested on a node, and its pods by workload.
func load(pods []v1.Pod, node string) (millicores int64, apps string) {
	counts := map[string]int{}
	for i := range pods {
		if pod := &pods[i]; pod.Spec.NodeName == node {
			requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
			millicores += requests.Cpu().MilliValue()
			counts[cmp.Or(pod.Labels[sandbox.App], pod.Spec.Containers[0].Name)]++
		}
	}
	var parts []string
	for _, app := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[app], app))
	}
	return millicores, strings.Join(parts, ", ")
}
