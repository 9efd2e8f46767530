// Command replay plays a workload on the sandbox, under Spillway and under its peers, and reports what became of it:
// Alibaba's 2023 GPU cluster trace, or a seeded day of churn. README.md beside it gives the methods.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"golang.org/x/term"
	"golang.org/x/time/rate"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

func main() {
	// Our own clients complain whenever a cluster stops.
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := command(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func command(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	var known []string
	for _, s := range setups {
		known = append(known, s.name)
	}
	flags := pflag.NewFlagSet("replay", pflag.ContinueOnError)
	flags.SetOutput(stderr)
	dir := flags.String("trace", "", "the `directory` of the trace's CSV files")
	podList := flags.String("pods", "default", "the `list` of pods, read from openb_pod_list_<list>.csv")
	every := flags.Int("every", 1, "take a slice: every `Nth` node and pod")
	everyPod := flags.Int("every-pod", 0, "take every `Nth` pod instead, to change the load")
	chosen := flags.StringSlice("setups", known, "the set-ups to run")
	perSecond := flags.Float64("rate", 80,
		"pods to submit a second; the default is more than a scheduler on two cores keeps up with")
	patience := flags.Duration("patience", 30*time.Second,
		"how long nothing may happen before pending pods count as stranded")
	isDay := flags.Bool("day", false, "play a day of churn beside a node autoscaler, in place of a trace")
	seed := flags.Uint64("seed", 1, "the seed of the day")
	spikes := flags.Int("spikes", 3, "the number of long spikes in the day, each of which takes about 8 minutes")
	chart := flags.String("chart", "", "an SVG `file` to draw the day in")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if !flags.Changed("every-pod") {
		*everyPod = *every
	}
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case *isDay && (*dir != "" || *spikes < 1):
		return errors.New("--day takes no --trace, and --spikes must be positive")
	case *isDay:
		return dayCommand(ctx, newDay(*seed, *spikes), *chart, stdout)
	case *dir == "":
		return errors.New("--trace must name the directory of the trace's CSV files")
	case *every < 1 || *everyPod < 1 || !(*perSecond > 0) || *patience <= 0:
		return errors.New("--every, --every-pod, --rate and --patience must be positive")
	case len(*chosen) == 0,
		slices.ContainsFunc(*chosen, func(name string) bool { return !slices.Contains(known, name) }):
		return fmt.Errorf("--setups is %q, but the set-ups are %q", *chosen, known)
	}
	t, err := readTrace(*dir, *podList)
	if err != nil {
		return err
	}
	t = t.slice(*every, *everyPod)
	const heading = "%d pods on %d real nodes, at up to %g pods a second\n\n"
	if _, err := fmt.Fprintf(stdout, heading, len(t.pods), len(t.nodes), *perSecond); err != nil {
		return err
	}

	file, isFile := stderr.(*os.File)
	var results []result
	for _, name := range *chosen {
		terminal := isFile && term.IsTerminal(int(file.Fd()))
		progress := &bar{out: stderr, terminal: terminal, label: fmt.Sprintf("%-13s", name), total: len(t.pods)}
		progress.show(0)
		r, err := replay(ctx, &setups[slices.Index(known, name)], t, pace{rate.Limit(*perSecond), *patience}, progress)
		if err != nil {
			// The set-ups that finished took minutes, and still stand.
			return errors.Join(fmt.Errorf("%s: %w", name, err), printTable(stdout, results))
		}
		results = append(results, r)
	}
	return printTable(stdout, results)
}

func dayCommand(ctx context.Context, d *day, chart string, stdout io.Writer) error {
	const heading = "A day of %s. Nodes boot in %s. The long spikes last %s, and the short ones %s to %s.\n\n"
	if _, err := fmt.Fprintf(stdout, heading, d.length, bootTime, d.spikes, shortestBlip, longestBlip); err != nil {
		return err
	}
	results, err := playDay(ctx, d)
	if err != nil {
		return err
	}
	if err := printDay(stdout, results); err != nil || chart == "" {
		return err
	}
	return os.WriteFile(chart, []byte(drawDay(results, d.length)), 0o644)
}
