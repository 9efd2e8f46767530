package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/policy"
)

// A pod that spills at admission does not exist yet. Until it does, a place stands for it under the caps.

const (
	// PlaceLife is when a pod is clearly not coming: the API server gives up on a creation after 34 s.
	PlaceLife = 35 * time.Second
	// warnPlaceLife is short, because warn mode cannot tell a second review of one pod from a new pod.
	warnPlaceLife = 10 * time.Second
)

// placeKey has the token that the pod carries. Warn mode cannot mark a pod, so there it has the start of its name, and
// the place goes to the first such pod that finds no node.
type placeKey struct{ namespace, token, namePrefix string }

func warnKey(pod *v1.Pod) placeKey {
	return placeKey{namespace: pod.Namespace, namePrefix: cmp.Or(pod.GenerateName, pod.Name)}
}

type place struct {
	// uid is what it counts under.
	uid      types.UID
	deadline time.Time
}

// PlaceUID is what the place with a token counts under, in place of its pod's UID.
func PlaceUID(namespace, token string) types.UID { return types.UID(namespace + "/" + token) }

// Grant calls decide, which checks caps and then counts a pod against them, while no other such call runs.
func (t *Tracker) Grant(decide func()) {
	t.granting.Lock()
	defer t.granting.Unlock()
	decide()
}

// HoldPlace counts a spilled pod that is being admitted, until a pod with the token appears. It replaces an earlier
// place with that token. In warn mode the token is empty.
func (t *Tracker) HoldPlace(spilled *policy.Pod, token string) {
	share, counts := t.shareOf(spilled)
	if !counts {
		return
	}
	u, namespace := &t.Use, spilled.Key.Namespace
	u.mu.Lock()
	defer u.mu.Unlock()
	key, held := placeKey{namespace: namespace, token: token}, place{PlaceUID(namespace, token), t.Now().Add(PlaceLife)}
	if token == "" {
		u.serial++
		key, held = warnKey(spilled.Object), place{types.UID("warn:" + strconv.Itoa(u.serial)), t.Now().Add(warnPlaceLife)}
		share.WouldSpill = true
	} else {
		u.takePlace(key)
	}
	u.places[key] = append(u.places[key], held)
	u.set(held.uid, share)
}

// takePlace ends the oldest place with a key, and returns what it counted for.
func (u *Use) takePlace(key placeKey) (share policy.Share, ok bool) {
	places := u.places[key]
	if len(places) == 0 {
		return share, false
	}
	if u.places[key] = places[1:]; len(places) == 1 {
		delete(u.places, key)
	}
	share, ok = u.use.Share(places[0].uid)
	u.delete(places[0].uid)
	return share, ok
}

// ExpirePlaces ends the places of pods that had not come by their deadline. Every pod that was created before seenUntil
// must have been fed.
func (t *Tracker) ExpirePlaces(seenUntil time.Time) {
	u := &t.Use
	u.mu.Lock()
	defer u.mu.Unlock()
	for key := range u.places {
		for len(u.places[key]) > 0 && !seenUntil.Before(u.places[key][0].deadline) {
			u.takePlace(key)
		}
	}
}

func (u *Use) endWarnMode() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for uid := range u.wouldSpill {
		u.delete(uid)
	}
}

// Unconfirmed reports whether a pod may yet spill by what this process has done: by a review that it has answered, or
// by a patch that it has sent.
func (t *Tracker) Unconfirmed() bool {
	t.granting.Lock()
	defer t.granting.Unlock()
	t.Use.mu.RLock()
	keys := slices.Collect(maps.Keys(t.Use.places))
	t.Use.mu.RUnlock()
	return slices.ContainsFunc(keys, func(k placeKey) bool { return k.token != "" }) ||
		slices.ContainsFunc(t.Pods(), func(p *Pod) bool { return p.assumed != nil })
}
