// Package history is the record of a simulated cluster: what its API server stored and refused, and what was done to
// it.
package history

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Object is a pointer to a versioned API type. One in a History never changes.
type Object interface {
	runtime.Object
	metav1.Object
}

// History has its lists in the order of time.
type History struct {
	Start, End time.Time
	Changes    []Change
	Requests   []Request
	Faults     []Fault
}

// The users that a reader of a History must tell apart. Spillway's is sandbox.ServeUser.
const (
	Administrator    = "admin"
	APIServer        = "system:apiserver"
	Scheduler        = "kube-scheduler"
	Kubelet          = "kubelet"
	NodeAutoscaler   = "node-autoscaler"
	GarbageCollector = "garbage-collector"
)

// Call says who asked the API server for what.
type Call struct {
	User, Verb string
	// Resource includes the subresource, as in "pods/eviction".
	Resource string
}

// Change is a write that was stored. Old is nil for a creation, and New for a removal.
type Change struct {
	At time.Time
	Call
	Old, New Object
}

// Object returns the object as it was last.
func (c *Change) Object() Object {
	if c.New != nil {
		return c.New
	}
	return c.Old
}

// Request is a line of an audit log. Watches and requests for Leases are left out.
type Request struct {
	At time.Time
	Call
	Namespace, Name string
	Err             error
	// Refused is the object of a creation that failed.
	Refused Object
}

// IsWrite reports whether the request could have changed an object.
func (r *Request) IsWrite() bool { return r.Verb != "get" && r.Verb != "list" }

// Fault is a time in which something was broken on purpose, in a way that no API object shows.
type Fault struct {
	From, To time.Time
	Kind     FaultKind
	// Subject is the replica or the namespace.
	Subject string
	What    string
}

// FaultKind says what a Fault takes away.
type FaultKind int

// The kinds.
const (
	// ReplicaDown is a replica that has ended, or cannot hold the Lease.
	ReplicaDown FaultKind = iota
	// ReplicaCutOff is one that gets reviews, and hears nothing from the API server or answers nobody.
	ReplicaCutOff
	// ViewBehind is one that hears from the API server late, or whose answers take effect late.
	ViewBehind
	// Outage is a time with no replica at all.
	Outage
	// WritesFail is a namespace whose pods cannot be changed.
	WritesFail
)
