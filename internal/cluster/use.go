package cluster

import (
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// Use is a policy.Use behind a lock of its own, so that admission never waits for the rest of the Tracker.
type Use struct {
	mu  sync.RWMutex
	use policy.Use
	log *changeLog
	// places are those in use that belong to no pod yet, the oldest first. serial numbers those of warn mode.
	places map[placeKey][]place
	serial int
	// wouldSpill holds the pods whose share warn mode only reports.
	wouldSpill sets.Set[types.UID]
}

// Of implements policy.UseReader.
func (u *Use) Of(scope policy.Scope, name v1.ResourceName, except types.UID) policy.Used {
	u.mu.RLock()
	defer u.mu.RUnlock()
	return u.use.Of(scope, name, except)
}

// Share returns what a pod counts against caps, if it counts.
func (u *Use) Share(uid types.UID) (policy.Share, bool) {
	u.mu.RLock()
	defer u.mu.RUnlock()
	return u.use.Share(uid)
}

// update counts a pod's latest version, in place of what was held for it.
func (u *Use) update(p *Pod, share policy.Share, counts bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if p.Object != nil {
		u.takePlace(placeKey{namespace: p.Key.Namespace, token: p.Object.Annotations[names.Claim]})
	}
	switch {
	case counts:
		u.set(p.UID, share)
	case p.Node != "":
		u.delete(p.UID)
	case u.wouldSpill.Has(p.UID):
	default:
		u.delete(p.UID)
		if capacity.Unschedulable(p.Object) != nil {
			if held, ok := u.takePlace(warnKey(p.Object)); ok {
				u.set(p.UID, held)
			}
		}
	}
}

func (u *Use) forget(uid types.UID) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.delete(uid)
}

func (u *Use) set(uid types.UID, share policy.Share) {
	u.delete(uid)
	u.use.Set(uid, share)
	if share.WouldSpill {
		u.wouldSpill.Insert(uid)
	}
}

func (u *Use) delete(uid types.UID) {
	if share, ok := u.use.Share(uid); ok {
		u.log.freed(share.Workload.Namespace)
	}
	u.use.Delete(uid)
	u.wouldSpill.Delete(uid)
}
