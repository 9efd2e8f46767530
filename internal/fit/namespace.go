package fit

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// SetNamespace adds or updates a namespace. Only an affinity with a namespace selector needs them, and until the
// index has one, such a pod's verdict is Unknown.
func (x *Index) SetNamespace(namespace *v1.Namespace) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if old, ok := x.namespaces[namespace.Name]; !ok || !maps.Equal(old, namespace.Labels) {
		x.namespaces[namespace.Name] = maps.Clone(namespace.Labels)
		x.namespacesChanged()
	}
}

// DeleteNamespace removes a namespace.
func (x *Index) DeleteNamespace(namespace *v1.Namespace) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.namespaces, namespace.Name)
	x.namespacesChanged()
}

// ReplaceNamespaces makes these the only namespaces.
func (x *Index) ReplaceNamespaces(namespaces []*v1.Namespace) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.namespaces = map[string]labels.Set{}
	for _, namespace := range namespaces {
		x.namespaces[namespace.Name] = maps.Clone(namespace.Labels)
	}
	x.namespacesChanged()
}

func (x *Index) namespacesChanged() {
	x.namespaceEpoch++
	x.generation++
}
