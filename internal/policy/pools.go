package policy

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/room"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// A new pod gets access to the pools up to the first with room: the tolerations of those, and a node affinity that
// rules out the rest. A preference would not do, since the scheduler weighs it against others, and scores a sample.

// poolOrder is how one pod tries the pools. It is zero for a pod that Spillway does not send to any.
type poolOrder struct {
	fit.Order
	// tolerated are the pools whose tolerations it may be given.
	tolerated fit.Pools
	// stable is set if it tries the pools that are not interruptible first.
	stable bool
	// keepsSpreads is set if its spreads can be made to mean the same beside more affinity.
	keepsSpreads bool
	// note reports a bad annotation that was passed over.
	note string
}

func (o *poolOrder) exists() bool { return o.First != 0 }

// usablePools returns those that a pod's owner leaves to choose from, or none if the owner has made the choice.
func usablePools(pod *v1.Pod, pools tier.Pools) fit.Pools {
	if !pools.Listed() || workload.GroupMark(pod) != "" {
		return 0
	}
	own := v1.Pod{Spec: v1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Affinity: tier.Without(names.AddedForPools, pod)}}
	if pools.PreferredBy(&own) {
		return 0
	}
	return pools.SelectedBy(&own)
}

// whitelisted returns those of some pools whose tolerations a namespace allows.
func whitelisted(namespace *v1.Namespace, pools tier.Pools, among fit.Pools) fit.Pools {
	return among & pools.Where(func(p *tier.Pool) bool {
		return namespace == nil || !checkWhitelist(namespace, pools.Tolerations(fit.OnePool(p.Rank))).Blocks()
	})
}

// poolOrderOf takes a pod that may spill.
func poolOrderOf(p *Pod, f *Facts) (o poolOrder) {
	pools := f.Fleet.Pools
	usable := usablePools(p.Object, pools)
	if usable == 0 {
		return o
	}
	o.First, o.tolerated = usable, whitelisted(f.Namespace, pools, usable)
	o.keepsSpreads = f.Room.Fit.SpreadsIgnoreSelection(p.Request)
	stable := usable & pools.Stable()
	if stable == 0 || stable == usable {
		return o
	}

	others := f.Room.Replicas(p.Room, pools.Stable(), f.Now)
	if pools.AskedForBy(p.Object)&^stable == 0 && !mayBeInterrupted(p, f, others) {
		o.stable, o.tolerated = true, o.tolerated&stable
	} else if !workload.NotReplaced(p.Object).Blocks() {
		terms, _ := f.Terms.Get(p.Workload)
		var floor int
		floor, o.note = floorOf(p.Object, f.Namespace, f.Burst, max(int(terms.Wanted), others.All+1))
		o.stable = others.Stable < floor
	}
	if o.stable {
		o.First, o.Then = stable, usable&^stable
	}
	return o
}

// mayBeInterrupted reports whether nothing is lost for good if a pod goes with its node.
func mayBeInterrupted(p *Pod, f *Facts, others room.Replicas) bool {
	if workload.NotToBeDisrupted(p.Object, f.Now).Blocks() {
		return false
	}
	job, isJobs := workload.JobOf(p.Object)
	if !isJobs {
		return !workload.NotReplaced(p.Object).Blocks()
	}
	terms, known := f.Terms.Get(job)
	return known && terms.Retries.SurvivesLosing(p.Object, others.All-others.Stable)
}

// SchedulersOrder returns how the plugin tries the pools for a pod.
func SchedulersOrder(p *Pod, f *Facts) fit.Order {
	usable := usablePools(p.Object, f.Fleet.Pools)
	stable := usable & f.Fleet.Pools.Stable()
	// Admission has sent no pod that was gated, or that came while no replica answered.
	unsent := p.Object.Annotations[names.Pool] == "" && f.Fleet.Pools.AskedForBy(p.Object)&^stable == 0
	missed := cmp.Or(workload.NotReplaced(p.Object), workload.NotToBeDisrupted(p.Object, f.Now)).Blocks()
	switch {
	case !f.Fleet.Pools.Ordered() || !f.enforcing() || f.ineligible(p).Blocks():
		return fit.Order{}
	case stable != 0 && (p.sentToStable() || unsent && missed):
		return fit.Order{First: stable, Then: usable &^ stable}
	}
	return fit.Order{First: usable}
}

// open returns a pod with the tolerations of those of some pools that it may be given.
func (o *poolOrder) open(p *Pod, pools tier.Pools, among fit.Pools) *Pod {
	return withPoolTolerations(p, pools.Tolerations(among&o.tolerated))
}

// withPoolTolerations returns a pod that has them, and says which are not its own. It is p itself if that lacks none.
func withPoolTolerations(p *Pod, tolerations []v1.Toleration) *Pod {
	lacking := appendLacking(nil, p.Object, tolerations)
	if len(lacking) == 0 {
		return p
	}
	keys := strings.Fields(p.Object.Annotations[names.AddedTolerations])
	for _, t := range lacking {
		keys = append(keys, t.Key)
	}
	pod := withAnnotation(p.Object, names.AddedTolerations, strings.Join(keys, " "))
	pod.Spec.Tolerations = slices.Concat(pod.Spec.Tolerations, lacking)
	return NewPod(pod)
}

