package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Where Spillway is installed.
const (
	Name      = "spillway"
	Namespace = "spillway-system"
	Image     = "spillway:sandbox"
)

const (
	loopback = "127.0.0.1"
	// patience bounds each wait. It is long because a loaded machine is not a failure.
	patience = 2 * time.Minute
)

// Options describe a cluster. The zero value is plain Kubernetes with the chart's RBAC and none of its webhooks.
type Options struct {
	// Replicas is the number of `spillway serve` processes. The webhooks are registered with the first one.
	Replicas int
	// Uninstalled leaves it to the caller to install the chart, as users do, under Name and Namespace. StartReplica then
	// runs what its Deployment describes, with a settings file that is never refreshed.
	Uninstalled bool
	// Guest is the directory of a QEMU guest for BootGuest. It needs Uninstalled, and a network namespace of its own.
	Guest string
	// Program is the build that they run, as a name for Binary. It defaults to "spillway".
	Program string
	// Settings is the settings file, in YAML. It becomes the chart's config value, so RBAC and webhooks follow it.
	Settings string
	// ServeEnv is added to each replica's environment.
	ServeEnv []string
	// ProbePeriod is the time between readiness probes of a replica. Zero means 100 ms.
	ProbePeriod time.Duration
	// FileCertificates gives the replicas a certificate by flag, where they would manage their own.
	FileCertificates bool
	// ClientCA makes the replicas require the API server's client certificate.
	ClientCA bool
	// NamespaceCap is the cap that AddNamespace gives a namespace that has none.
	NamespaceCap string
	// StartTime and StopTime are how long a pod takes to become ready once bound, and to go once deleted, on any node.
	StartTime, StopTime time.Duration
	// ResolveVariables has virtual-kubelet resolve containers' variables, as most providers do. It finds no ConfigMap or
	// Secret.
	ResolveVariables bool
	// AdmissionPlugins are enabled beside the API server's default ones.
	AdmissionPlugins []string
	// Scheduler runs spillway-scheduler beside the stock scheduler.
	Scheduler bool
	// DisableControllers names controllers of the controller manager, such as "resourcequota-controller".
	DisableControllers []string
	// InertNodes makes the real nodes leave every pod alone, which saves a write for each in a large run.
	InertNodes bool
	// Audit records every API write, for Writes.
	Audit bool
}

// QPS limits the controller manager and the schedulers.
const QPS = 1000

// Production returns the options of a cluster as people run one: two replicas, a cap on every namespace, and pods that
// take seconds to start and stop. Instant pods and a single replica hide faults.
func Production(changes ...func(*Options)) Options {
	opts := Options{Replicas: 2, NamespaceCap: "pods=500", StartTime: 2 * time.Second, StopTime: 3 * time.Second}
	for _, change := range changes {
		change(&opts)
	}
	return opts
}

// Cluster is a running sandbox. Its methods may be called concurrently, except those that start or stop processes.
type Cluster struct {
	*Driver
	// Config is that of the Driver's client.
	Config *rest.Config
	// Kubeconfig is the path of that administrator's kubeconfig.
	Kubeconfig string
	// Dir holds the cluster's files and logs. Stop removes it.
	Dir string

	opts    Options
	version string // the API server's, such as v1.37.2
	plane   envtest.ControlPlane
	service *proxy // stands in for the chart's Service
	chart   rendering
	kubelet *kubelet

	schedulerProcess, guest *process
	registered              bool // the webhook configurations are installed

	// life ends at Stop, which then waits for running.
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	reaper  *reaper
	stop    sync.Once

	mu        sync.Mutex
	processes []*process
	replicas  []*Replica // all that were ever started
	only      *Replica   // if set, the one that gets the reviews
}

