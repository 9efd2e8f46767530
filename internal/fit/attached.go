package fit

import (
	"hash/maphash"
	"maps"
	"slices"
)

// This file keeps count of the disks on each node. Only the node that a change bears on is counted again.

// attached is a node's disks, counting bound pods alone.
type attached struct {
	// csi is nil if the node has no CSINode. free is what is left of each of its limits, and may be negative.
	csi   *csiNode
	free  map[string]int
	disks map[disk]diskUse
	// dependsOn is sorted, and has the hash of each object that was looked for, and of each disk.
	dependsOn []uint64
}

type diskUse struct {
	pods int64
	// attached is set if the disk has a VolumeAttachment there.
	attached bool
}

// attachIndex finds nodes by their disks.
type attachIndex struct {
	// dependents has the nodes that depend on a key, by its hash. A collision costs only a needless look.
	dependents map[uint64][]*Host
	// drivers is by the names in csiNode.installed. One lives while a node has it.
	drivers map[string]*driverNodes
}

type driverNodes struct {
	installed bitset
	size      int
	// short[n] holds the nodes that have room for no more than n disks.
	short [4]bitset
}

func (k storageKey) hash() uint64 { return maphash.Comparable(seeds[0], k) }

func (d *driverNodes) widen(words int) {
	d.installed = widen(d.installed, words)
	for n := range d.short {
		d.short[n] = widen(d.short[n], words)
	}
}

// installed returns the nodes that have a driver, or have migrated a plugin. It returns nil if there are none.
func (x *Index) installed(name string) bitset {
	if d := x.attach.drivers[name]; d != nil {
		return d.installed
	}
	return nil
}

// countDisks brings a host's count up to date.
func (x *Index) countDisks(h *Host) {
	if h.slot != absent {
		x.setAttached(h, x.storage.attachedTo(h))
	}
}

func (s *storage) attachedTo(h *Host) attached {
	a := attached{csi: find[*csiNode](s, CSINodes, "", h.name)}
	if n := len(h.used.volumes) + len(s.attachments[h.name]); n > 0 {
		a.disks, a.dependsOn = make(map[disk]diskUse, len(h.used.volumes)), make([]uint64, 0, 3*n)
	}
	dependOn := func(key storageKey) { a.dependsOn = append(a.dependsOn, key.hash()) }
	for ref, pods := range h.used.volumes {
		if ref.isClaim() {
			dependOn(storageKey{PersistentVolumeClaims, ref.scope, ref.name})
		}
		r := s.resolve(ref)
		if r.claim != nil && r.claim.volume != "" {
			dependOn(storageKey{kind: PersistentVolumes, name: r.claim.volume})
		}
		if r.claim != nil && r.volume == nil {
			dependOn(storageKey{kind: StorageClasses, name: r.claim.class})
		}
		if r.disk != (disk{}) {
			a.disks[r.disk] = diskUse{pods: a.disks[r.disk].pods + pods}
		}
	}
	for each := range s.attachments[h.name] {
		dependOn(storageKey{kind: PersistentVolumes, name: each.volume})
		if v := s.volume(each.volume); v != nil && v.disk != (disk{}) && v.inTree == "" {
			d := disk{each.driver, v.disk.handle}
			a.disks[d] = diskUse{pods: a.disks[d].pods, attached: true}
		}
	}

	if a.csi != nil {
		a.free = maps.Clone(a.csi.limits)
	}
	for d := range a.disks {
		dependOn(d.key())
		if _, limited := a.free[d.driver]; limited {
			a.free[d.driver]--
		}
	}
	slices.Sort(a.dependsOn)
	a.dependsOn = slices.Clone(slices.Compact(a.dependsOn))
	return a
}

// setAttached takes the zero value for a node that is about to go.
func (x *Index) setAttached(h *Host, next attached) {
	last, all := h.attached, &x.attach
	h.attached = next
	for _, key := range last.dependsOn {
		if _, still := slices.BinarySearch(next.dependsOn, key); !still {
			all.dependents[key] = without(all.dependents[key], h)
			if len(all.dependents[key]) == 0 {
				delete(all.dependents, key)
			}
		}
	}
	for _, key := range next.dependsOn {
		if _, already := slices.BinarySearch(last.dependsOn, key); !already {
			all.dependents[key] = append(all.dependents[key], h)
		}
	}

	if last.csi != next.csi {
		x.install(h, last.csi, removing)
		x.install(h, next.csi, adding)
	}
	for driver, free := range next.free {
		for n, short := range all.drivers[driver].short {
			short.put(h.slot, free <= n)
		}
	}
}

func (x *Index) install(h *Host, csi *csiNode, sign int64) {
	if csi == nil {
		return
	}
	for _, name := range csi.installed {
		d := x.attach.drivers[name]
		if d == nil {
			d = &driverNodes{}
			d.widen(x.words)
			x.attach.drivers[name] = d
		}
		d.installed.put(h.slot, sign == adding)
		for _, short := range d.short {
			short.put(h.slot, false)
		}
		d.size += int(sign)
		if d.size == 0 {
			delete(x.attach.drivers, name)
		}
	}
}
