package fit

import (
	"fmt"
	"slices"
)

// This file mirrors the scheduler's NodeVolumeLimits and VolumeRestrictions filters:
//
//   - A node has no more of a driver's disks than its CSINode allows. A disk counts once, however many pods use it.
//   - A driver may keep its pods off the nodes that lack it.
//   - One pod at a time uses a ReadWriteOncePod claim.
//   - Pods on one node share a disk in their specs only to read it.

// volumeLimit is a constraint that other pods' volumes bear on.
type volumeLimit interface {
	// ruledOut returns nodes that do not pass unless a pod leaves them, or nil.
	ruledOut() bitset
	passes(h *Host, c changes) bool
	// block describes it by a node that does not pass.
	block(h *Host) Block
}

// brokenLimit returns the first that a node does not pass, or nil.
func (q *query) brokenLimit(h *Host) volumeLimit {
	for _, limit := range q.limits {
		if !limit.passes(h, q.changes(h)) {
			return limit
		}
	}
	return nil
}

// withinLimits narrows some nodes by what the limits rule out at once.
func (x *Index) withinLimits(q *query, nodes bitset) bitset {
	if len(q.limits) == 0 {
		return nodes
	}
	nodes = x.scratch.limited.from(nodes)
	for _, limit := range q.limits {
		nodes.andNot(limit.ruledOut())
	}
	return nodes
}

// explainLimits takes the nodes that a limit rules out from those with room. It leaves those that a volume cannot reach
// to the rules.
func (x *Index) explainLimits(q *query, roomy bitset, e *Explanation) {
	staying := *q
	staying.displacing = false
	for _, limit := range q.limits {
		failing, unsure := x.scratch.limited.from(roomy), x.scratch.term.from(roomy)
		failing.and(q.reachable)
		unsure.and(q.reachable)
		unsure.andNot(limit.ruledOut())
		if q.displacing {
			for w := range unsure {
				unsure[w] |= failing[w] & q.tier.placeholders[w]
			}
		}
		for slot := range unsure.all() {
			h := x.slots[slot]
			passes := limit.passes(h, q.changes(h)) || q.freed(h) != nil && staying.fitsHost(h)
			failing.put(slot, !passes)
		}
		if first := failing.first(); first != absent {
			b := limit.block(x.slots[first])
			b.Nodes = failing.count()
			e.Blocked = append(e.Blocked, b)
			roomy.andNot(failing)
		}
	}
}

// wantedDisk is one of the pod's. A future one is shared with no other pod.
type wantedDisk struct {
	disk
	inTree, future bool
}

// attachLimit is one driver's.
type attachLimit struct {
	storage *storage
	driver  string
	// disks are the pod's, each once. future counts those that are not among them.
	disks  []disk
	future int
	full   bitset
}

func (x *Index) addAttachLimits(q *query, wanted []wantedDisk) {
	if len(wanted) > 0 && !x.storage.listed.Has(CSINodes) {
		q.unmodelled = "attach limits"
		return
	}
	var limits []*attachLimit
	for _, w := range wanted {
		x.addDriver(q, w)
		i := slices.IndexFunc(limits, func(l *attachLimit) bool { return l.driver == w.driver })
		if i < 0 {
			i, limits = len(limits), append(limits, &attachLimit{storage: &x.storage, driver: w.driver})
		}
		if l := limits[i]; w.future {
			l.future++
		} else if !slices.Contains(l.disks, w.disk) {
			l.disks = append(l.disks, w.disk)
		}
	}
	for _, l := range limits {
		nodes := x.attach.drivers[l.driver]
		if nodes == nil {
			continue
		}
		l.full = slices.Clone(nodes.short[min(len(l.disks)+l.future, len(nodes.short))-1])
		for _, d := range l.disks {
			for _, h := range x.attach.dependents[d.key().hash()] {
				l.full.put(h.slot, false)
			}
		}
		q.limits = append(q.limits, l)
	}
}

func (x *Index) schedulerNeedsDriver(name string) bool {
	d := x.storage.driver(name)
	return d != nil && d.required
}

