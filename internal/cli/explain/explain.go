// Package explain predicts where a workload's pods land. On a copy of the cluster it plays the parts of the API
// server, the scheduler and the workloads' controllers. Spillway's own part is the code that the replicas run.
package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Result is the answer for one workload. The four counts add up to Replicas.
type Result struct {
	workload.Workload
	Replicas int      `json:"replicas"`
	Real     int      `json:"real"`
	Virtual  int      `json:"virtual"`
	Pending  int      `json:"pending"`
	Refused  int      `json:"refused"`
	Reasons  []string `json:"reasons"`
	// CostPerHour is that of the replicas on targets with a price. It is nil if there are none.
	CostPerHour *float64 `json:"costPerHour,omitzero"`
	// Pools divides Real, if the settings list pools.
	Pools []InPool `json:"pools,omitempty"`
	// Enforced is nil unless this is a prediction for burst.mode warn.
	Enforced *Enforced `json:"enforced,omitzero"`
}

// Options change what is predicted.
type Options struct {
	// Replicas, if set, is the number of each workload.
	Replicas *int
	// AssumeOptIn treats every namespace as opted in.
	AssumeOptIn bool
	// Peak puts each workload that has an autoscaler at its maximum. Replicas must then be nil.
	Peak bool
}

func needsRights(c *source.Cluster) error {
	return fmt.Errorf("a prediction needs the nodes and all pods, or a --snapshot of them; "+
		"without that, explain a pod or a workload as it is: %w", c.Limited)
}

// Manifests predicts what applying the objects gives. The workloads among them share the room, in their order.
func Manifests(ctx context.Context, c *source.Cluster, objects []manifest.Object, opts Options) ([]Result, error) {
	if c.Limited != nil {
		return nil, needsRights(c)
	}
	workloads := workloadsOf(objects)
	w := newWorldToPredict(c, opts)
	deployments := source.Want{Kind: template.Deployment, Optional: true, In: []string{}}
	for _, each := range workloads {
		w.expect(each.Workload, each.Kind == template.Deployment)
		if each.Kind == template.Deployment {
			deployments.In = append(deployments.In, each.Namespace)
		}
	}
	if err := w.load(ctx, []source.Want{deployments}, func(manifest.Object) {}); err != nil {
		return nil, err
	}
	for _, obj := range objects {
		w.apply(obj)
	}
	noteStrayAutoscalers(c, objects, workloads)
	return w.predict(workloads)
}

// Existing explains an object of the cluster. For a pod it says where that is, and why. A workload keeps the pods that
// have a node, but a DaemonSet and a CronJob are predicted as if theirs were created anew.
func Existing(ctx context.Context, c *source.Cluster, key workload.Workload, opts Options) ([]Result, error) {
	switch {
	case c.Limited != nil && opts != Options{}:
		return nil, needsRights(c)
	case c.Limited != nil:
		return asTenant(ctx, c, key)
	case key.Kind == template.Pod:
		return existingPod(ctx, newWorld(c, opts), key)
	}
	w := newWorldToPredict(c, opts)
	keepsPods := key.Kind != template.DaemonSet && key.Kind != template.CronJob
	w.expect(key, keepsPods)
	var found *template.Spec
	err := w.load(ctx, []source.Want{{Kind: key.Kind, In: []string{key.Namespace}}}, func(obj manifest.Object) {
		if obj.GetName() == key.Name {
			if each := template.Of(obj); each != nil && each.Workload == key {
				found = each
			}
		}
	})
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, w.missing(key)
	}
	return w.predict([]*template.Spec{found})
}

