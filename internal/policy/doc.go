// Package policy holds Spillway's decisions. Each takes facts and a time, and returns effects and blockers. It changes
// nothing, and has no client, clock, lock or goroutine. The webhooks, the controller, the plugin and the commands all
// call it, so they cannot disagree.
//
//	Place       the first tier that takes a pod now, or what it waits for
//	CheckNode   whether a scheduler may put a pod on a node of a later tier
//	Move        which pods move to an earlier tier or to make up a floor, and which get a shadow
//	CheckGrant  whether a pod may preempt
package policy
