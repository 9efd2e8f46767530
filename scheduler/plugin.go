// Package scheduler is Spillway's kube-scheduler plugin. It places a pod in the first pool or target that
// takes it, holds such pods to their caps, skips the nodes that are full, and lets no pod preempt without a grant.
package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	networkinglisters "k8s.io/client-go/listers/networking/v1"
	schedulinglisters "k8s.io/client-go/listers/scheduling/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/version"
)

// Name is the plugin's name in a profile.
const Name = "Spillway"

type plugin struct {
	handle       fwk.Handle
	settings     *config.Settings
	ownNamespace string
	profile      profile
	// mirror is written by PreFilter alone, and read within the scheduling cycle.
	mirror *mirror
	tally  *tally
	waker  *waker
	// losses is by the pod's UID.
	losses *lru.Cache[types.UID, losses]

	namespaces corelisters.NamespaceLister
	quotas     corelisters.ResourceQuotaLister
	policies   networkinglisters.NetworkPolicyLister
	services   corelisters.ServiceLister
	classes    schedulinglisters.PriorityClassLister
}

var (
	_ fwk.PreFilterPlugin          = (*plugin)(nil)
	_ fwk.FilterPlugin             = (*plugin)(nil)
	_ fwk.PostFilterPlugin         = (*plugin)(nil)
	_ fwk.PodGroupPostFilterPlugin = (*plugin)(nil)
	_ fwk.PreScorePlugin           = (*plugin)(nil)
	_ fwk.ScorePlugin              = (*plugin)(nil)
	_ fwk.ReservePlugin            = (*plugin)(nil)
	_ fwk.EnqueueExtensions        = (*plugin)(nil)
	_ fwk.SignPlugin               = (*plugin)(nil)
)

// New is the plugin's factory, for app.WithPlugin. Its arguments are the keys burst and priority of the settings
// file, namespace, which is Spillway's own, and scoreSpread. The plugin runs until ctx ends.
func New(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	parsed, err := parseArgs(args)
	if err != nil {
		return nil, fmt.Errorf("arguments: %w", err)
	}
	settings, informers := parsed.settings, handle.SharedInformerFactory()
	core := informers.Core().V1()
	pods, namespaces, quotas, services := core.Pods(), core.Namespaces(), core.ResourceQuotas(), core.Services()
	policies, classes := informers.Networking().V1().NetworkPolicies(), informers.Scheduling().V1().PriorityClasses()
	p := &plugin{
		handle: handle, settings: settings, ownNamespace: parsed.namespace, waker: newWaker(pods.Lister(), handle),
		namespaces: namespaces.Lister(), quotas: quotas.Lister(), policies: policies.Lister(), services: services.Lister(),
		classes: classes.Lister(),
	}
	p.tally = newTally(cluster.NewTracker(settings, time.Now, p.namespace), pods, handle.ProfileName(), p.waker.poke)
	p.losses, err = lru.New[types.UID, losses](10_000)
	if err != nil {
		return nil, err
	}
	p.mirror = newMirror(p.tally)
	if parsed.scoreSpread {
		p.mirror.spread = newSpreadScorer(informers)
	}

	poke := cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { p.waker.poke() },
		UpdateFunc: func(_, _ any) { p.waker.poke() },
		DeleteFunc: func(any) { p.waker.poke() },
	}
	watched := []cache.SharedIndexInformer{
		namespaces.Informer(), quotas.Informer(), policies.Informer(), services.Informer(), classes.Informer(),
	}
	for _, informer := range watched {
		_, failed := informer.AddEventHandler(poke)
		err = errors.Join(err, failed)
	}
	if err != nil {
		return nil, err
	}
	klog.FromContext(ctx).Info("Starting the Spillway plugin", "version", version.Get(), "profile", handle.ProfileName(),
		"burstMode", settings.Burst.Mode, "priorityMode", settings.Priority.Mode)
	go p.waker.run(ctx)
	return p, nil
}

func (*plugin) Name() string { return Name }

// namespace returns nil for one that has not been seen.
func (p *plugin) namespace(name string) *v1.Namespace {
	namespace, _ := p.namespaces.Get(name) // The only error is NotFound.
	return namespace
}
