package controller

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// markWrite says on a pod that it is leaving its node, or that it no longer is.
func (m *mover) markWrite(mark policy.Mark) moveWrite {
	send := func(ctx context.Context) error {
		patch, err := workload.LeavingPatch(mark.UID, mark.Leaving)
		if err == nil {
			err = m.patch(ctx, mark.Key, types.MergePatchType, patch)
		}
		switch {
		case err == nil && mark.Fails:
			m.tellWorkload(mark.Workload, events.ReplacementFailed,
				"The pod "+mark.Key.Name+" cannot be replaced before it leaves its node: "+mark.Leaving.Failed)
		case err != nil && !apierrors.IsNotFound(err):
			m.State.NoteUnmarkable(mark.Key)
			klog.InfoS("Cannot note whether a pod is leaving its node", "pod", mark.Key, "cause", cause(err))
		}
		return err
	}
	// A plan that did not see a failure would try again at once. Any other mark is paced.
	shows := func() bool {
		latest := m.State.Pod(mark.Key)
		return !mark.Fails || latest == nil || latest.Leaving == nil || latest.Leaving.RetryAt.Equal(mark.Leaving.RetryAt)
	}
	return moveWrite{write: newWrite(mark.Key.Namespace, send), shows: shows}
}

func (m *mover) tellWorkload(w workload.Workload, event events.Kind, message string) {
	if terms, known := m.State.Room.Terms.Get(w); known {
		event.Record(m.Events, terms.Reference(), message)
	}
}
