// Package names holds the labels and annotations that Spillway reads and writes. Users store them, so they never change.
package names

// Labels that users set.
const (
	// Burst opts a namespace in (Enabled) or a pod out (Disabled).
	Burst    = "spillway.dev/burst"
	Enabled  = "enabled"
	Disabled = "disabled"
	// Preserve, set to "true" on a Secret, keeps its type and immutability across a restore.
	Preserve = "spillway.dev/preserve"
)

// Annotations that users set, on a namespace or a pod template.
const (
	BurstLimit = "spillway.dev/burst-limit"
	Grace      = "spillway.dev/grace"
)

// Annotations that Spillway sets on pods.
const (
	// Reason says why the pod spilled.
	Reason = "spillway.dev/reason"
	// Target names the target that the pod spilled to.
	Target = "spillway.dev/target"
	// Claim ties a pod to the room taken for it before it had a UID.
	Claim = "spillway.dev/claim"
)

// Prefix starts every name above.
const Prefix = "spillway.dev/"
