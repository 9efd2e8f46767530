package sim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/reference"
	"k8s.io/klog/v2"
	kubescheduler "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/validation"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
	"github.com/spillway-k8s/spillway/scheduler"
)

// schedulerQPS is kube-scheduler's default.
const schedulerQPS = 50

func (c *Cluster) startStockScheduler() {
	// All that the default plugins keep running is a recorder of metrics, which costs a quarter of an idle cluster's time.
	plugins, stop := context.WithCancel(c.life)
	defer stop()
	c.startScheduler(c.life, plugins, c.client(history.Scheduler, cmp.Or(c.opts.SchedulerQPS, schedulerQPS)))
}

// startScheduler runs kube-scheduler until ctx ends, and returns once it schedules. Its plugins get their own context.
func (c *Cluster) startScheduler(
	ctx, plugins context.Context, api kubernetes.Interface, options ...kubescheduler.Option,
) {
	factory := kubescheduler.NewInformerFactory(api, 0, nil)
	recorder := func(profile string) events.EventRecorderLogger {
		return &schedulerEvents{cluster: c, api: c.client(history.Scheduler, noLimit), profile: profile}
	}
	// Nodes are filtered one after another, which is faster for a few, and does not vary from run to run.
	s, err := kubescheduler.New(plugins, api, factory, nil, recorder, append(options, kubescheduler.WithParallelism(1))...)
	c.must(err)
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	c.must(s.WaitForHandlersSync(ctx))
	c.running.Go(func() { s.Run(ctx) })
}

// StartScheduler runs spillway-scheduler with the chart's profile and ServiceAccount, and waits until it leads.
func (c *Cluster) StartScheduler(ctx context.Context) error {
	chartConfig, err := c.schedulerConfig(ctx)
	if err != nil {
		return err
	}
	api := c.client(sandbox.SchedulerUser, cmp.Or(c.opts.SchedulerQPS, int(chartConfig.ClientConnection.QPS)))
	election, leads := chartConfig.LeaderElection, make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: election.ResourceNamespace, Name: election.ResourceName},
			Client:     api.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: "scheduler"},
		},
		LeaseDuration: election.LeaseDuration.Duration,
		RenewDeadline: election.RenewDeadline.Duration,
		RetryPeriod:   election.RetryPeriod.Duration,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { leads <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	var life context.Context
	life, c.stopScheduler = context.WithCancel(c.life)
	c.running.Go(func() { elector.Run(life) })
	term := <-leads
	c.startScheduler(term, term, api, kubescheduler.WithProfiles(chartConfig.Profiles...),
		kubescheduler.WithFrameworkOutOfTreeRegistry(frameworkruntime.Registry{scheduler.Name: scheduler.New}))
	return nil
}

// StopScheduler kills spillway-scheduler, if it runs.
func (c *Cluster) StopScheduler() {
	if c.stopScheduler != nil {
		c.stopScheduler()
		c.stopScheduler = nil
	}
}

// pluginArgs are the settings as the chart passes them to the plugin.
type pluginArgs struct {
	Burst     json.RawMessage `json:"burst,omitempty"`
	Priority  json.RawMessage `json:"priority,omitempty"`
	Namespace string          `json:"namespace"`
}

func (c *Cluster) schedulerConfig(ctx context.Context) (*config.KubeSchedulerConfiguration, error) {
	stored, err := c.Client.CoreV1().ConfigMaps(sandbox.Namespace).Get(ctx, sandbox.SchedulerName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	decoded, args := &config.KubeSchedulerConfiguration{}, pluginArgs{Namespace: sandbox.Namespace}
	err = errors.Join(
		runtime.DecodeInto(scheme.Codecs.UniversalDecoder(), []byte(stored.Data["scheduler.yaml"]), decoded),
		yaml.Unmarshal([]byte(c.opts.Settings), &args))
	if err != nil {
		return nil, err
	}
	if c.opts.SchedulerConfig != "" {
		decoded.Profiles, err = profilesOf(c.opts.SchedulerConfig)
		return decoded, err
	}
	if c.opts.MoreProfiles != "" {
		more, err := profilesOf(c.opts.MoreProfiles)
		if err != nil {
			return nil, err
		}
		decoded.Profiles = append(decoded.Profiles, more...)
	}
	raw, err := json.Marshal(args)
	for i, plugin := range decoded.Profiles[0].PluginConfig {
		if plugin.Name == scheduler.Name {
			decoded.Profiles[0].PluginConfig[i].Args = &runtime.Unknown{Raw: raw}
		}
	}
	return decoded, err
}

func profilesOf(text string) ([]config.KubeSchedulerProfile, error) {
	given := &config.KubeSchedulerConfiguration{}
	if err := runtime.DecodeInto(scheme.Codecs.UniversalDecoder(), []byte(text), given); err != nil {
		return nil, err
	}
	return given.Profiles, validation.ValidateKubeSchedulerConfiguration(given)
}

// schedulerEvents stores a scheduler's events as a real API server shows them in the core group, the only one served.
type schedulerEvents struct {
	cluster *Cluster
	api     kubernetes.Interface
	profile string
	// stored has the UID and the message of each event. A repetition would only raise its count.
	stored sync.Map
}

func (r *schedulerEvents) WithLogger(klog.Logger) events.EventRecorderLogger { return r }

func (r *schedulerEvents) Eventf(regarding, related runtime.Object, kind, reason, action, note string, args ...any) {
	subject, err := reference.GetReference(clientscheme.Scheme, regarding)
	if err != nil || reason == "Scheduled" { // the binding says as much
		return
	}
	event := &v1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: subject.Namespace, GenerateName: subject.Name + "."},
		InvolvedObject: *subject, Type: kind, Reason: reason, Action: action, Message: fmt.Sprintf(note, args...),
		EventTime: metav1.NewMicroTime(time.Now()), ReportingController: r.profile, ReportingInstance: r.profile,
	}
	if _, repeated := r.stored.LoadOrStore(string(subject.UID)+event.Message, true); repeated {
		return
	}
	event.Related, _ = reference.GetReference(clientscheme.Scheme, related) // most have none
	c := r.cluster
	// A real recorder drops what is refused, too.
	c.running.Go(func() { _, _ = r.api.CoreV1().Events(event.Namespace).Create(c.life, event, metav1.CreateOptions{}) })
}
