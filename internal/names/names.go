// Package names holds the labels and annotations that Spillway reads and writes, which never change because users
// store them, and the names of workloads.
package names

// Labels that users set.
const (
	// Burst opts in (Enabled) a namespace or a member of a gang, or opts a pod out (Disabled).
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

// Spilled is a label that Spillway sets to "true" on the pods that it spills.
const Spilled = "spillway.dev/spilled"

// Annotations that Spillway sets on pods.
const (
	// Reason says why the pod spilled.
	Reason = "spillway.dev/reason"
	// Target names the target that the pod spilled to.
	Target = "spillway.dev/target"
	// Claim ties a pod to the room, or the place under a cap, that was taken for it before it had a UID.
	Claim = "spillway.dev/claim"
)

// Prefix starts every name above.
const Prefix = "spillway.dev/"
