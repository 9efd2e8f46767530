package admission

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// bind refuses to put a pod on a virtual node beyond a cap. Its scheduler, or its controller, tries again.
func (s *server) bind(ctx context.Context, req *request[reviewedPod], node string) response {
	v := s.State.Fleet().Node(node)
	if v == nil && s.View.Synced() && s.State.Up(node) { // a real node has the name now
		return response{}
	}
	if s.PassToLeader != nil && s.State.Follows() {
		if r, over := pass(ctx, s, req); over {
			return r
		}
	}
	pod := s.podToBind(ctx, req)
	if pod == nil || v == nil {
		return response{refusal: "Spillway has not seen this pod or its node yet, and a cap may apply", hangUp: true}
	}
	why := s.State.Bind(pod, v, s.View.Current(), req.DryRun)
	if !why.Blocks() {
		return response{}
	}
	if !req.DryRun {
		s.Metrics.Decisions.WithLabelValues("binding", string(why.Kind.Action()), string(why.Kind.Reason())).Inc()
	}
	refusal := "Spillway keeps this pod off the virtual node " + node + ": " + why.String()
	return response{refusal: refusal, hangUp: why.Kind == blocker.AwaitsLeader}
}

// podToBind returns nil if the watch is too far behind the scheduler's.
func (s *server) podToBind(ctx context.Context, req *request[reviewedPod]) (pod *policy.Pod) {
	if req.Kind.Kind == "Pod" {
		return policy.NewPod(req.Object.pod(req.Namespace))
	}
	key, uid := types.NamespacedName{Namespace: req.Namespace, Name: req.Object.Metadata.Name}, req.Object.Metadata.UID
	await(ctx, func() bool {
		if p := s.State.Pod(key); p != nil && p.Object != nil && (uid == "" || p.UID == uid) {
			pod = &p.Pod
		}
		return pod != nil
	})
	return pod
}

// await gives the watches a moment to meet a condition.
func await(ctx context.Context, met func() bool) {
	condition := func(context.Context) (bool, error) { return met(), nil }
	_ = wait.PollUntilContextTimeout(ctx, timing.WatchLag/10, timing.WatchLag, true, condition) // the review goes on
}
