// Package scene plays stories on the simulator, and holds each to the promises. A Scene is data, so it can be written
// by hand, drawn from a seed, shrunk, and printed as the Go that plays it again.
package scene

import (
	"fmt"
	"reflect"
	"strings"
	"time"
)

// Scene is a cluster with two replicas of Spillway, and what is done to it. It goes on until the cluster is at rest.
type Scene struct {
	// Seed decides how long each request takes.
	Seed     uint64
	Settings string
	// Plugin runs the scheduler plugin. Pods reach it by burst.schedulerName.
	Plugin bool
	// NodeBoot, if set, runs a node autoscaler whose nodes take that long to join. If Settings has pools, it adds
	// spot nodes while it can, and on-demand ones for what those do not help.
	NodeBoot time.Duration
	// TaintedSpot gives every spot node a taint.
	TaintedSpot bool
	Steps       []Step
}

// Step waits, and then acts.
type Step struct {
	Wait time.Duration
	// Until ends the wait early.
	Until Cue
	Do    Action
}

// Cue is something that happens to a tenant's pod. It lets a step come at an awkward moment.
type Cue string

// The cues.
const (
	Spill Cue = "a pod gets a toleration"
	Move  Cue = "Spillway releases or evicts a pod"
	Ready Cue = "a pod becomes ready"
)

// Cued stands for the node or the workload of the pod that gave the last cue.
const Cued = "(cued)"

// Action is one of the types in this package. One whose subject does not exist does nothing, so that any step can be
// left out.
type Action interface {
	// do returns at once. What lasts goes on in the background.
	do(*player) error
}

// String returns the scene as a Go literal.
func (s Scene) String() string {
	var text strings.Builder
	steps := s.Steps
	s.Steps = nil
	text.WriteString("Scene{" + strings.TrimPrefix(fields(reflect.ValueOf(s))+", Steps: []Step{\n", ", "))
	for _, step := range steps {
		fmt.Fprintf(&text, "\t{%s},\n", fields(reflect.ValueOf(step)))
	}
	return text.String() + "}}"
}

// fields leaves out those that are zero, which %#v cannot.
func fields(value reflect.Value) string {
	var parts []string
	for field, v := range value.Fields() {
		if v.IsZero() {
			continue
		}
		text := fmt.Sprintf("%#v", v)
		switch x := v.Interface().(type) {
		case time.Duration:
			text = fmt.Sprint(x.Milliseconds(), " * time.Millisecond")
			if x%time.Second == 0 {
				text = fmt.Sprint(int(x.Seconds()), " * time.Second")
			}
		case uint64:
			text = fmt.Sprint(x)
		case Action:
			text = v.Elem().Type().Name() + "{" + fields(v.Elem()) + "}"
		}
		parts = append(parts, field.Name+": "+text)
	}
	return strings.Join(parts, ", ")
}
