package controller

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// deadlines holds at most one time for each pod, rounded up to a tick. Its zero value is empty.
type deadlines struct {
	tickOf map[types.NamespacedName]int64
	byTick map[int64]sets.Set[types.NamespacedName]
}

func (d *deadlines) set(key types.NamespacedName, at time.Time) {
	if d.tickOf == nil {
		d.tickOf, d.byTick = map[types.NamespacedName]int64{}, map[int64]sets.Set[types.NamespacedName]{}
	}
	d.clear(key)
	n := (at.UnixNano() + int64(tick) - 1) / int64(tick)
	if d.byTick[n] == nil {
		d.byTick[n] = sets.New[types.NamespacedName]()
	}
	d.tickOf[key] = n
	d.byTick[n].Insert(key)
}

func (d *deadlines) clear(key types.NamespacedName) {
	if n, ok := d.tickOf[key]; ok {
		if delete(d.tickOf, key); len(d.byTick[n].Delete(key)) == 0 {
			delete(d.byTick, n)
		}
	}
}

// passed removes the deadlines that have passed, and returns their pods.
func (d *deadlines) passed(now time.Time) (keys []types.NamespacedName) {
	for n, due := range d.byTick {
		if n <= now.UnixNano()/int64(tick) {
			for key := range due {
				keys = append(keys, key)
				d.clear(key)
			}
		}
	}
	return keys
}
