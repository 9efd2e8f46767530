package admission

import (
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/jsonpatch"
)

// routeGuards registers the guards against write fights.
func (s *server) routeGuards() {
	route(s, guard[appsv1.ReplicaSet]{
		name: "replicaSets", path: "/validate/replicasets", kind: "ReplicaSet",
		mode:    func(g *config.Guards) config.Mode { return g.ReplicaSets },
		inspect: s.inspectReplicaSet,
	}.webhook(s))
	route(s, guard[rbacv1.ClusterRole]{
		name: "clusterRoles", path: "/mutate/clusterroles", kind: "ClusterRole",
		mode:    func(g *config.Guards) config.Mode { return g.ClusterRoles },
		inspect: inspectClusterRole,
	}.webhook(s))
	route(s, guard[corev1.Secret]{
		name: "secrets", path: "/mutate/secrets", kind: "Secret",
		mode:    func(g *config.Guards) config.Mode { return g.Secrets },
		inspect: inspectSecret,
	}.webhook(s))
}

// guard is a webhook that fails open. inspect knows nothing of modes: it says
// what enforcing would do.
type guard[T any] struct {
	// name is its key in the settings.
	name, path, kind string
	mode             func(*config.Guards) config.Mode
	inspect          func(context.Context, *request[T]) finding
}

// finding is what a guard makes of a request. The zero value is nothing.
type finding struct {
	refusal string
	patch   jsonpatch.Patch
	// corrections are the parts of patch that overrule the sender, who is told of them.
	corrections []correction
	warnings    []string
	// unchecked is why the guard could not do its job.
	unchecked error
	// report, if set, is called unless the request is a dry run.
	report func()
}

// correction reads "Spillway will <deed>: <because>".
type correction struct{ deed, because string }

func (f *finding) correct(deed, because string) {
	f.corrections = append(f.corrections, correction{deed, because})
}

// The values of the metric's action label.
const (
	actionRefused   = "refused"
	actionCorrected = "corrected"
	actionRecorded  = "recorded"
	actionWarned    = "warned"
	actionUnchecked = "unchecked"
)

func (g guard[T]) webhook(s *server) webhook[T] {
	// A series that first appears at 1 has no increase, and would fire no alert.
	for _, action := range []string{actionRefused, actionCorrected, actionRecorded, actionWarned, actionUnchecked} {
		s.Metrics.GuardActions.WithLabelValues(g.name, action)
	}
	decide := func(ctx context.Context, req *request[T]) response {
		mode := g.mode(&s.Settings().Guards)
		if mode == config.Disabled || req.SubResource != "" {
			return response{}
		}
		found := g.inspect(ctx, req)
		result, action := found.respond(mode)
		if action == "" || req.DryRun {
			return result
		}
		s.Metrics.GuardActions.WithLabelValues(g.name, action).Inc()
		if found.report != nil {
			found.report()
		}
		if action != actionRecorded {
			klog.InfoS("A guard acted", "guard", g.name, "action", action, "object", klog.KRef(req.Namespace, req.Name),
				"user", req.UserInfo.Username, "refusal", result.refusal, "warnings", result.warnings)
		}
		return result
	}
	return webhook[T]{name: strings.ToLower(g.name), path: g.path, kind: g.kind, failsOpen: true, decide: decide}
}

// respond applies the mode. The action is empty if there is nothing to count.
func (f *finding) respond(mode config.Mode) (r response, action string) {
	if f.unchecked != nil {
		return response{warnings: []string{"Spillway left this object unchecked: " + f.unchecked.Error()}}, actionUnchecked
	}
	r.warnings = f.warnings
	verb := "will"
	if mode == config.Enforce {
		r.refusal, r.patch = f.refusal, f.patch
	} else {
		verb = "would"
		if f.refusal != "" {
			r.warnings = append(r.warnings, "Spillway would refuse this: "+f.refusal)
		}
	}
	for _, c := range f.corrections {
		r.warnings = append(r.warnings, "Spillway "+verb+" "+c.deed+": "+c.because)
	}
	if mode != config.Enforce && len(f.patch) > 0 && len(r.warnings) == 0 {
		r.warnings = []string{"Spillway would record this object's state in its labels"}
	}

	switch {
	case r.refusal != "":
		return r, actionRefused
	case len(r.patch) > 0 && len(f.corrections) > 0:
		return r, actionCorrected
	case len(r.warnings) > 0:
		return r, actionWarned
	case len(r.patch) > 0:
		return r, actionRecorded
	}
	return r, ""
}