func (w *world) missing(key workload.Workload) error {
	if !w.knownKinds.Has(key.Kind) {
		return fmt.Errorf("the snapshot holds no %s at all: add the output of \"kubectl get %ss -A -o json\" to it, "+
			"or give the manifest with -f", key.Kind, strings.ToLower(key.Kind))
	}
	if key.Kind == template.Pod && !w.knownKinds.Has("Event") {
		return fmt.Errorf("there is no Pod named %q in the namespace %q, "+
			"and no events are at hand to say whether one was evicted", key.Name, key.Namespace)
	}
	if key.Kind == template.Pod {
		return fmt.Errorf("there is no Pod named %q in the namespace %q, and no event about the eviction of one",
			key.Name, key.Namespace)
	}
	return fmt.Errorf("there is no %s named %q in the namespace %q", key.Kind, key.Name, key.Namespace)
}

// workloadsOf keeps the last of two definitions, as kubectl apply does. It
// leaves out what another workload of the input controls, so that the output of
// "kubectl get all" counts each pod once.
func workloadsOf(objects []manifest.Object) []*template.Spec {
	var list []*template.Spec
	places, owners := map[workload.Workload]int{}, map[workload.Workload][]workload.Workload{}
	for _, obj := range objects {
		each := template.Of(obj)
		if each == nil {
			continue
		}
		owners[each.Workload] = workload.Owners(obj)
		if i, ok := places[each.Workload]; ok && obj.GetName() != "" {
			list[i] = each
		} else {
			places[each.Workload], list = len(list), append(list, each)
		}
	}
	return slices.DeleteFunc(list, func(each *template.Spec) bool {
		return slices.ContainsFunc(owners[each.Workload], func(key workload.Workload) bool {
			_, ok := places[key]
			return ok
		})
	})
}

func (w *world) predict(workloads []*template.Spec) ([]Result, error) {
	w.notePeakless(workloads)
	results, err := w.play(workloads)
	if err != nil || w.twin == nil {
		return results, err
	}
	enforced, err := w.twin.play(workloads)
	for i := range enforced {
		results[i].compare(&enforced[i])
	}
	return results, err
}

func (w *world) play(workloads []*template.Spec) ([]Result, error) {
	w.addQueue()
	runs, err := w.newRuns(workloads)
	if err != nil {
		return nil, err
	}
	rescued := w.playQueue()
	left := make([]int, len(workloads))
	for i := range left {
		left[i] = i
	}
	for len(left) > 0 {
		// The scheduler tries a pod again once the pods that it needs beside it have come.
		next := max(slices.IndexFunc(left, func(i int) bool { return !w.needsPartner(workloads[i]) }), 0)
		runs[left[next]].start()
		left = slices.Delete(left, next, next+1)
		for len(w.evicted) > 0 {
			next := w.evicted[0]
			w.evicted = w.evicted[1:]
			next.run.replace(next)
		}
	}
	results := make([]Result, len(runs))
	for i, r := range runs {
		if rescued > 0 && r.result.Virtual+r.result.Pending > 0 {
			r.note("a rescue first spills %s of the cluster", term.Count(rescued, "pending pod"))
		}
		results[i] = r.finish()
	}
	return results, nil
}

// newRuns refuses too many replicas before any is placed.
func (w *world) newRuns(workloads []*template.Spec) (runs []*run, _ error) {
	total, cure := 0, ""
	if w.Peak {
		cure = ". --peak takes each autoscaler's maxReplicas: explain fewer workloads, or one with --replicas"
	}
	for _, each := range workloads {
		r := w.newRun(each)
		if r.wanted < 0 || r.wanted > template.MaxReplicas {
			return nil, fmt.Errorf("%s: %d replicas: the number must be from 0 to %d%s",
				each.Qualified(), r.wanted, template.MaxReplicas, cure)
		}
		if each.Kind == template.DaemonSet {
			total += len(r.daemonNodes())
		} else {
			total += r.wanted
		}
		if total > template.MaxReplicas {
			return nil, fmt.Errorf("%s brings the replicas to %d: the limit is %d for all workloads together%s",
				each.Qualified(), total, template.MaxReplicas, cure)
		}
		runs = append(runs, r)
	}
	return runs, nil
}

func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "; ")
}
