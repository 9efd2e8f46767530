package admission

import (
	"context"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/guards"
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
		mode: func(g *config.Guards) config.Mode { return g.ClusterRoles },
		inspect: func(_ context.Context, req *request[rbacv1.ClusterRole]) guards.Finding {
			return guards.ClusterRole(req.Object, req.stored(), req.Options.FieldManager)
		},
	}.webhook(s))
	route(s, guard[corev1.Secret]{
		name: "secrets", path: "/mutate/secrets", kind: "Secret",
		mode: func(g *config.Guards) config.Mode { return g.Secrets },
		inspect: func(_ context.Context, req *request[corev1.Secret]) guards.Finding {
			return guards.Secret(req.Object, req.stored())
		},
	}.webhook(s))
}

// ownerTimeout leaves time to answer before the API server gives up on the webhook.
const ownerTimeout = 2 * time.Second

func (s *server) inspectReplicaSet(ctx context.Context, req *request[appsv1.ReplicaSet]) guards.Finding {
	ref := guards.DeploymentToCheck(req.Object, req.stored())
	if ref == nil {
		return guards.Finding{}
	}
	// Read live: a cache would lag behind every rollout.
	req.releaseObjects()
	reading, cancel := context.WithTimeout(ctx, ownerTimeout)
	defer cancel()
	owner, err := s.Client.AppsV1().Deployments(req.Namespace).Get(reading, ref.Name, metav1.GetOptions{})
	decoded := req.decodeAgain(ctx)
	switch {
	case !decoded, apierrors.IsNotFound(err), err == nil && owner.UID != ref.UID:
		return guards.Finding{}
	case err != nil:
		return guards.Finding{Unchecked: fmt.Errorf("cannot read its Deployment: %w", err)}
	}
	found := guards.ReplicaSet(req.Object, req.stored(), owner, req.UserInfo.Username)
	if found.Event != "" && !req.DryRun {
		events.ReplicaSetTemplateDrift.Record(s.Events, owner, found.Event)
	}
	return found
}

// guard is a webhook that fails open. inspect knows nothing of modes: it says
// what enforcing would do.
type guard[T any] struct {
	// name is its key in the settings.
	name, path, kind string
	mode             func(*config.Guards) config.Mode
	inspect          func(context.Context, *request[T]) guards.Finding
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
		mode := g.mode(&s.State.Settings().Guards)
		if mode == config.Disabled || req.SubResource != "" {
			return response{}
		}
		found := g.inspect(ctx, req)
		result, action := respond(&found, mode)
		if action == "" || req.DryRun {
			return result
		}
		s.Metrics.GuardActions.WithLabelValues(g.name, action).Inc()
		if action != actionRecorded {
			klog.InfoS("A guard acted", "guard", g.name, "action", action, "object", klog.KRef(req.Namespace, req.Name),
				"user", req.UserInfo.Username, "refusal", result.refusal, "warnings", result.warnings)
		}
		return result
	}
	return webhook[T]{name: strings.ToLower(g.name), path: g.path, kind: g.kind, failsOpen: true, decide: decide}
}

// respond applies the mode. The action is empty if there is nothing to count.
func respond(f *guards.Finding, mode config.Mode) (r response, action string) {
	if f.Unchecked != nil {
		return unchecked(f.Unchecked), actionUnchecked
	}
	r.warnings = f.Warnings
	verb := "will"
	if mode == config.Enforce {
		r.refusal, r.patch = f.Refusal, f.Patch
	} else {
		verb = "would"
		if f.Refusal != "" {
			r.warnings = append(r.warnings, "Spillway would refuse this: "+f.Refusal)
		}
	}
	for _, c := range f.Corrections {
		r.warnings = append(r.warnings, "Spillway "+verb+" "+c.Change+": "+c.Because)
	}
	if mode != config.Enforce && len(f.Patch) > 0 && len(r.warnings) == 0 {
		r.warnings = []string{"Spillway would record this object's state in its labels"}
	}

	switch {
	case r.refusal != "":
		return r, actionRefused
	case len(r.patch) > 0 && len(f.Corrections) > 0:
		return r, actionCorrected
	case len(r.warnings) > 0:
		return r, actionWarned
	case len(r.patch) > 0:
		return r, actionRecorded
	}
	return r, ""
}
