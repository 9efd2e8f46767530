package sim

import (
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/spillway-k8s/spillway/internal/testing/sim/apiserver"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// collectorDelay lets an owner's controller hear of its end first, as it nearly always does.
const collectorDelay = 50 * time.Millisecond

// collector plays the garbage collector, whose own code needs discovery. It knows deletion in the background, and
// orphaning.
type collector struct {
	cluster *Cluster
	api     client.Client
	// dependents are the objects that have an owner, and gone the UIDs of all that were removed. Only see uses them.
	dependents map[types.UID]history.Object
	gone       sets.Set[types.UID]
}

func (c *Cluster) startCollector() {
	gc := &collector{c, c.objectClient(history.GarbageCollector), map[types.UID]history.Object{}, sets.New[types.UID]()}
	c.Follow(gc.see)
}

func (gc *collector) see(change *history.Change) {
	object := change.Object()
	uid := object.GetUID()
	delete(gc.dependents, uid)
	switch {
	case change.New == nil:
		gc.gone.Insert(uid)
		for _, dependent := range gc.ownedBy(uid) {
			gc.collect(dependent)
		}
		return
	case isOrphaning(change.New) && !isOrphaning(change.Old):
		dependents := gc.ownedBy(uid)
		gc.cluster.running.Go(func() { gc.orphan(object, dependents) })
	}
	if len(object.GetOwnerReferences()) > 0 {
		gc.dependents[uid] = object
		gc.collect(object)
	}
}

func isOrphaning(o history.Object) bool {
	return o != nil && o.GetDeletionTimestamp() != nil &&
		slices.Contains(o.GetFinalizers(), metav1.FinalizerOrphanDependents)
}

func (gc *collector) ownedBy(owner types.UID) (owned []history.Object) {
	for _, dependent := range gc.dependents {
		if slices.ContainsFunc(dependent.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == owner }) {
			owned = append(owned, dependent)
		}
	}
	return owned
}

// collect deletes an object whose owners have all gone. If it has changed meanwhile, that change comes here too.
func (gc *collector) collect(o history.Object) {
	exists := func(owner metav1.OwnerReference) bool { return !gc.gone.Has(owner.UID) }
	if o.GetDeletionTimestamp() != nil || slices.ContainsFunc(o.GetOwnerReferences(), exists) {
		return
	}
	gc.cluster.running.Go(func() {
		time.Sleep(collectorDelay)
		unchanged := client.Preconditions{UID: new(o.GetUID()), ResourceVersion: new(o.GetResourceVersion())}
		background := client.PropagationPolicy(metav1.DeletePropagationBackground)
		err := gc.api.Delete(gc.cluster.life, o.DeepCopyObject().(client.Object), unchanged, background)
		if !apierrors.IsConflict(err) {
			gc.cluster.must(client.IgnoreNotFound(err))
		}
	})
}

func (gc *collector) orphan(owner history.Object, dependents []history.Object) {
	for _, dependent := range dependents {
		gc.update(dependent, func(o client.Object) {
			isOwner := func(r metav1.OwnerReference) bool { return r.UID == owner.GetUID() }
			o.SetOwnerReferences(slices.DeleteFunc(o.GetOwnerReferences(), isOwner))
		})
	}
	gc.update(owner, func(o client.Object) { controllerutil.RemoveFinalizer(o, metav1.FinalizerOrphanDependents) })
}

// update tries until the object is changed or gone.
func (gc *collector) update(o history.Object, change func(client.Object)) {
	ctx := gc.cluster.life
	for pause := time.Duration(0); apiserver.Sleep(ctx, pause) == nil; pause = 2*pause + 5*time.Millisecond {
		latest := o.DeepCopyObject().(client.Object)
		err := gc.api.Get(ctx, client.ObjectKeyFromObject(o), latest)
		if err == nil {
			change(latest)
			err = gc.api.Update(ctx, latest)
		}
		if client.IgnoreNotFound(err) == nil {
			return
		}
	}
}