// toPool decides on a new pod that some pool has room for.
func toPool(p *Pod, f *Facts, o *poolOrder, answer *room.Answer, a Attempt) (d Placement, steered *Pod) {
	pools := f.Fleet.Pools
	rank, _ := f.Room.First.PoolOf(answer.Offer.Node)
	rank = min(rank, len(pools.List)-1) // the settings may just have changed
	earlier := o.Before(rank)
	d.Verdict, d.Pool = answer.Verdict, pools.List[rank]
	d.Why, _ = staysInFirstTier(p, f, answer, a)

	replaces := answer.Replaces || answer.Replaced
	if earlier != 0 && !replaces && !a.NoRoomComes && !f.Misses.recent(p.Workload, f.Now) && staysPending(p, f, a) {
		waiting := o.open(p, pools, earlier)
		coming := f.Room.RoomInRollout(waiting.Room, earlier, !o.stable, answer.Ahead, f.Now)
		if !coming.IsZero() && mayBeKeptTo(earlier, waiting, f, o, false) {
			answer.Offer, d.Pool = coming, nil
			d.Why = blocker.AwaitsOwnRoom.Of(p.Workload.String(), time.Duration(f.Burst.WaitForRoom).String())
			return d, marked(keptTo(earlier, waiting, pools), nil, o.stable)
		}
	}

	access, stable := earlier|fit.OnePool(rank), o.stable && !d.Pool.Interruptible
	p = o.open(p, pools, access)
	later := o.Pools() &^ access
	// An autoscaler must not take a stable pod to an interruptible node, so that one is steered whatever room there is.
	hasChoice := later != 0 && (stable || mayLandIn(later, p, f))
	switch {
	case !hasChoice, usesPlugin(p, f) && !stable && !replaces:
	case mayBeKeptTo(access, p, f, o, replaces):
		p = keptTo(access, p, pools)
	default:
		p = p.withAffinity(tier.Preferring(p.Object, pools.Terms(access)))
	}
	return d, marked(p, d.Pool, stable)
}

// mayLandIn reports whether some pools have room for a pod, or shadows that it could displace.
func mayLandIn(pools fit.Pools, p *Pod, f *Facts) bool {
	return f.Room.First.Check(p.Request.In(pools)) != fit.NoFit ||
		f.Room.Choose(p.Room.InOrder(fit.Order{First: pools})) != ""
}

// withoutRoom returns a new pod that no pool has room for, and that does not spill. An autoscaler chooses its pool.
func withoutRoom(p *Pod, f *Facts, o *poolOrder, answer *room.Answer) *Pod {
	_, isJobs := workload.JobOf(p.Object)
	if answer.Offer.IsZero() && (o.stable || isJobs && o.exists()) {
		answer.Offer.Counted = true
	}
	if !o.stable {
		return p
	}
	return marked(p.withAffinity(tier.Preferring(p.Object, f.Fleet.Pools.Terms(o.First))), nil, true)
}

// marked returns a pod that says where it was sent. pool is nil if none has room yet.
func marked(p *Pod, pool *tier.Pool, stable bool) *Pod {
	marks := labels.Set{}
	if stable {
		marks[names.Stable] = "true"
	}
	if pool != nil {
		marks[names.Pool] = pool.Name
	}
	if pool != nil && takesDeletionCost(p.Object) {
		if cost := deletionCost(pool, stable); cost != "" {
			marks[v1.PodDeletionCost] = cost
		}
	}
	pod := *p.Object
	pod.Annotations = labels.Merge(pod.Annotations, marks)
	return NewPod(&pod)
}

// withoutPools takes back where a pod was sent, but for tolerations, which strand nothing. A pod has been sent if it is
// being reviewed again, or is being created from a copy of another.
func withoutPools(p *Pod) *Pod {
	_, sent := p.Object.Annotations[names.Pool]
	_, stable := p.Object.Annotations[names.Stable]
	if !sent && !stable && !tier.HasAdded(names.AddedForPools, p.Object) {
		return p
	}
	pod := *p.Object
	pod.Spec.Affinity, pod.Annotations = tier.Without(names.AddedForPools, &pod), maps.Clone(pod.Annotations)
	if changed := strings.Fields(pod.Annotations[names.ChangedSpreads]); len(changed) > 0 {
		setAffinityPolicy(&pod, changed, v1.NodeInclusionPolicyHonor)
	}
	delete(pod.Annotations, names.ChangedSpreads)
	delete(pod.Annotations, names.Pool)
	delete(pod.Annotations, names.Stable)
	if IsPoolsCost(pod.Annotations[v1.PodDeletionCost]) {
		delete(pod.Annotations, v1.PodDeletionCost)
	}
	return NewPod(&pod)
}

// openPools returns a pending pod with the tolerations of the pools up to the first with room, or of all if none has
// any. It returns the pod itself if it has them all.
func openPools(p *Pod, f *Facts) *Pod {
	o, pools := poolOrderOf(p, f), f.Fleet.Pools
	opened := o.open(p, pools, o.Pools())
	if opened == p {
		return p
	}
	rank, found := f.Room.First.PoolOf(f.Room.Choose(opened.Room.InOrder(o.Order)))
	if enough := o.open(p, pools, o.Before(rank)|fit.OnePool(rank)); found && enough != p {
		opened = enough
	}
	pod := withAnnotation(opened.Object, names.Opened, strconv.Itoa(timesOpened(p.Object)+1))
	if !o.stable { // from now on its Job counts it as at risk
		delete(pod.Annotations, names.Stable)
	}
	return NewPod(pod)
}

func timesOpened(pod *v1.Pod) int {
	times, _ := strconv.Atoi(pod.Annotations[names.Opened]) // it is missing if never
	return times
}
