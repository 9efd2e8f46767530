package blocker

import "github.com/spillway-k8s/spillway/internal/names"

// Kind is a cause. To add one, give it a name here and a row in the table below. docs/reasons.md has a section for each
// group of kinds, with a row for each reason.
type Kind uint8

// The kinds.
const (
	None Kind = iota

	// Why a pod does not spill, however full the real nodes are.
	SpillingOff
	NotOptedIn
	OptedOut
	DaemonSetPod
	MirrorPod
	HasNode
	Placeholder
	Gated
	Tolerates

	// Why a pod does not spill now.
	RealRoom
	UnknownFit
	StaleView
	WatchBehind
	Preempting
	SchedulerRetries
	AwaitsPartners
	AwaitsVolume
	AwaitsScheduler
	AwaitsOwnRoom
	AwaitsReadyNode
	Grace
	AwaitsLeader
	UnknownNamespace
	UnknownJob
	WrongPool
	OpensPools
	AwaitsAutoscaler

	// Why a pod spills: what keeps it from the real nodes.
	NoRealRoom
	NoNodeFound
	NoNodeForUnmodelled
	NoNodeDespiteRoom

	// What keeps a pod from a target.
	NoVirtualNode
	NoReadyNode
	CannotRun
	CannotRunUnbound
	OpensUnfitNode
	NodeOfNoTarget
	LacksLabel
	OutsideAffinity
	UntoleratedTaint
	LargerThanNode
	BadWhitelist
	NotWhitelisted
	Constrained
	TargetFull
	WorkloadFailed
	RevisionFailed
	TargetRests
	OwnCapReached
	TargetCapReached
	KeptOff
	JobRetries
	BadCap
	NoPrice
	Gang

	// What keeps a spilled pod from moving back.
	NoController
	UnknownController
	ControllerGone
	NamespaceLeft
	DoNotDisrupt
	NamespaceDoNotMove
	Pinned
	OldRevision
	NotAdmitted
	Rolling
	Scaling
	CannotScale
	OnlyReplica
	UnreadyReplica
	NoneUnavailable
	TwoBudgets
	DisruptionBudget
	MoveRefused
	ControllerUnreadable
	Paused
	NoRoomToMove
	InOwnWay
	NoDomain
	TiedByVolume
	UnusableShadow
	UnknownMove
	AwaitsNode
	AwaitsShadow
	WouldScaleUp
	ScaleUpLimit
	ScaleUpUnpriced
	ShadowRefused
	ShadowUnserved

	// Why a pod on a real node is not in an earlier pool. The leader notes none of these on it.
	ChoosesPool
	InFloor
	NodeStays
	NodeIsKept
	Unsteerable
	NoRoomInPools
	PoolSoldOut
	LeftToAutoscaler

	// Why no move is planned for a pod. The leader notes none of these on it.
	NotSpilled
	MovingOff
	NotEnforcing
	WritesPending

	// How far a pod has come on its way home.
	Moving
	AwaitsBatch
	AwaitsLastingRoom

	// Why an eviction is held.
	LastReady
	BudgetNeverAllows
	OneAtATime

	// Why an eviction passes.
	DrainsOff
	NotServing
	Spared
	NoSurge
	SingleWriter
	LabelsReverted
	UnderTwoBudgets
	BudgetTooHigh
	TakenByForce
	ReplacementFailed
	NeedsOwnRoom
	HeldTooLong
	MoveNotBegun

	// Why a pod passes the priority guard.
	GuardOff
	NotCapable
	Exempt
	NotGrowing
	Granted

	// Why a pod is refused.
	NoGrant
	OverGrant
	Unconfirmed
	NoClass
	OverQuota
	OutsideLimitRange

	kindCount
)

type row struct {
	// The docs list each reason, and users' alerts depend on its spelling.
	reason Reason
	action Action
	// says has a %s for each part of the subject.
	says, cure string
	clearedBy  Changes
	// event is nil for that of the action.
	event *Event
}

