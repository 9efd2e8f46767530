// Package schedtest builds kube-scheduler in this process, with the stock profile beside Spillway's, so that tests
// and benchmarks can put one question to both. Nothing is bound, and no API server is involved.
package schedtest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	configv1 "k8s.io/kube-scheduler/config/v1"
	fwk "k8s.io/kube-scheduler/framework"
	kubescheduler "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/validation"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/scheduler"
)

// Scheduler is one cache and snapshot under two profiles. Nodes and bound pods go straight into its Cache.
type Scheduler struct {
	*kubescheduler.Scheduler
	Stock, Spillway framework.Framework
	Snapshot        *cache.Snapshot
	Informers       informers.SharedInformerFactory
}

// Config returns config/scheduler.yaml of the checkout at root, with the stock profile as the second.
func Config(root string) (*configv1.KubeSchedulerConfiguration, error) {
	text, err := os.ReadFile(filepath.Join(root, "config", "scheduler.yaml"))
	if err != nil {
		return nil, err
	}
	c := &configv1.KubeSchedulerConfiguration{}
	if err := yaml.UnmarshalStrict(text, c); err != nil {
		return nil, err
	}
	c.Profiles = append(c.Profiles, configv1.KubeSchedulerProfile{
		SchedulerName: ptr.To(v1.DefaultSchedulerName), Plugins: &configv1.Plugins{},
	})
	return c, nil
}

// New builds a scheduler from the result of Config, whose informers hold the objects. It runs until ctx ends.
func New(
	ctx context.Context, versioned *configv1.KubeSchedulerConfiguration, objects ...runtime.Object,
) (*Scheduler, error) {
	text, err := yaml.Marshal(versioned)
	if err != nil {
		return nil, err
	}
	c := &config.KubeSchedulerConfiguration{}
	if err := runtime.DecodeInto(scheme.Codecs.UniversalDecoder(), text, c); err != nil {
		return nil, err
	}
	c.APIVersion = versioned.APIVersion
	if err := validation.ValidateKubeSchedulerConfiguration(c); err != nil {
		return nil, err
	}
	client := fake.NewSimpleClientset(objects...)
	s := &Scheduler{Snapshot: cache.NewEmptySnapshot(), Informers: kubescheduler.NewInformerFactory(client, 0, nil)}
	s.Scheduler, err = kubescheduler.New(ctx, client, s.Informers, nil,
		func(string) events.EventRecorderLogger { return &events.FakeRecorder{} },
		kubescheduler.WithProfiles(c.Profiles...), kubescheduler.WithExtenders(c.Extenders...),
		kubescheduler.WithNodeInfoSnapshot(s.Snapshot),
		kubescheduler.WithFrameworkOutOfTreeRegistry(frameworkruntime.Registry{scheduler.Name: scheduler.New}))
	if err != nil {
		return nil, err
	}
	s.Spillway, s.Stock = s.Profiles[c.Profiles[0].SchedulerName], s.Profiles[v1.DefaultSchedulerName]
	s.Informers.Start(ctx.Done())
	for kind, synced := range s.Informers.WaitForCacheSync(ctx.Done()) {
		if !synced {
			return nil, fmt.Errorf("the informer for %v did not sync", kind)
		}
	}
	return s, s.WaitForHandlersSync(ctx)
}

// Refresh brings the snapshot up to date with the cache, as the start of a scheduling cycle does.
func (s *Scheduler) Refresh(ctx context.Context) error {
	return s.Cache.UpdateSnapshot(klog.FromContext(ctx), s.Snapshot)
}

// Choose runs a profile's choice of a node, and returns the state that PostFilter would get.
func (s *Scheduler) Choose(
	ctx context.Context, profile framework.Framework, pod *v1.Pod,
) (kubescheduler.ScheduleResult, fwk.CycleState, error) {
	state := framework.NewCycleState()
	info, err := framework.NewPodInfo(pod)
	if err != nil {
		return kubescheduler.ScheduleResult{}, state, err
	}
	result, err := s.SchedulePod(ctx, profile, state,
		&framework.QueuedPodInfo{PodInfo: info, PodSignature: profile.SignPod(ctx, pod)})
	return result, state, err
}
