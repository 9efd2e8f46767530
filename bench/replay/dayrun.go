package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"

	"github.com/spillway-k8s/spillway/internal/testing/autoscaler"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

const (
	podCores     = 0.4
	samplePeriod = 100 * time.Millisecond
	// stagger keeps the clusters from meeting a spike at the same moment, on the same cores.
	stagger = 4 * time.Second
)

// daySetups all have the same autoscaler, and the same virtual node.
var daySetups = []setup{
	{title: "The autoscaler alone", cluster: sandbox.Production(withoutSpillway)},
	{title: "Always tolerate, prefer real nodes", cluster: sandbox.Production(withoutSpillway),
		prepare: tolerateAndPrefer},
	{title: "Spillway with the loop", cluster: withTheLoop("10s")},
	{title: "The same, with waitForRoom: 0s", cluster: withTheLoop("0s")},
}

func withTheLoop(waitForRoom string) sandbox.Options {
	return sandbox.Production(func(o *sandbox.Options) { o.Settings = fmt.Sprintf(loopSettings, waitForRoom) })
}

func withoutSpillway(o *sandbox.Options) { o.Replicas = 0 }

// sample is the cluster at one moment.
type sample struct {
	at                           time.Duration
	waiting, virtualCores, nodes float64
}

// dayResult is one set-up's day.
type dayResult struct {
	setup   string
	samples []sample
	// bought counts the nodes that were added.
	bought int
}

// playDay runs the set-ups side by side, each on a cluster of its own.
func playDay(ctx context.Context, d *day) (results []dayResult, err error) {
	var clusters []*sandbox.Cluster
	defer func() {
		for _, c := range clusters {
			err = errors.Join(err, c.Stop())
		}
	}()
	for i := range daySetups {
		c, err := sandbox.Start(ctx, daySetups[i].cluster)
		if err != nil {
			return nil, err
		}
		clusters = append(clusters, c)
		if ctx.Err() == nil {
			err = openShop(ctx, c, &daySetups[i])
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", daySetups[i].title, err)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	results = make([]dayResult, len(clusters))
	for i, c := range clusters {
		start := time.Now().Add(time.Duration(i) * stagger)
		results[i].setup = daySetups[i].title
		group.Go(func() error { return d.play(ctx, c, start) })
		group.Go(func() error {
			pool := sandbox.Pool{CPU: 4, Zones: []string{"a"}, Boot: bootTime}
			stop := autoscaler.Start(ctx, c.Driver, autoscaler.Options{Pool: pool, Scan: scanTime, Unneeded: unneededTime})
			return errors.Join(results[i].record(ctx, c, start, d.length), stop())
		})
	}
	return results, group.Wait()
}

func openShop(ctx context.Context, c *sandbox.Cluster, s *setup) error {
	_, err := c.AddVirtualNode(ctx, sandbox.GenericVirtualNode("virtual"))
	fixed := sandbox.Nodes("fixed", 6, "cpu=4")
	err = errors.Join(err, c.AddNodes(ctx, fixed...), c.AddNamespace(ctx, sandbox.BurstNamespace(namespace)))
	for _, service := range services {
		d := sandbox.Deployment(namespace, service.name, service.replicas, fmt.Sprint("cpu=", podCores))
		if pod := (&v1.Pod{Spec: d.Spec.Template.Spec}); s.prepare != nil {
			s.prepare(pod)
			d.Spec.Template.Spec = pod.Spec
		}
		_, failed := c.Client.AppsV1().Deployments(namespace).Create(ctx, d, metav1.CreateOptions{})
		err = errors.Join(err, failed)
		if err != nil {
			return err
		}
		err = wait.PollUntilContextTimeout(ctx, samplePeriod, time.Minute, true, func(ctx context.Context) (bool, error) {
			return c.RolledOut(ctx, namespace, service.name) == nil, nil
		})
	}
	return err
}

func (d *day) play(ctx context.Context, c *sandbox.Cluster, start time.Time) (err error) {
	for _, s := range d.steps {
		select {
		case <-time.After(time.Until(start.Add(s.at))):
		case <-ctx.Done():
			return ctx.Err()
		}
		switch s.what {
		case scale:
			err = c.Scale(ctx, namespace, s.name, s.replicas)
		case rollout:
			err = c.Restart(ctx, namespace, s.name)
		case drain:
			err = errors.Join(cordon(ctx, c, s.name, true), evictFrom(ctx, c, s.name))
		case uncordon:
			err = cordon(ctx, c, s.name, false)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", s.what, s.name, err)
		}
	}
	return nil
}

func cordon(ctx context.Context, c *sandbox.Cluster, node string, closed bool) error {
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, closed)
	_, err := c.Client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func evictFrom(ctx context.Context, c *sandbox.Cluster, node string) error {
	pods, err := c.Pods(ctx, "", "")
	for _, pod := range pods {
		if pod.Spec.NodeName != node {
			continue
		}
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
		failed := c.Client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, eviction)
		if !apierrors.IsNotFound(failed) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// record samples what the API server shows, so that Spillway does not mark its own work.
func (r *dayResult) record(ctx context.Context, c *sandbox.Cluster, start time.Time, length time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	factory := informers.NewSharedInformerFactory(c.Client, 0)
	podLister, nodeLister := factory.Core().V1().Pods().Lister().Pods(namespace), factory.Core().V1().Nodes().Lister()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	added := sets.New[string]()
	return wait.PollUntilContextCancel(ctx, samplePeriod, true, func(context.Context) (bool, error) {
		pods, err1 := podLister.List(labels.Everything())
		nodes, err2 := nodeLister.List(labels.SelectorFromSet(labels.Set{sandbox.Added: "true"}))
		s := sample{at: time.Since(start), nodes: float64(len(nodes))}
		for _, pod := range pods {
			if pod.Spec.NodeName == "" {
				s.waiting++
			} else if c.IsVirtual(pod.Spec.NodeName) { // it is billed until it has gone
				s.virtualCores += podCores
			}
		}
		for _, node := range nodes {
			added.Insert(node.Name)
		}
		if s.at >= 0 {
			r.samples, r.bought = append(r.samples, s), added.Len()
		}
		return s.at >= length, errors.Join(err1, err2)
	})
}