// addDriver keeps the pod to the nodes that have a disk's driver, if that asks the scheduler to. So it does for a pod
// that is sent to pools, which would never start on another node.
func (x *Index) addDriver(q *query, w wantedDisk) {
	sent := q.inPools != nil && !w.inTree && x.installed(w.driver).first() != absent
	if !sent && !x.schedulerNeedsDriver(w.driver) {
		return
	}
	nodes := make(bitset, x.words)
	if w.inTree { // the scheduler translates nothing for a node with no CSINode
		copy(nodes, x.present)
		nodes.andNot(x.installed(anyDriver))
	}
	if installed := x.installed(w.driver); installed != nil {
		nodes.or(installed)
	}
	q.rules = append(q.rules, rule{kind: volumeDriver, name: w.driver, nodes: nodes})
}

func (l *attachLimit) ruledOut() bitset { return l.full }

func (l *attachLimit) passes(h *Host, c changes) bool {
	free, limited := h.attached.free[l.driver]
	if !limited {
		return true
	}
	// users has how many more pods use a disk than the node's count knows.
	users := map[disk]int64{}
	for _, change := range c {
		if change.Tally == nil {
			continue
		}
		for ref, pods := range change.volumes {
			switch d := l.storage.resolve(ref).disk; {
			case d.driver != l.driver:
			case ref.isFuture():
				free -= int(change.sign * pods)
			default:
				users[d] += change.sign * pods
			}
		}
	}
	for d, more := range users {
		switch was := h.attached.disks[d]; {
		case was.attached:
		case was.pods == 0 && more > 0:
			free--
		case was.pods > 0 && was.pods+more <= 0:
			free++
		}
	}
	// As in the scheduler, a disk that is attached and has no pod is counted again.
	added := l.future
	for _, d := range l.disks {
		if h.attached.disks[d].pods+users[d] <= 0 {
			added++
		}
	}
	return added == 0 || added <= free
}

func (l *attachLimit) block(h *Host) Block {
	limit := h.attached.csi.limits[l.driver]
	figures := fmt.Sprintf("%s has %d of %d volumes", h.name, limit-h.attached.free[l.driver], limit)
	return Block{Constraint: "the attach limit of " + l.driver, Figures: figures}
}

// exclusiveClaim is a ReadWriteOncePod claim that pods use.
type exclusiveClaim struct {
	volumeRef
	users    int64
	anywhere bitset
}

func (c *exclusiveClaim) ruledOut() bitset { return c.anywhere }

func (c *exclusiveClaim) passes(_ *Host, all changes) bool {
	return c.users <= all.evicted().uses(c.volumeRef)
}

func (c *exclusiveClaim) block(*Host) Block {
	return Block{Constraint: c.describe(), Figures: "it is ReadWriteOncePod, and another pod uses it"}
}

// diskConflict is a disk in the pod's spec.
type diskConflict struct{ volumeRef }

func (diskConflict) ruledOut() bitset { return nil }

func (d diskConflict) passes(h *Host, c changes) bool {
	users := func(kind refKind) int64 {
		ref := volumeRef{kind, d.scope, d.name}
		return c.sum(h, func(t *Tally) int64 { return t.uses(ref) })
	}
	return users(writtenDisk) <= 0 && (d.kind == readDisk || users(readDisk) <= 0)
}

func (d diskConflict) block(*Host) Block {
	return Block{Constraint: "another pod's use of its " + d.scope + " disk"}
}

func (x *Index) addConflicts(q *query, ref volumeRef, c *claim) {
	if ref.kind == writtenDisk || ref.kind == readDisk {
		q.limits = append(q.limits, diskConflict{ref})
	}
	if ref.kind != namedClaim || !c.exclusive {
		return
	}
	var users int64
	for _, h := range x.attach.dependents[c.hash()] {
		for _, b := range h.pods {
			if slices.Contains(b.use.volumes, ref) && (q.plan == nil || !q.plan.gone.Has(b)) {
				users++
			}
		}
	}
	if users > 0 {
		q.limits = append(q.limits, &exclusiveClaim{ref, users, x.present})
	}
}
