// Package timing is the table of the durations that decisions rest on, each with its reason. Those that an operator
// may change are in package config.
package timing

import "time"

// How long a hold lasts.
const (
	// UnseenRoom is for a pod that has been admitted and has not appeared. It is short because a quota can refuse a pod
	// after every webhook has admitted it.
	UnseenRoom = 3 * time.Second
	// QueuedRoom runs from the time at which the pod's scheduler last dealt with a pod ahead of it. It rides out a
	// change of the scheduler's leader. A rescued pod has as long.
	QueuedRoom = 30 * time.Second
	// UnservedRoom is for a pod whose scheduler is not known to work. One that does will have shown it by then.
	UnservedRoom = 10 * time.Second
	// ReplacementRoom is for a pod that a ReplicaSet has yet to create, and allows for a controller that is behind.
	ReplacementRoom = 15 * time.Second
	// ReplacementRoomOnceIn keeps a tenant from holding room by labelling one pod again and again.
	ReplacementRoomOnceIn = 30 * time.Second
	// UnseenCap is for a pod that has spilled at admission, and has not appeared. It is short because the API server may
	// yet refuse the pod. One that comes later meets the cap again at its binding.
	UnseenCap = 10 * time.Second
	// UnseenBinding is long, since a cap must hold whatever happens: the API server gives up on a request after 34 s. It
	// serves for a rescue that timed out too.
	UnseenBinding = 35 * time.Second
	// UnseenGrant covers the time from the last webhook to the watch. The API server's own quota check comes after it.
	UnseenGrant = 5 * time.Second
)

// Placing a pod.
const (
	// DefaultWaitForRoom is that of burst.waitForRoom, and a pod's default time to terminate.
	DefaultWaitForRoom = 30 * time.Second
	// WatchLag is how long a review gives our watches to show what it asks about. It is less than the leader's third of
	// the shortest timeout of a webhook.
	WatchLag = 250 * time.Millisecond
	// SchedulerRetry outlasts the scheduler's longest backoff. A rescued pod has no preference for real nodes, so the
	// scheduler gets another try first.
	SchedulerRetry = 12 * time.Second
	// NextTarget is how long a spilled pod may find no node before the next target is opened to it as well. It allows
	// for several of the scheduler's tries.
	NextTarget = 30 * time.Second
	// ShortWait is the pace of looking at a pod that waits for what the scheduler or its workload is about to do.
	ShortWait = 250 * time.Millisecond
	// ProgressDeadline is a Deployment's default, and serves for workloads that have none.
	ProgressDeadline = 10 * time.Minute
	// LongestProgress bounds a progress deadline, since pods wait meanwhile, or two are paid for in place of one.
	LongestProgress = time.Hour
	// Shrinking is how long after its last loss a revision may grow back and count as a rollback.
	Shrinking = ProgressDeadline
	// Growing is how long after one pod has spilled the next of its revision counts as growth, if its controller's
	// replicas are not known.
	Growing = time.Second
)

// Pools.
const (
	// AfterMiss is how long after a pod was replaced for want of room in its pools that its workload waits for none. It
	// allows for a controller that is behind.
	AfterMiss = ReplacementRoom
	// PoolsPreferred is how long a workload's pods only prefer their pools, once the scheduler has kept disagreeing.
	PoolsPreferred = 5 * time.Minute
	// PoolServes is how long after a node joined for a shadow that its pool counts as able to grow. It outlasts a boot.
	PoolServes = 5 * time.Minute
	// NextTurn is the longest between two looks at some of the nodes, on a cluster that has too many for one plan.
	NextTurn = 5 * time.Second
	// NodeRemoved is how long an autoscaler may take to remove a node whose pods fit on others. By default Cluster
	// Autoscaler waits 10 minutes after it has added a node, and 10 once one is not needed.
	NodeRemoved = 20 * time.Minute
)

// Failures at providers.
const (
	// FailingTogether is the time within which failures of several namespaces show that the provider is at fault.
	FailingTogether = 5 * time.Minute
	// JobCounts is how long a Job's status may take to show an eviction.
	JobCounts = 5 * time.Second
)

// Moving a pod.
const (
	// ReplacementCreated is how long a replacement may take to be created, and to find a node.
	ReplacementCreated = 30 * time.Second
	// Stuck is how long a replica is unready before a move stops waiting for it.
	Stuck = 5 * time.Minute
	// Gone is how long past its grace period a StatefulSet's pod still has room kept for its replacement.
	Gone = 2 * time.Minute
	// BetweenBatches gives the replacements of evicted pods time to appear, and so to hold their room.
	BetweenBatches = 2 * time.Second
	// EvictionRefused is the wait between a released pod's evictions that shows a lasting refusal. A budget's status
	// follows a new pod well within those before it.
	EvictionRefused = 4 * time.Second
	// OwnerFresh is how recently a controller must have been read for a pod of it to be touched. No watch shows a change
	// of a ReplicaSet.
	OwnerFresh = 5 * time.Second
	// OwnerReread is when a controller that keeps its pods from moving is read again, for the same reason.
	OwnerReread = 30 * time.Minute
	// OwnerUnreadable spaces out the reads of a controller that fail.
	OwnerUnreadable = time.Minute
	// ReportBlocker lets a blocker pass by itself, as when a quota still counts pods that have just moved.
	ReportBlocker = 5 * time.Second
	// LastingBlocker is when a blocker costs a pod its shadow, and when refused moves pause its workload.
	LastingBlocker = time.Minute
	// ClockSkew is how far ahead the time on a released pod may be. A later one is forged, and would never end its move.
	ClockSkew = time.Minute
	// PauseForgotten is how long after its end a pause no longer makes the next one longer.
	PauseForgotten = 12 * time.Hour
)