// What several rows share.
const (
	optIn       = names.Burst + "=" + names.Enabled
	ownTaint    = " (give each target a taint of its own)"
	cannotSurge = ", and its replacement cannot start first"
	hasRoom     = "a real node has room for its replacement: "

	waitForRoom  = "nothing, if that room comes; burst.waitForRoom sets the wait"
	waitForNode  = "nothing, if the node autoscaler adds the node"
	getReady     = "get a virtual node ready, or add real nodes"
	changeField  = "change the field that is named, or allow that feature on the target"
	loosen       = "loosen that constraint, or add a node that meets it"
	fixProvider  = "fix the provider, or what it fails on; the target is tried again by itself"
	letFinish    = "let it finish"
	letSettle    = "let the workload finish rolling out or scaling"
	stopRefusing = "remove what refuses Spillway's requests"
	raiseLimit   = "raise burst.scaleUp.limit"
	turnMovingOn = "set burst.moveBack, with burst.mode enforce"
	raiseCap     = "raise the cap, which is the annotation " + names.BurstLimit +
		", burst.defaultLimit or a target's limit, or let other spilled pods end"
)

var kinds = [kindCount]row{
	SpillingOff: {reason: "Disabled", action: Stay,
		says: "burst.mode is disabled"},
	NotOptedIn: {reason: "NotOptedIn", action: Stay,
		says: "the namespace %s has not opted in: it lacks the label " + optIn},
	OptedOut: {reason: "OptedOut", action: Stay,
		says: "it has the label " + names.Burst + "=" + names.Disabled,
		cure: "remove that label"},
	DaemonSetPod: {reason: "DaemonSetPod", action: Stay,
		says: "a DaemonSet's pod never spills"},
	MirrorPod: {reason: "MirrorPod", action: Stay,
		says: "a mirror pod never spills"},
	HasNode: {reason: "HasNode", action: Stay,
		says: "spec.nodeName names its node"},
	Placeholder: {reason: "Placeholder", action: Stay,
		says: "a pod of negative priority is a placeholder, and never spills"},
	Gated: {reason: "Gated", action: Stay,
		says: "spec.schedulingGates holds it back"},
	Tolerates: {reason: "Tolerates", action: Stay,
		says: "it already tolerates a virtual node"},

	RealRoom: {reason: "RealRoom", action: Stay,
		says: "a real node has room"},
	UnknownFit: {reason: "Uncertain", action: Stay,
		says: "a real node may have room"},
	StaleView: {reason: "StaleView", action: Wait,
		says: "this replica has lost its view of the cluster"},
	WatchBehind: {reason: "MayReplace", action: Wait,
		says: "the watch may be about to show room that its workload is giving up, or will not use"},
	Preempting: {reason: "Preempting", action: Wait,
		says: "a preemption is making room for it"},
	SchedulerRetries: {reason: "RealRoom", action: Wait,
		says: "a real node has room, and the scheduler will try again"},
	AwaitsPartners: {reason: "Uncertain", action: Wait,
		says: "a real node has room, and the pods or devices that it needs may be on their way"},
	AwaitsVolume: {reason: "NotAboutNodes", action: Wait,
		says: "it waits for a volume claim, and no node would help"},
	AwaitsScheduler: {reason: "NoScheduler", action: Wait,
		says: "its scheduler has yet to show that it runs"},
	AwaitsOwnRoom: {reason: "RoomOnItsWay", action: Wait, event: &spillDelayed, cure: waitForRoom,
		says: "it waits for room that other pods of %s are giving up, until nothing has been under way for %s"},
	AwaitsReadyNode: {reason: "RoomOnItsWay", action: Wait, event: &spillDelayed, cure: waitForRoom,
		says: "it waits for room on a real node that is not ready yet, until %s after the last sign of progress"},
	Grace: {reason: "Grace", action: Wait, event: &spillDelayed,
		clearedBy: IndexChanges, // it may come to have victims
		says:      "it waits %s for a real node first",
		cure:      "lower burst.grace, or set the annotation " + names.Grace + " on the pod's template"},
	AwaitsLeader: {reason: "LeftToLeader", action: Wait, clearedBy: TimePasses, event: &spillDelayed,
		says: "a cap applies, and it waits for a leader that is sure of the count"},
	UnknownNamespace: {reason: "UnknownNamespace", action: Wait,
		says: "its namespace has not been seen yet"},
	UnknownJob: {reason: "UnknownJob", action: Wait, clearedBy: OwnPodLeaves,
		says: "the retries of %s have not been seen yet"},

	WrongPool: {reason: "WrongPool", action: Wait, clearedBy: IndexChanges,
		says: "the pools that it is kept to have no room after all, and it is about to be replaced"},
	OpensPools: {reason: "OpensPools", action: Wait,
		says: "it gets the tolerations of more pools first"},
	AwaitsAutoscaler: {reason: "NoPoolHasRoom", action: Wait, clearedBy: IndexChanges,
		says: "no pool has room, so it waits for a node as it would without Spillway"},

	NoRealRoom: {reason: "NoRealRoom", action: Spill,
		says: "no real node has room: %s"},
	NoNodeFound: {reason: "Unschedulable", action: Spill,
		says: "the scheduler found no node: %s"},
	NoNodeForUnmodelled: {reason: "Unschedulable", action: Spill,
		says: "the scheduler found no node: real nodes have room, but the pod also depends on %s"},
	NoNodeDespiteRoom: {reason: "Unschedulable", action: Spill,
		says: "the scheduler found no node, although real nodes have room"},

	NoVirtualNode: {reason: "NoVirtualNode", action: Blocked, cure: getReady,
		says: "no target has a virtual node"},
	NoReadyNode: {reason: "NoVirtualNode", action: Blocked, cure: getReady,
		says: "none of its nodes is ready"},
	CannotRun: {reason: "Unsupported", action: Blocked, cure: changeField,
		says: "it cannot run %s"},
	CannotRunUnbound: {reason: "Unsupported", action: Blocked, clearedBy: IndexChanges, cure: changeField,
		says: "it cannot run %s"},
	OpensUnfitNode: {reason: "Unsupported", action: Blocked, clearedBy: IndexChanges, cure: changeField,
		says: "its tolerations also open the node %s, which cannot run %s" + ownTaint},
	NodeOfNoTarget: {reason: "Unsupported", action: Blocked, cure: changeField,
		says: "it belongs to no target"},
	LacksLabel: {reason: "Unsupported", action: Blocked, cure: changeField,
		says: "its nodes lack the label %s of spec.nodeSelector (remove it there, or label them)"},
	OutsideAffinity: {reason: "Unsupported", action: Blocked, cure: changeField,
		says: "its nodes do not match spec.affinity.nodeAffinity (add a term that they match)"},
	UntoleratedTaint: {reason: "Unsupported", action: Blocked, cure: changeField,
		says: "spec.tolerations does not tolerate the taint %s"},
	LargerThanNode: {reason: "Unsupported", action: Blocked, cure: changeField,
		says: "resources.requests.%s is %s, and its nodes have %s"},
	BadWhitelist: {reason: "Unsupported", action: Blocked, cure: changeField,
		says: "the namespace's annotation %s is not a JSON list of tolerations"},
	NotWhitelisted: {reason: "Unsupported", action: Blocked, cure: changeField,
		says: "the namespace's annotation %s does not allow its toleration of %s"},
	Constrained: {reason: "Constrained", action: Blocked, clearedBy: IndexChanges, cure: loosen,
		says: "its nodes are ruled out by %s"},
	TargetFull: {reason: "TargetFull", action: Blocked, clearedBy: AnyPodLeaves | IndexChanges,
		says: "its nodes have too little %s left",
		cure: "give the virtual node more room, add a target, or add real nodes"},
	WorkloadFailed: {reason: "ProviderFailing", action: Blocked, clearedBy: TimePasses, cure: fixProvider,
		says: "pods of %s have failed at its provider"},
	RevisionFailed: {reason: "ProviderFailing", action: Blocked, clearedBy: TimePasses, cure: fixProvider,
		says: "pods of %s have not started there, perhaps for want of their image or a setting"},
	TargetRests: {reason: "ProviderFailing", action: Blocked, clearedBy: TimePasses, cure: fixProvider,
		says: "it rests, because pods of several namespaces have failed at its provider"},
	OwnCapReached: {reason: "CapReached", action: Blocked, clearedBy: OwnPodLeaves, cure: raiseCap,
		says: "the cap %s of %s has no room for %s more"},
	TargetCapReached: {reason: "CapReached", action: Blocked, clearedBy: AnyPodLeaves, cure: raiseCap,
		says: "the cap %s of %s has no room for %s more"},
	KeptOff: {reason: "CapReached", action: Blocked, clearedBy: AnyPodLeaves,
		says: "a cap was reached when it was created, and it is about to be replaced by a pod that may go there",
		cure: "nothing"},
	JobRetries: {reason: "JobRetries", action: Blocked, clearedBy: OwnPodLeaves,
		says: "%s can spare %s of its retries now, and so no more pods that a provider could lose",
		cure: "raise the Job's backoffLimit, or have its podFailurePolicy ignore both the condition DisruptionTarget and " +
			"the exit code -137"},
	BadCap: {reason: "BadCap", action: Blocked,
		says: "%s",
		cure: "correct the annotation " + names.BurstLimit},
	NoPrice: {reason: "NoPrice", action: Blocked,
		says: "the cap %s of %s cannot be kept on a target with no price: give it one, or cap something else"},
	Gang: {reason: "Gang", action: Blocked,
		says: "%s makes it a member of a gang, which must not be split; the label " + optIn +
			" lets it spill by itself"},

	NoController: {reason: "NotReplaced", action: NoMove, cure: letFinish,
		says: "it has no controller to replace it"},
	UnknownController: {reason: "NotReplaced", action: NoMove, cure: letFinish,
		says: "a %s is not known to replace a pod with no loss"},
	ControllerGone: {reason: "NotReplaced", action: NoMove, cure: letFinish,
		says: "its controller has gone"},
	NamespaceLeft: {reason: "NotOptedIn", action: NoMove,
		says: "its namespace has not opted in",
		cure: "label the namespace " + optIn},
	DoNotDisrupt: {reason: "DoNotDisrupt", action: NoMove,
		says: "it has the annotation %s",
		cure: "remove that annotation"},
	NamespaceDoNotMove: {reason: "DoNotDisrupt", action: NoMove,
		says: "its namespace has the annotation " + names.DoNotMove,
		cure: "remove that annotation"},
	Pinned: {reason: "Constrained", action: NoMove,
		says: "its template names the node %s",
		cure: "remove spec.nodeName from the template"},
	OldRevision: {reason: "OldRevision", action: NoMove,
		says: "its replacement could be of the revision %s, which it has not been updated to",
		cure: "finish the StatefulSet's update, or undo it"},
	NotAdmitted: {reason: "NotAdmitted", action: NoMove,
		says: "its replacement would be refused: %s",
		cure: "raise that quota or grant by one pod, or make the pod meet that LimitRange"},
	Rolling: {reason: "Unsettled", action: NoMove, cure: letSettle,
		says: "its workload is in a rollout"},
	Scaling: {reason: "Unsettled", action: NoMove, cure: letSettle,
		says: "its controller does not have as many pods as it wants"},
	CannotScale: {reason: "Unsettled", action: NoMove, cure: letSettle,
		says: "its controller does not have as many pods as it wants: %s"},
	OnlyReplica: {reason: "OnlyReplica", action: NoMove,
		says: "it is its workload's only replica" + cannotSurge,
		cure: "add a replica, or use a Deployment that allows a surge"},
	UnreadyReplica: {reason: "UnreadyReplica", action: NoMove,
		says: "a replica of its workload is not ready" + cannotSurge,
		cure: "get that replica ready"},
	DisruptionBudget: {reason: "DisruptionBudget", action: NoMove,
		says: "the PodDisruptionBudget %s allows no eviction" + cannotSurge,
		cure: "let that budget allow an eviction, or use a Deployment that allows a surge"},
	NoneUnavailable: {reason: "NoneUnavailable", action: NoMove,
		says: "its workload's maxUnavailable comes to 0" + cannotSurge,
		cure: "raise maxUnavailable to 1"},
	TwoBudgets: {reason: "DisruptionBudget", action: NoMove,
		says: "it cannot be evicted while both of the PodDisruptionBudgets %s and %s select it" + cannotSurge,
		cure: "make one budget select the pod"},
	MoveRefused: {reason: "MoveRefused", action: NoMove, cure: stopRefusing,
		says: "the API server refused to move it: %s"},
	ControllerUnreadable: {reason: "MoveRefused", action: NoMove, cure: stopRefusing,
		says: "its controller cannot be read: %s"},
	Paused: {reason: "Paused", action: NoMove, event: &movePaused,
		says: "%s is left alone until %s, because %s",
		cure: "fix that cause; it is tried again by itself"},
	NoRoomToMove: {reason: "NoRealRoom", action: NoMove,
		says: "no real node has room for its replacement: %s",
		cure: "add real nodes, or have burst.scaleUp ask a node autoscaler for them"},
	InOwnWay: {reason: "Constrained", action: NoMove, cure: loosen,
		says: "its spread or anti-affinity leaves its replacement no real node while it runs"},
	NoDomain: {reason: "Constrained", action: NoMove, cure: loosen,
		says: "its spread leaves its replacement no domain, even on a new node"},
	TiedByVolume: {reason: "Constrained", action: NoMove,
		says: "its replacement is kept off cheaper nodes by %s",
		cure: "give it a volume that a cheaper node can attach, or add such a node"},
	UnusableShadow: {reason: "Constrained", action: NoMove, cure: loosen,
		says: "its shadow has a real node, which its replacement cannot use yet"},
	UnknownMove: {reason: "Uncertain", action: NoMove,
		says: "whether its replacement fits a real node depends on %s",
		cure: "delete the pod when you know that a real node suits it"},
	AwaitsNode: {reason: "AwaitsNode", action: NoMove, event: &scaleUpRequested, cure: waitForNode,
		says: "it waits for a real node, which its shadow %s asks for"},
	AwaitsShadow: {reason: "AwaitsNode", action: NoMove, event: &scaleUpRequested, cure: waitForNode,
		says: "no real node has room; it asks for one once it is ready and has run for %s (burst.scaleUp.after)"},
	WouldScaleUp: {reason: "WouldScaleUp", action: NoMove, event: &wouldScaleUp,
		says: "it would get a shadow, which asks for a real node, but burst.scaleUp.mode is warn",
		cure: "set burst.scaleUp.mode to enforce"},
	ScaleUpLimit: {reason: "ScaleUpLimit", action: NoMove, cure: raiseLimit,
		says: "it asks for no real node, because burst.scaleUp.limit (%s) is used up"},
	ScaleUpUnpriced: {reason: "ScaleUpLimit", action: NoMove, cure: raiseLimit,
		says: "it asks for no real node, because burst.scaleUp.limit (%s) has a cost, and its target has no price"},
	ShadowRefused: {reason: "ShadowRefused", action: NoMove, event: &scaleUpFailed,
		says: "its shadow cannot be created: %s",
		cure: "let shadows into Spillway's namespace"},
	ShadowUnserved: {reason: "ShadowUnserved", action: NoMove,
		says: "no real node has room, and no autoscaler added one for its workload's shadows in %s; one asks again later",
		cure: "add real nodes, raise the node autoscaler's limits, or give it a kind of node that suits the pod"},

	ChoosesPool: {reason: "ChoosesPool", action: Stay,
		says: "its own node selector or affinity decides its pool, or it is a member of a gang",
		cure: "remove the selector or affinity that names a pool's label, so that Spillway may choose"},
	InFloor: {reason: "Floor", action: Stay,
		says: "its workload keeps some pods off interruptible pools, and it is one of them",
		cure: "lower burst.stableReplicas, or set the annotation " + names.StableReplicas + " on the pod's template"},
	NodeStays: {reason: "NodeStays", action: Stay,
		says: "moving it would free no node, because the pod %s stays beside it"},
	NodeIsKept: {reason: "NodeStays", action: Stay,
		says: "moving it would free no node, because %s",
		cure: "let an autoscaler remove that node, or list its pool first so that the node is filled"},
	Unsteerable: {reason: "Unsteerable", action: Stay,
		says: "its replacement could not be kept to another pool, because %s",
		cure: "remove that cause, or give the pod a node selector for the cheaper pool"},
	NoRoomInPools: {reason: "NoRoom", action: Stay,
		says: "the pool %s has no room for all the pods that would move with it",
		cure: "add nodes to that pool, or have burst.scaleUp ask a node autoscaler for them"},
	PoolSoldOut: {reason: "SoldOut", action: Stay,
		says: "the pool %s has no room, and one shadow at a time asks whether a node autoscaler can add some",
		cure: "nothing, if the pool is sold out for now or is fixed in size"},
	LeftToAutoscaler: {reason: "LeftToAutoscaler", action: Stay,
		says: "it fits on a node of its pool that must stay, so a node autoscaler can remove its own"},

	NotSpilled: {reason: "Tolerates", action: Stay,
		says: "Spillway moves only the pods that it has spilled, or has given the preference for real nodes",
		cure: "remove what sends the pod to virtual nodes, such as its toleration, selector or nodeName"},
	MovingOff: {reason: "Disabled", action: Stay, cure: turnMovingOn,
		says: "burst.moveBack is off"},
	NotEnforcing: {reason: "Disabled", action: Stay, cure: turnMovingOn,
		says: "burst.mode is %s"},
	WritesPending: {reason: "MoveRefused", action: Stay,
		says: "a write in its namespace has not been answered"},

	Moving: {action: Wait,
		says: "it is moving back, and serves until its replacement is ready"},
	AwaitsBatch: {action: Wait,
		says: hasRoom + "it moves with its workload's next batch, once all replicas are available"},
	AwaitsLastingRoom: {action: Wait,
		says: hasRoom + "it moves once that has lasted for %s (burst.moveBackAfter)"},

	LastReady: {reason: "LastReadyPod", action: Wait, event: &evictionHeld,
		says: "%s has no other ready pod"},
	BudgetNeverAllows: {reason: "DisruptionBudget", action: Wait, event: &evictionHeld,
		says: "the PodDisruptionBudget %s allows no eviction until there is one more pod"},
	OneAtATime: {reason: "OneAtATime", action: Wait,
		says: "another pod is leaving its node, and the descheduler moves one at a time"},

	DrainsOff: {reason: "Disabled", action: Stay,
		says: "drain.mode or burst.mode is not enforce"},
	NotServing: {reason: "NotServing", action: Stay,
		says: "it is not a ready pod on a ready node"},
	Spared: {reason: "Spared", action: Stay,
		says: "its workload has another ready pod"},
	NoSurge: {reason: "MustNotRunTwice", action: Stay,
		says: "it is not of a Deployment that allows a surge"},
	SingleWriter: {reason: "MustNotRunTwice", action: Stay,
		says: "it has a volume that two nodes cannot share"},
	LabelsReverted: {reason: "MustNotRunTwice", action: Stay,
		says: "its provider writes its labels back, so it cannot be released"},
	UnderTwoBudgets: {reason: "BudgetCannotBeMet", action: Stay,
		says: "both of the PodDisruptionBudgets %s and %s select it, and the Eviction API refuses such a pod"},
	BudgetTooHigh: {reason: "BudgetCannotBeMet", action: Stay,
		says: "the PodDisruptionBudget %s asks for more healthy pods than it selects"},
	TakenByForce: {reason: "NodeIsTaken", action: Stay, event: &evictionNotHeld,
		says: "its node is about to be taken away by force"},
	ReplacementFailed: {reason: "ReplacementFailed", action: Stay, event: &evictionNotHeld,
		says: "it could not be replaced: %s"},
	NeedsOwnRoom: {reason: "ReplacementFailed", action: Stay,
		says: "no other node has room for its replacement while it runs"},
	HeldTooLong: {reason: "MaxWait", action: Stay, event: &evictionNotHeld,
		says: "no replacement was ready within %s (drain.maxWait)"},
	MoveNotBegun: {reason: "NotBegun", action: Stay, event: &evictionNotHeld,
		says: "Spillway could not begin to replace it within %s"},

	GuardOff: {reason: "Disabled", action: Stay,
		says: "priority.mode is disabled"},
	NotCapable: {reason: "NotCapable", action: Stay,
		says: "it cannot preempt"},
	Exempt: {reason: "Exempt", action: Stay,
		says: "its namespace is exempt"},
	NotGrowing: {reason: "NotGrowing", action: Stay,
		says: "it asks for no more than before"},
	Granted: {reason: "Granted", action: Stay,
		says: "its grant has room"},

	NoGrant: {reason: "NoGrant", action: Refuse,
		says: "the priority class %s can preempt other pods, and the namespace %s has no grant for it",
		cure: "A cluster administrator can allow it with:"},
	OverGrant: {reason: "OverGrant", action: Refuse,
		says: "the namespace %s has used up its grant for the priority class %s: %s",
		cure: "A cluster administrator can raise that quota's spec.hard."},
	Unconfirmed: {reason: "Unconfirmed", action: Refuse,
		says: "this replica of Spillway has lost its view of the cluster, " +
			"and cannot confirm the grant of the namespace %s for the priority class %s",
		cure: "Try again."},
	NoClass: {reason: "NoClass", action: Refuse,
		says: "its priority class no longer exists"},
	OverQuota: {reason: "OverQuota", action: Refuse,
		says: "the quota %s has too little %s left"},
	OutsideLimitRange: {reason: "OutsideLimitRange", action: Refuse,
		says: "%s"},
}
