package promise

import (
	"cmp"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

const (
	// A timeline begins this long before its violation, and keeps its last mostLines.
	lead      = 3 * time.Minute
	mostLines = 60
	mostNames = 4
)

// line says that the same happened to some objects within one second.
type line struct {
	at       time.Time
	what     string
	subjects []string
	// ofPods is set for the lines that may be joined.
	ofPods bool
}

// Timeline tells what led to a violation: the faults, what was done to the cluster, and what became of the workload's
// pods.
func Timeline(h *history.History, v *Violation) string {
	var lines []*line
	add := func(at time.Time, subject, what string, ofPods bool) {
		if what == "" || at.Before(h.Start) || at.Before(v.Since.Add(-lead)) || at.After(v.At) {
			return
		}
		// A subject joins no line that comes before its last, so its own steps stay in order.
		for _, l := range slices.Backward(lines) {
			if !ofPods || !l.ofPods || at.Sub(l.at) > time.Second || slices.Contains(l.subjects, subject) {
				break
			}
			if l.what == what {
				l.subjects = append(l.subjects, subject)
				return
			}
		}
		lines = append(lines, &line{at, what, []string{subject}, ofPods})
	}
	for i := range h.Changes {
		subject, what := describe(&h.Changes[i], v.Workload)
		add(h.Changes[i].At, subject, what,
			strings.HasPrefix(h.Changes[i].Resource, "pods") || h.Changes[i].Resource == "events")
	}
	for _, fault := range h.Faults {
		add(fault.From, fault.Subject, fault.What, false)
		if fault.To.After(fault.From) {
			add(fault.To, fault.Subject, "recovers", false)
		}
	}
	slices.SortStableFunc(lines, func(a, b *line) int { return a.at.Compare(b.at) })
	lines = append(lines[max(0, len(lines)-mostLines):], &line{v.At, v.Detail, []string{"BROKEN"}, false})

	var text strings.Builder
	for _, l := range lines {
		subjects := strings.Join(l.subjects[:min(len(l.subjects), mostNames)], ", ")
		if len(l.subjects) > mostNames {
			subjects += fmt.Sprintf(" and %d more", len(l.subjects)-mostNames)
		}
		fmt.Fprintf(&text, "%10v  %s: %s\n", l.at.Sub(h.Start).Round(10*time.Millisecond), subjects, l.what)
	}
	return text.String()
}

func describe(change *history.Change, about Workload) (subject, what string) {
	everything := about == Workload{}
	switch o := change.Object().(type) {
	case *v1.Pod:
		if !everything && workloadOf(o) != about {
			return "", ""
		}
		before, after := podChange(change)
		what = describePod(before, after)
		if beginsToEnd(change) {
			what += " by " + strings.Replace(change.User, sandbox.ServeUser, "Spillway", 1)
		}
		return o.Name, what
	case *v1.Event:
		concerns := o.Namespace == about.Namespace && strings.HasPrefix(o.InvolvedObject.Name, about.Name)
		if (everything || concerns) && (change.User == sandbox.ServeUser || o.Reason == "FailedCreate") {
			return o.InvolvedObject.Name, fmt.Sprintf("event %s: %.200s", o.Reason, o.Message)
		}
	case *v1.Node:
		return "node " + o.Name, describeWrite(change, describeNode(o))
	case *appsv1.Deployment:
		if change.User == history.Administrator {
			return "Deployment " + o.Namespace + "/" + o.Name, describeWrite(change, fmt.Sprint(*o.Spec.Replicas, " replicas"))
		}
	default:
		if change.User == history.Administrator {
			return reflect.TypeOf(o).Elem().Name() + " " + path.Join(o.GetNamespace(), o.GetName()), describeWrite(change, "")
		}
	}
	return "", ""
}

func describeWrite(change *history.Change, state string) string {
	switch {
	case change.New == nil:
		return "deleted"
	case change.Old == nil:
		return strings.TrimSuffix("created: "+state, ": ")
	}
	return strings.TrimSuffix("changed: "+state, ": ")
}

func describeNode(o *v1.Node) string {
	state := fmt.Sprint(o.Status.Allocatable.Cpu(), " CPUs")
	for _, taint := range o.Spec.Taints {
		state += ", " + taint.ToString()
	}
	return state
}

// describePod returns "" for a change that is no step in a pod's life.
func describePod(before, after *v1.Pod) string {
	switch {
	case before == nil && ToleratesVirtual(after):
		return "created, with a toleration"
	case before == nil:
		return "created"
	case after == nil:
		return "removed"
	case before.DeletionTimestamp == nil && after.DeletionTimestamp != nil:
		return "deleted"
	case before.Spec.NodeName != after.Spec.NodeName:
		return "bound to " + after.Spec.NodeName
	case len(before.Spec.Tolerations) != len(after.Spec.Tolerations):
		return "given a toleration"
	case IsReplica(before) && !IsReplica(after):
		return "released from its controller"
	case !IsReplica(before) && IsReplica(after):
		return "adopted"
	case !podutil.IsPodReady(before) && podutil.IsPodReady(after):
		return "ready"
	case before.Status.Phase != after.Status.Phase || before.Status.Reason != after.Status.Reason:
		return cmp.Or(after.Status.Reason, string(after.Status.Phase))
	case podutil.IsPodReady(before) && !podutil.IsPodReady(after):
		return "no longer ready"
	}
	return ""
}
