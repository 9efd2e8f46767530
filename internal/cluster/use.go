package cluster

import (
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/policy"
)

// Use is a policy.Use behind a lock of its own, so that admission never waits for the rest of the Tracker.
type Use struct {
	mu  sync.RWMutex
	use policy.Use
}

// Of implements policy.UseReader.
func (u *Use) Of(scope policy.Scope, name v1.ResourceName, except types.UID) policy.Used {
	u.mu.RLock()
	defer u.mu.RUnlock()
	return u.use.Of(scope, name, except)
}

// Copy implements policy.UseReader.
func (u *Use) Copy() *policy.Use {
	u.mu.RLock()
	defer u.mu.RUnlock()
	return u.use.Copy()
}

// Share returns what a pod counts against caps, if it counts.
func (u *Use) Share(uid types.UID) (policy.Share, bool) {
	u.mu.RLock()
	defer u.mu.RUnlock()
	return u.use.Share(uid)
}

func (u *Use) update(uid types.UID, share policy.Share, counts bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if counts {
		u.use.Set(uid, share)
	} else {
		u.use.Delete(uid)
	}
}
