// Package events lists the events that Spillway records. Users' alerts depend on their spelling, and docs/events.md has
// a row for each.
package events

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Kind is an event's reason and type. The zero value is none.
type Kind struct{ reason, eventType string }

func normal(reason string) Kind  { return Kind{reason, v1.EventTypeNormal} }
func warning(reason string) Kind { return Kind{reason, v1.EventTypeWarning} }

// Placing a pod.
var (
	SpillHeld       = warning("SpillHeld")
	SpillDelayed    = normal("SpillDelayed")
	Rescued         = normal("Rescued")
	RescueFailed    = warning("RescueFailed")
	PoolsOpened     = normal("PoolsOpened")
	WouldSpill      = normal("WouldSpill")
	WouldOpenPools  = normal("WouldOpenPools")
	BadAnnotation   = warning("BadAnnotation")
	SpreadDistorted = warning("SpreadDistorted")
)

// Moving a pod.
var (
	MoveBackStarted  = normal("MoveBackStarted")
	MoveBackUndone   = warning("MoveBackUndone")
	MoveBackBlocked  = normal("MoveBackBlocked")
	MoveBackPaused   = warning("MoveBackPaused")
	ScaleUpRequested = normal("ScaleUpRequested")
	ScaleUpFailed    = warning("ScaleUpFailed")
	WouldScaleUp     = normal("WouldScaleUp")
)

// Leaving a node.
var (
	EvictionHeld       = normal("EvictionHeld")
	WouldHoldEviction  = normal("WouldHoldEviction")
	EvictionNotHeld    = warning("EvictionNotHeld")
	ReplacementStarted = normal("ReplacementStarted")
	ReplacementFailed  = warning("ReplacementFailed")
	ReplacementUndone  = normal("ReplacementUndone")
)

// Spillway's own evictions. The metric of evictions has each reason without its last word.
var (
	MoveBackEviction       = normal("MoveBackEviction")
	DrainEviction          = normal("DrainEviction")
	WrongPoolEviction      = normal("WrongPoolEviction")
	CapReachedEviction     = normal("CapReachedEviction")
	ProviderFailedEviction = normal("ProviderFailedEviction")
)

// The guards.
var (
	WouldRefuse             = warning("WouldRefuse")
	PodPreempted            = warning("PodPreempted")
	ReplicaSetTemplateDrift = warning("ReplicaSetTemplateDrift")
)

// Reason returns the word that kubectl shows.
func (k Kind) Reason() string { return k.reason }

// Recorder is the part of client-go's record.EventRecorder that is needed here.
type Recorder interface {
	AnnotatedEventf(about runtime.Object, annotations map[string]string, eventType, reason, format string, args ...any)
}

// Record records an event of this kind.
func (k Kind) Record(to Recorder, about runtime.Object, message string) {
	k.RecordAnnotated(to, about, nil, message)
}

// RecordAnnotated is Record for an event that the commands read.
func (k Kind) RecordAnnotated(to Recorder, about runtime.Object, annotations map[string]string, message string) {
	to.AnnotatedEventf(about, annotations, k.eventType, k.reason, "%s", message)
}
