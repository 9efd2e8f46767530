// Package names holds the labels and annotations that Spillway reads and writes. They never change, because users
// store them.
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
	// DoNotMove, set to "true", leaves pods where they were placed.
	DoNotMove = "spillway.dev/do-not-move"
	// StableReplicas overrides burst.stableReplicas.
	StableReplicas = "spillway.dev/stable-replicas"
)

// Spilled is a label that Spillway sets to "true" on the pods that it spills.
const Spilled = "spillway.dev/spilled"

// The deletion costs that Spillway gives pods. The default is zero, and the lowest goes first at a scale-in.
// Those for pools are known as ours by their value, so they are not round.
const (
	// DeletionCost is for a pod on a virtual node.
	DeletionCost = "-1000"
	// PoolDeletionCost, less its pool's rank, is for a pod in any pool but the first.
	PoolDeletionCost = -931
	// FloorDeletionCost is for a pod of its workload's floor.
	FloorDeletionCost = 937
)

// Annotations that Spillway sets on pods.
const (
	// Reason says why the pod spilled. On an event about a pod that waits or stays, it is the reason in one word.
	Reason = "spillway.dev/reason"
	// Target names the target that the pod spilled to.
	Target = "spillway.dev/target"
	// PrefersReal is "true" on a pod that tolerated a target by itself, and was given the preference for real nodes.
	PrefersReal = "spillway.dev/prefers-real"
	// KeptOff names the virtual nodes that a pod tolerates by itself, and was kept off because a cap was reached.
	KeptOff = "spillway.dev/kept-off"
	// Pool names the first pool that had room for the pod when it was created.
	Pool = "spillway.dev/pool"
	// Stable is "true" on a pod that was sent to the pools that are not interruptible.
	Stable = "spillway.dev/stable"
	// AddedTolerations lists the keys of those that the pod was given for pools.
	AddedTolerations = "spillway.dev/added-tolerations"
	// Opened counts the times that it was given some after its creation.
	Opened = "spillway.dev/opened"
	// ChangedSpreads lists the topology keys of the spreads whose nodeAffinityPolicy was set to Ignore.
	ChangedSpreads = "spillway.dev/changed-spreads"
	// Rescued is "true" on a pod that spilled after the scheduler had found no node for it.
	Rescued = "spillway.dev/rescued"
	// Claim is the token that ties a pod to what was held for it before it had a UID.
	Claim = "spillway.dev/claim"
)

// Labels that no node has. A term of a pod's node affinity has one twice, around what Spillway has added to it.
const (
	AddedForPools  = "spillway.dev/added-for-pools"
	AddedForDrain  = "spillway.dev/added-for-drain"
	AddedForSpread = "spillway.dev/added-for-spread"
)

// Annotations that Spillway sets on its events, besides Reason. The commands read these, and never a message's words.
const (
	// Detail is a blocker's sentence.
	Detail = "spillway.dev/detail"
	// Pod names the pod that an event on a workload is about.
	Pod = "spillway.dev/pod"
)

// What Spillway sets on a pod while it moves it.
const (
	// Released is a label that takes the place of pod-template-hash, with its value, while the pod's replacement starts.
	Released = "spillway.dev/released"
	// Move is an annotation beside it, with all that a leader needs to finish the move.
	Move = "spillway.dev/move"
	// Leaving is an annotation on a pod that is to leave its node once it has been replaced.
	Leaving = "spillway.dev/leaving"
	// Stays is an annotation with the last reason why the pod did not move back.
	Stays = "spillway.dev/stays"
)

// What Spillway sets on a shadow.
const (
	// Shadow is a label with the UID of its pod's controller.
	Shadow = "spillway.dev/shadow"
	// ShadowOf is an annotation with its pod's namespace and name.
	ShadowOf = "spillway.dev/shadow-of"
)

// Labels that Spillway sets on objects of its own.
const (
	// Grants is on the RoleBinding beside a grant, with the name of the table of grants.
	Grants = "spillway.dev/grants"
	// Probe is on the Lease, never stored, by which a replica learns where the API server calls from.
	Probe = "spillway.dev/probe"
)

// Prefix starts every name above.
const Prefix = "spillway.dev/"