// Leaving a node.
const (
	// UnseenEviction is how long a pod whose eviction has passed counts as gone, if the watch does not show that.
	UnseenEviction = 5 * time.Second
	// MoveBegins is how long an eviction is held while no replacement has been asked for. It outlasts a leader's death.
	MoveBegins = 45 * time.Second
	// LeavingRemembered is how long after a held eviction the next is not held afresh, on a node that stays. It outlasts
	// the pause of a descheduler or an autoscaler that tries again.
	LeavingRemembered = time.Hour
)

// Shadows.
const (
	// ShadowUnserved is how long a shadow stays pending. It is just short of the 15 minutes after which alerts on
	// pending pods usually fire, and after which autoscalers give up on a node.
	ShadowUnserved = 14 * time.Minute
	// ShadowsBind is how long a replacement that cannot preempt shadows waits for the pending ones to get nodes. They
	// would take the room that its own gives up.
	ShadowsBind = 2 * time.Minute
	// ShadowRenewed is how long a shadow keeps a node that its pod cannot use, before it is made anew, once.
	ShadowRenewed = 10 * time.Second
	// ShadowIdle is how long shadows may keep a node while no pod moves. A pause then lets the node go.
	ShadowIdle = 5 * time.Minute
)

// Preemptions.
const (
	// PreemptorKnown is how long the scheduler's event about a preemption may take to come.
	PreemptorKnown = 15 * time.Second
	// RecentPreemption is the age past which a preemption is taken to have been counted by an earlier leader.
	RecentPreemption = 2 * time.Minute
)

// The leader's loops.
const (
	// Tick finds what only time changes, such as the end of a grace.
	Tick = 250 * time.Millisecond
	// Gather lets more changes come after the first, so that they share a step.
	Gather = 20 * time.Millisecond
	// Sweep paces what follows the index or the clock, since on a busy cluster those change all the time.
	Sweep = time.Second
	// Recheck is the longest that a pod goes without a look of its own, as in the scheduler's queue.
	Recheck = 5 * time.Minute
	// Request bounds a call to the API server. It is a webhook's default timeout.
	Request = 10 * time.Second
	// SlowWrite is when a write stops counting against other namespaces' turns. A healthy one takes milliseconds.
	SlowWrite = time.Second
	// WritesEnd is how long a plan of moves waits for the last one's writes, before it leaves their namespaces out.
	WritesEnd = 3 * time.Second
	// WritesShow is how long a write may take to come back through the watch, before a plan is made without it.
	WritesShow = 10 * time.Second
	// RepeatEvent keeps a waiting pod's event from expiring, which takes an hour by default.
	RepeatEvent = 40 * time.Minute
	// NodeReturns is how long the name of a virtual node that has gone is still checked at a binding.
	NodeReturns = time.Hour
	// JustSpilled is the age past which a running pod is taken to have got its events from an earlier leader.
	JustSpilled = time.Minute
	// CapWebhookReread bounds how long the webhooks for caps stay away if something else has removed them.
	CapWebhookReread = 15 * time.Second
	// GrantTableReread bounds how long the table of grants stays wrong if something else has replaced it.
	GrantTableReread = 15 * time.Second
	// LongestBilled keeps a gap between samples, as under a stale view, from being billed at the use that follows it.
	LongestBilled = 5 * time.Second
)

// Pace is the first and the longest wait of a Backoff.
type Pace struct{ First, Longest time.Duration }

// How attempts are spaced out.
var (
	// TargetRetry keeps a workload from a target where it has failed. Each try strands pods, so it starts long.
	TargetRetry = Pace{5 * time.Minute, time.Hour}
	// MoveRetry pauses a workload whose move has failed. Each try may have a node added.
	MoveRetry = Pace{10 * time.Minute, 6 * time.Hour}
	// ShadowRetry is for a workload whose shadows nobody served. An autoscaler's limit or a shortage may soon be over.
	ShadowRetry = Pace{15 * time.Minute, 2 * time.Hour}
	// ProbeRetry is for a pool whose one shadow nobody served. A try costs nothing, and spot returns at any time.
	ProbeRetry = Pace{time.Minute, 30 * time.Minute}
	// RescueRetry is short, because the pod is pending.
	RescueRetry = Pace{250 * time.Millisecond, 20 * time.Second}
	// ReleasedRetry is for the eviction of a released pod, or putting it back. It is short, because the pod is billed.
	ReleasedRetry = Pace{time.Second, time.Minute}
	// FailedPodRetry is for the eviction of a pod that failed at its provider, which a budget may forbid for long.
	FailedPodRetry = Pace{5 * time.Second, 5 * time.Minute}
	// RefusedRetry is for a write that the API server refuses, or that another controller undoes.
	RefusedRetry = Pace{2 * time.Second, 10 * time.Minute}
	// OwnObjectRetry is for writes in Spillway's own namespace, which seldom fail for long.
	OwnObjectRetry = Pace{time.Second, 5 * time.Minute}
	// GrantTableRetry is short, because a revoked grant may be in the table.
	GrantTableRetry = Pace{time.Second, GrantTableReread}
	// ReasonRetry is for noting on a pod a reason that comes and goes.
	ReasonRetry = Pace{2 * time.Second, time.Hour}
)
