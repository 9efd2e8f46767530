package cluster

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Objects holds the objects of a kind of which there are few. Those with no namespace are in "".
type Objects[T metav1.Object] struct {
	// These, if set, are told of each change once it is made.
	onSet, onDelete func(T)
	onReplace       func([]T)

	mu sync.RWMutex
	// Each list is sorted by name, and is replaced rather than changed, so readers may keep it.
	lists   map[string][]T
	version uint64
}

// notify has one function told of the namespace of each change, and another of each replacement.
func (o *Objects[T]) notify(changed func(namespace string), replaced func()) {
	o.onSet = func(object T) { changed(object.GetNamespace()) }
	o.onDelete, o.onReplace = o.onSet, func([]T) { replaced() }
}

// Version is the same for as long as the objects are.
func (o *Objects[T]) Version() uint64 {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return o.version
}

func search[T metav1.Object](list []T, name string) (int, bool) {
	return slices.BinarySearchFunc(list, name, func(o T, name string) int { return cmp.Compare(o.GetName(), name) })
}

// In returns a namespace's objects, sorted by name. The caller must not change the list.
func (o *Objects[T]) In(namespace string) []T {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return o.lists[namespace]
}

// Get returns one object.
func (o *Objects[T]) Get(namespace, name string) (object T, ok bool) {
	list := o.In(namespace)
	if i, ok := search(list, name); ok {
		return list[i], true
	}
	return object, false
}

// All returns every object, sorted by namespace and name.
func (o *Objects[T]) All() []T {
	o.mu.RLock()
	defer o.mu.RUnlock()
	var all []T
	for _, namespace := range slices.Sorted(maps.Keys(o.lists)) {
		all = append(all, o.lists[namespace]...)
	}
	return all
}

// Set adds or updates an object.
func (o *Objects[T]) Set(object T) {
	object.SetManagedFields(nil)
	o.splice(object, []T{object})
	if o.onSet != nil {
		o.onSet(object)
	}
}

// Delete removes an object.
func (o *Objects[T]) Delete(object T) {
	o.splice(object, nil)
	if o.onDelete != nil {
		o.onDelete(object)
	}
}

func (o *Objects[T]) splice(at T, with []T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.version++
	if o.lists == nil {
		o.lists = map[string][]T{}
	}
	list := o.lists[at.GetNamespace()]
	i, found := search(list, at.GetName())
	rest := list[i:]
	if found {
		rest = rest[1:]
	}
	list = slices.Concat(list[:i], with, rest)
	if len(list) == 0 {
		delete(o.lists, at.GetNamespace())
	} else {
		o.lists[at.GetNamespace()] = list
	}
}

// Replace makes these the only objects.
func (o *Objects[T]) Replace(objects []T) {
	if o.onReplace != nil {
		defer o.onReplace(objects)
	}
	lists := map[string][]T{}
	for _, object := range objects {
		object.SetManagedFields(nil)
		lists[object.GetNamespace()] = append(lists[object.GetNamespace()], object)
	}
	for _, list := range lists {
		slices.SortFunc(list, func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lists, o.version = lists, o.version+1
}
