package fit

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
)

// StorageKind is a kind of object that pods' volumes depend on.
type StorageKind uint8

// The kinds.
const (
	PersistentVolumes StorageKind = iota
	PersistentVolumeClaims
	StorageClasses
	CSINodes
	CSIDrivers
	VolumeAttachments
	// disks are no objects, but a node's count can depend on one.
	disks
)

// Storage is what an Index keeps of one object of a StorageKind. It never changes.
type Storage interface{ key() storageKey }

type storageKey struct {
	kind            StorageKind
	namespace, name string
}

func (k storageKey) key() storageKey { return k }

// ReadStorage returns nil for an object of any other kind.
func ReadStorage(object runtime.Object) Storage {
	switch o := object.(type) {
	case *v1.PersistentVolume:
		return newVolume(o)
	case *v1.PersistentVolumeClaim:
		return newClaim(o)
	case *storagev1.StorageClass:
		return newStorageClass(o)
	case *storagev1.CSINode:
		return newCSINode(o)
	case *storagev1.CSIDriver:
		return newCSIDriver(o)
	case *storagev1.VolumeAttachment:
		return newAttachment(o)
	}
	return nil
}

// storage has the objects, and finds them by what they refer to.
type storage struct {
	objects map[storageKey]Storage
	// listed has the kinds of which every object is known.
	listed sets.Set[StorageKind]
	// offered counts the volumes by whom they are open to.
	offered map[offer]int
	// attachments is by node.
	attachments map[string]map[*attachment]bool
	defaults    sets.Set[*storageClass]
}

func newStorage() storage {
	return storage{
		objects: map[storageKey]Storage{}, listed: sets.New[StorageKind](), offered: map[offer]int{},
		attachments: map[string]map[*attachment]bool{}, defaults: sets.New[*storageClass](),
	}
}

// find returns nil for an object that is not known.
func find[T Storage](s *storage, kind StorageKind, namespace, name string) T {
	object, _ := s.objects[storageKey{kind, namespace, name}].(T)
	return object
}

func (s *storage) volume(name string) *volume { return find[*volume](s, PersistentVolumes, "", name) }

func (s *storage) claim(namespace, name string) *claim {
	return find[*claim](s, PersistentVolumeClaims, namespace, name)
}

func (s *storage) class(name string) *storageClass {
	return find[*storageClass](s, StorageClasses, "", name)
}

func (s *storage) driver(name string) *csiDriver { return find[*csiDriver](s, CSIDrivers, "", name) }

// defaultClass returns the class that the API server gives a claim that names none, or "".
func (s *storage) defaultClass() string {
	if len(s.defaults) == 0 {
		return ""
	}
	return slices.MinFunc(slices.Collect(maps.Keys(s.defaults)), func(a, b *storageClass) int {
		return cmp.Or(b.created.Compare(a.created), cmp.Compare(a.name, b.name))
	}).name
}

// DefaultStorageClass returns the class that the API server gives a claim that names none, or "".
func (x *Index) DefaultStorageClass() string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.storage.defaultClass()
}

func (s *storage) add(object Storage) {
	s.objects[object.key()] = object
	switch o := object.(type) {
	case *volume:
		s.offered[o.offer]++
	case *attachment:
		putInner(s.attachments, o.node, o, true)
	case *storageClass:
		if o.isDefault {
			s.defaults.Insert(o)
		}
	}
}

func (s *storage) remove(key storageKey) {
	switch o := s.objects[key].(type) {
	case *volume:
		s.offered[o.offer]--
		if s.offered[o.offer] == 0 {
			delete(s.offered, o.offer)
		}
	case *attachment:
		deleteInner(s.attachments, o.node, o)
	case *storageClass:
		s.defaults.Delete(o)
	}
	delete(s.objects, key)
}

// SetStorage adds or updates an object, if it is of a StorageKind. A pod's verdict is Unknown unless the index has its
// claims, and their volumes and classes.
func (x *Index) SetStorage(object runtime.Object) {
	if read := ReadStorage(object); read != nil {
		x.changeStorage(read.key(), read)
	}
}

// DeleteStorage removes an object of a StorageKind.
func (x *Index) DeleteStorage(object runtime.Object) { x.changeStorage(ReadStorage(object).key(), nil) }

// changeStorage takes nil for an object that has gone.
func (x *Index) changeStorage(key storageKey, next Storage) {
	x.mu.Lock()
	defer x.mu.Unlock()
	last := x.storage.objects[key]
	x.storage.remove(key)
	if next != nil {
		x.storage.add(next)
	}
	x.generation++

	hosts := slices.Clone(x.attach.dependents[key.hash()])
	for _, object := range [...]Storage{last, next} {
		switch o := object.(type) {
		case *csiNode:
			hosts = append(hosts, x.hosts[o.name])
		case *attachment:
			hosts = append(hosts, x.hosts[o.node])
		}
	}
	for _, h := range hosts {
		if h != nil {
			x.countDisks(h)
		}
	}
}

// ReplaceStorage makes these the only objects of a kind.
func (x *Index) ReplaceStorage(kind StorageKind, objects []Storage) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for key := range x.storage.objects {
		if key.kind == kind {
			x.storage.remove(key)
		}
	}
	for _, object := range objects {
		x.storage.remove(object.key()) // a file may have it twice
		x.storage.add(object)
	}
	x.storage.listed.Insert(kind)
	x.generation++
	for slot := range x.present.all() {
		x.countDisks(x.slots[slot])
	}
}

// StorageListed says that every object of a kind has been set.
func (x *Index) StorageListed(kind StorageKind) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.storage.listed.Insert(kind)
	x.generation++
}