// Start starts a cluster with no nodes, and returns once the webhooks are in force. ctx bounds only the start.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	opts.Program = cmp.Or(opts.Program, "spillway")
	if err := build(ctx, "control-plane"); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "spillway-sandbox-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Driver: &Driver{NamespaceCap: opts.NamespaceCap}, Dir: dir, opts: opts}
	c.life, c.end = context.WithCancel(context.WithoutCancel(ctx))
	if err := c.start(ctx); err != nil {
		logs := c.Logs(15)
		return nil, errors.Join(fmt.Errorf("starting the sandbox: %w\n%s", err, logs), c.Stop())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) (err error) {
	c.reaper, err = startReaper(c.Dir)
	if err != nil {
		return err
	}
	c.service, err = c.startProxy(c.readyReplicas)
	if err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{c.startControlPlane, c.startKubelet, c.install} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if c.opts.Scheduler {
		if err := c.StartScheduler(ctx); err != nil {
			return err
		}
	}
	if err := c.startReplicas(ctx, c.opts.Replicas); err != nil {
		return err
	}
	return errors.Join(c.WaitForCaps(ctx),
		c.waitForServiceAccount(ctx, metav1.NamespaceDefault), c.waitForServiceAccount(ctx, metav1.NamespaceSystem))
}

// Configure changes the settings as `helm upgrade` would, and restarts Spillway's processes so that the new settings
// are in force when it returns. They start with no pauses or back-offs.
func (c *Cluster) Configure(ctx context.Context, settings string) error {
	replicas, scheduler := c.Replicas(), c.schedulerProcess != nil
	for _, r := range replicas {
		r.Kill()
	}
	c.StopScheduler()
	c.opts.Settings = settings
	if err := c.Client.CoreV1().ConfigMaps(Namespace).Delete(ctx, Name+"-state", metav1.DeleteOptions{}); err != nil {
		return err
	}
	if err := c.install(ctx); err != nil {
		return err
	}
	if err := c.dropLease(ctx, Namespace, Name); err != nil {
		return err
	}
	if scheduler {
		if err := c.StartScheduler(ctx); err != nil {
			return err
		}
	}
	if err := c.startReplicas(ctx, len(replicas)); err != nil {
		return err
	}
	return c.WaitForCaps(ctx)
}

// Stop ends every process and removes Dir. Calling it again does nothing.
func (c *Cluster) Stop() (err error) {
	c.stop.Do(func() {
		c.end()
		c.running.Wait()
		c.mu.Lock()
		processes := slices.Clone(c.processes)
		c.mu.Unlock()
		for _, p := range processes {
			p.kill()
		}
		if c.plane.APIServer != nil {
			err = errors.Join(c.killWrapped("kube-apiserver", c.plane.APIServer.Stop), c.killWrapped("etcd", c.plane.Etcd.Stop))
		}
		if c.reaper != nil {
			err = errors.Join(err, c.reaper.stop())
		}
		err = errors.Join(err, os.RemoveAll(c.Dir))
	})
	return err
}

// Logs returns the last lines of each process's log.
func (c *Cluster) Logs(lines int) string {
	paths, err := filepath.Glob(c.path("*.log"))
	if err != nil {
		return err.Error()
	}
	var out strings.Builder
	for _, path := range paths {
		out.WriteString("--- " + filepath.Base(path) + "\n" + tail(path, lines) + "\n")
	}
	return out.String()
}

// FailedCalls returns what the API server has logged about its first calls to webhooks that failed.
func (c *Cluster) FailedCalls(most int) string {
	data, err := os.ReadFile(c.path("kube-apiserver.log"))
	if err != nil {
		return err.Error()
	}
	unrelated := func(line string) bool { return !strings.Contains(line, "Failed calling webhook") }
	failed := slices.DeleteFunc(slices.Collect(strings.Lines(string(data))), unrelated)
	return strings.Join(failed[:min(most, len(failed))], "")
}

func tail(path string, lines int) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	all := strings.Split(strings.TrimSpace(string(data)), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

func (c *Cluster) path(name string) string { return filepath.Join(c.Dir, name) }

// until calls try until it returns nil. If patience runs out, it reports the last error.
func until(ctx context.Context, what string, try func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		last = try(ctx)
		if errors.Is(last, errExited) {
			return false, last
		}
		return last == nil, nil
	})
	if err == nil {
		return nil
	}
	if !errors.Is(err, errExited) {
		err = errors.Join(err, last)
	}
	return fmt.Errorf("waiting for %s: %w", what, err)
}
