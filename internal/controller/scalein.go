package controller

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// deletionCost is well below the default of zero.
const deletionCost = "-1000"

// marker makes pods on virtual nodes the first to go when their ReplicaSet shrinks. It waits for the binding,
// because a spilled pod may yet land on a real node. It also labels spilled pods that lack the label, as those of
// an earlier release do.
type marker struct {
	*Options
	// Back off after a success too, so that a controller that removes the annotation starts no write fight.
	pods notes[types.UID, backoff]
}

func newMarker(o *Options) *marker { return &marker{Options: o} }

func (m *marker) plan(pods []*cluster.Pod) []write {
	m.pods.startSweep()
	if m.State.Settings().Burst.Mode != config.Enforce {
		return nil
	}
	var writes []write
	fleet, now := m.State.Fleet(), m.State.Now()
	for _, p := range pods {
		if fleet.Node(p.Node) == nil || p.Terminating || p.Daemon {
			continue
		}
		retry := m.pods.of(p.UID)
		if p.HasDeletionCost && !lacksLabel(p) || retry.waiting(now) || len(writes) == writesPerSweep {
			continue
		}
		if namespace, _ := m.State.Namespaces.Get("", p.Key.Namespace); policy.OptedIn(namespace) {
			retry.extend(now, 2*time.Second, 10*time.Minute)
			writes = append(writes, func(ctx context.Context) { m.mark(ctx, p) })
		}
	}
	return writes
}

func lacksLabel(p *cluster.Pod) bool { return p.Target != "" && p.Object.Labels[names.Spilled] == "" }

func (m *marker) mark(ctx context.Context, p *cluster.Pod) {
	// The UID cannot change, so this fails on another pod of the same name.
	marks := metav1.ObjectMeta{UID: p.UID}
	if !p.HasDeletionCost {
		marks.Annotations = map[string]string{v1.PodDeletionCost: deletionCost}
	}
	if lacksLabel(p) {
		marks.Labels = map[string]string{names.Spilled: "true"}
	}
	if err := m.patchMetadata(ctx, p, marks); err != nil && !apierrors.IsNotFound(err) {
		klog.InfoS("Cannot mark a pod on a virtual node", "pod", p.Key, "cause", cause(err))
	}
}
