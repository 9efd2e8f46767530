// Demo plays Spillway's stories on the sandbox, and fails if one does not end as told.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func main() {
	keep := flag.Bool("sandbox", false, "play nothing, and leave a cluster up until interrupted")
	bare := flag.Bool("tutorial", false, "the same, for the tutorial's cluster, which has no Spillway")
	flag.Parse()
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	out := term.NewPrinter(os.Stdout)
	run := playAll
	if *keep {
		out.Line(term.Plain,
			"Starting etcd, the API server, the controllers, the schedulers and Spillway on loopback (about 10 seconds).")
		run = func(ctx context.Context, out *term.Printer) error { return play(ctx, out, withSpillway, leaveUp) }
	}
	if *bare {
		out.Line(term.Plain, "Starting a control plane on loopback, and some workloads (about 20 seconds).")
		run = func(ctx context.Context, out *term.Printer) error { return play(ctx, out, withoutSpillway, tutorial) }
	}
	err := errors.Join(run(ctx, out), out.Err())
	interrupted := ctx.Err() != nil
	stop()
	switch {
	case err != nil && interrupted:
		os.Exit(130)
	case err != nil:
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

var withSpillway = sandbox.Production(func(o *sandbox.Options) { o.Scheduler, o.NamespaceCap = true, shopCap })

func playAll(ctx context.Context, out *term.Printer) error {
	out.Blank()
	out.Line(term.Plain,
		"etcd, the API server, the controllers, the schedulers and Spillway are real processes on loopback.")
	out.Line(term.Plain, "The real nodes are simulated, the virtual node is virtual-kubelet, and no container runs.")
	out.Line(term.Plain, "Spillway has two replicas, and a pod takes %s to start and %s to stop.",
		withSpillway.StartTime, withSpillway.StopTime)
	out.Line(term.Plain, "Bars show requested CPU. The virtual node's is drawn against all the real nodes together.")
	if err := play(ctx, out, withSpillway, overflow, realFirst); err != nil {
		return err
	}
	if err := play(ctx, out, withTheLoop, comingHome); err != nil {
		return err
	}
	if err := play(ctx, out, withPools, spotIsLost); err != nil {
		return err
	}
	if err := play(ctx, out, sandbox.Production(func(o *sandbox.Options) { o.Replicas = 0 }), priority); err != nil {
		return err
	}
	out.Blank()
	out.Line(term.Plain, "To try it yourself with kubectl: make sandbox. To install it step by step: make tutorial")
	return nil
}

// play tells stories on a cluster of their own.
func play(ctx context.Context, out *term.Printer, opts sandbox.Options, stories ...func(*stage)) error {
	c, err := sandbox.Start(ctx, opts)
	if err != nil {
		return err
	}
	s, err := newStage(ctx, c, out)
	if err == nil {
		for _, story := range stories {
			story(s)
		}
		err = s.err
	}
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, c.Logs(10))
	}
	return errors.Join(err, c.Stop())
}

func leaveUp(s *stage) {
	addShop(s)
	s.title("The sandbox is up")
	s.draw()
	s.say("In another terminal:")
	s.do(func() error {
		for _, command := range []string{
			"export KUBECONFIG=" + s.Kubeconfig,
			"kubectl -n shop create deployment web --image=nginx --replicas=0",
			"kubectl -n shop set resources deployment web --requests=cpu=400m",
			"kubectl -n shop scale deployment web --replicas=70",
			"bin/spillway status",
		} {
			s.out.Line(term.Bold, "  %s", command)
		}
		return nil
	})
	s.say("Logs are in %s. Spillway follows its settings in the ConfigMap %s/%s.", s.Dir, sandbox.Namespace, sandbox.Name)
	for _, r := range s.Replicas() {
		s.note("Metrics of %s: http://%s/metrics", r.Name, r.MetricsAddress)
	}
	s.say("Ctrl-C stops the cluster and removes its files.")
	s.do(func() error { <-s.ctx.Done(); return nil })
}
