package explain

import (
	"cmp"
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Autoscaled predicts every workload of the cluster that has an autoscaler, or those of one namespace. They keep their
// pods, and share the room in the order of their names.
func Autoscaled(ctx context.Context, c *source.Cluster, namespace string, opts Options) ([]Result, error) {
	if c.Limited != nil {
		return nil, needsRights(c)
	}
	var in []string
	if namespace != "" {
		in = []string{namespace}
	}
	extra := []source.Want{{Kind: template.HorizontalPodAutoscaler, In: in}}
	for _, kind := range template.ScalableKinds() {
		extra = append(extra, source.Want{Kind: kind, Optional: true, In: in})
	}

	// A world must know its workloads before it gets their pods, and a snapshot has its objects in any order.
	w := newWorldToPredict(c, opts)
	var later []manifest.Object
	specs := map[workload.Workload]*template.Spec{}
	known, err := w.read(ctx, extra, func(obj manifest.Object) {
		inScope := namespace == "" || obj.GetNamespace() == namespace
		if pod, ok := obj.(*v1.Pod); ok && inScope {
			later = append(later, source.Slim(pod))
		} else if each := template.Of(obj); each != nil && each.Scalable() && inScope {
			specs[each.Workload], later = each, append(later, obj)
		} else {
			w.add(obj)
		}
	})
	if err != nil {
		return nil, err
	}
	workloads := w.autoscaledAmong(specs, known, namespace)
	for _, each := range workloads {
		w.expect(each.Workload, true)
	}
	for i, obj := range later {
		w.add(obj)
		later[i] = nil
	}
	w.loaded(known)
	if len(workloads) == 0 {
		return nil, nil
	}
	return w.predict(workloads)
}

// autoscaledAmong returns the workloads that an autoscaler scales, in order. It notes each autoscaler that has none.
func (w *world) autoscaledAmong(
	specs map[workload.Workload]*template.Spec, knownKinds sets.Set[string], namespace string,
) []*template.Spec {
	all := slices.SortedFunc(maps.Values(w.autoscalers), func(a, b *template.Autoscaler) int {
		return cmp.Or(a.Target().Compare(b.Target()), cmp.Compare(a.Name, b.Name))
	})
	all = slices.DeleteFunc(all, func(a *template.Autoscaler) bool { return namespace != "" && a.Namespace != namespace })
	if len(all) == 0 {
		where := "the cluster"
		if namespace != "" {
			where = "the namespace " + namespace
		}
		w.Notices.Note("found no HorizontalPodAutoscaler in " + where + ", so there is no peak to predict")
	}
	var workloads []*template.Spec
	for _, a := range all {
		target := a.Target()
		var why string
		switch {
		case !a.KnowsKind():
			why = "is of a kind whose pods cannot be predicted"
		case specs[target] != nil:
			workloads = append(workloads, specs[target])
			continue
		case knownKinds.Has(target.Kind):
			why = "does not exist"
		default:
			why = "is not at hand"
		}
		w.Notices.Note("the HorizontalPodAutoscaler " + a.Namespace + "/" + a.Name + " is left out: its target, " +
			target.Kind + " " + target.Name + ", " + why)
	}
	return slices.Compact(workloads)
}

// notePeakless says so if --peak changes no number.
func (w *world) notePeakless(workloads []*template.Spec) {
	scaled := func(each *template.Spec) bool { return len(w.autoscalers.of(each)) > 0 }
	if w.Peak && !slices.ContainsFunc(workloads, scaled) {
		w.Notices.Note("found no HorizontalPodAutoscaler for what is explained, so --peak changes nothing")
	}
}
