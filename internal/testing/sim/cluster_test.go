package sim

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// These tests are of what is modelled. The rest is Kubernetes' own.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withWeb plays on a node "real" that runs two pods of default/web. They take a minute to start, and 20 s to stop.
func withWeb(t *testing.T, play func(*testing.T, *Cluster)) {
	Run(t, Options{StartTime: time.Minute, StopTime: 20 * time.Second}, func(t *testing.T, c *Cluster) {
		must(t, c.AddNodes(t.Context(), sandbox.Node("real", "")))
		must(t, c.Objects.Create(t.Context(), sandbox.Deployment("default", "web", 2, "cpu=1")))
		time.Sleep(59 * time.Second)
		if c.RolledOut(t.Context(), "default", "web") == nil {
			t.Fatal("the pods are ready before their time")
		}
		time.Sleep(2 * time.Second)
		must(t, c.RolledOut(t.Context(), "default", "web"))
		play(t, c)
	})
}

func (c *Cluster) wantAfter(t *testing.T, d time.Duration, want sandbox.Split) {
	t.Helper()
	time.Sleep(d)
	if got, err := c.Split(t.Context(), "default", "web"); err != nil || got != want {
		t.Fatalf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestPodsFollowTheirOwnerAndTakeTimeToStop(t *testing.T) {
	withWeb(t, func(t *testing.T, c *Cluster) {
		must(t, c.Objects.Delete(t.Context(), sandbox.Deployment("default", "web", 0, "")))
		c.wantAfter(t, 19*time.Second, sandbox.Split{Terminating: 2})
		c.wantAfter(t, 2*time.Second, sandbox.Split{})
	})
}

func TestADrainKeepsToABudget(t *testing.T) {
	withWeb(t, func(t *testing.T, c *Cluster) {
		web := sandbox.Deployment("default", "web", 0, "")
		must(t, c.Objects.Create(t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: web.ObjectMeta,
			Spec: policyv1.PodDisruptionBudgetSpec{Selector: web.Spec.Selector, MinAvailable: new(intstr.FromInt32(1))}}))
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute+time.Second)
		defer cancel()
		if err := c.Drain(ctx, "real"); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("with nowhere to go, the drain ended with %v", err)
		}
		c.wantAfter(t, 0, sandbox.Split{Real: 1, Pending: 1})

		must(t, c.AddNodes(t.Context(), sandbox.Node("other", "")))
		must(t, c.Drain(t.Context(), "real"))
		c.wantAfter(t, 0, sandbox.Split{Real: 2})
	})
}

func TestALostNodesPodsAreEvictedAndCannotStop(t *testing.T) {
	withWeb(t, func(t *testing.T, c *Cluster) {
		back := make(chan error, 1)
		go func() { back <- c.LoseNode(t.Context(), "real", 10*time.Minute) }()
		const tolerated = 5 * time.Minute
		c.wantAfter(t, nodeGracePeriod+tolerated-time.Second, sandbox.Split{Real: 2})
		c.wantAfter(t, 2*time.Minute, sandbox.Split{Pending: 2, Terminating: 2})
		must(t, <-back)
		c.wantAfter(t, time.Minute, sandbox.Split{Real: 2})
	})
}

func TestVersionsAndWatches(t *testing.T) {
	Run(t, Options{}, func(t *testing.T, c *Cluster) {
		ctx, api := t.Context(), c.Client.CoreV1().ConfigMaps("default")
		first, err := api.Create(ctx, &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
		must(t, err)
		latest := first.DeepCopy()
		for _, labels := range []map[string]string{{"seen": ""}, {"seen": "again"}, {"other": ""}, nil} {
			latest.Labels = labels
			latest, err = api.Update(ctx, latest, metav1.UpdateOptions{})
			must(t, err)
		}
		if _, err := api.Update(ctx, first, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
			t.Errorf("a stale update gave %v", err)
		}

		resume := metav1.ListOptions{ResourceVersion: first.ResourceVersion, LabelSelector: "seen"}
		w, err := api.Watch(ctx, resume)
		must(t, err)
		time.AfterFunc(time.Minute, w.Stop)
		var got []watch.EventType
		for event := range w.ResultChan() {
			got = append(got, event.Type)
		}
		if want := []watch.EventType{watch.Added, watch.Modified, watch.Deleted}; !slices.Equal(got, want) {
			t.Errorf("a watch that resumed saw %v, want %v", got, want)
		}

		c.api.Compact()
		if _, err := api.Watch(ctx, resume); !apierrors.IsResourceExpired(err) {
			t.Errorf("resuming after a compaction gave %v", err)
		}
	})
}

func TestSpillwayHasOnlyTheChartsRights(t *testing.T) {
	Run(t, Options{Replicas: 1}, func(t *testing.T, c *Cluster) {
		api := c.DriverFor(sandbox.ServeUser).Client.CoreV1()
		_, err := api.Nodes().List(t.Context(), metav1.ListOptions{})
		must(t, err)
		if _, err := api.Secrets("").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("listing all Secrets gave %v", err)
		}
	})
}
