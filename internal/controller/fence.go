package controller

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// FenceOldRescues makes sure that no rescue that an earlier leader sent can still apply, however long the network
// holds it back. A rescue names the pod's version, so this gives every pod that waits under a cap a new one.
//
// It gives up on pods that it still cannot patch after timing.UnseenCap, as when a webhook of their namespace is down.
// They must not stop all spills under caps, and what stops these patches stops rescues too.
func (c *Controller) FenceOldRescues(ctx context.Context) error {
	// Each has its last write, or nil.
	unfenced := map[*cluster.Pod]*write{}
	for _, p := range c.State.Pods() {
		if c.State.NeedsRescue(p) && policy.MayBeCapped(&p.Pod, new(c.State.Facts(p.Key.Namespace))) {
			unfenced[p] = nil
		}
	}
	giveUp := c.State.Now().Add(timing.UnseenCap)
	return wait.PollUntilContextCancel(ctx, timing.Sweep, true, func(ctx context.Context) (bool, error) {
		if c.State.Settings().Burst.Mode != config.Enforce {
			return true, nil
		}
		for p, last := range unfenced {
			switch latest := c.State.Pod(p.Key); {
			case last != nil && last.hasEnded() && last.err == nil:
				delete(unfenced, p)
				giveUp = timing.Later(giveUp, c.State.Now().Add(timing.Request)) // a long backlog is no failure
			case latest == nil || latest.ResourceVersion != p.ResourceVersion: // it is fenced by its change
				delete(unfenced, p)
			case last == nil || last.hasEnded():
				unfenced[p] = newWrite(p.Key.Namespace, func(ctx context.Context) error { return c.touch(ctx, p) })
				c.writes.add(ctx, unfenced[p])
			}
		}
		if !c.Current() { // what fails meanwhile says nothing about the pods' namespaces
			giveUp = timing.Later(giveUp, c.State.Now().Add(timing.Request))
		}
		return len(unfenced) == 0 || c.State.Now().After(giveUp), nil
	})
}

// touch changes a pod's token, which means nothing once the pod exists. It fails only if that is worth trying again.
func (c *Controller) touch(ctx context.Context, p *cluster.Pod) error {
	token := map[string]string{names.Claim: p.ResourceVersion}
	err := c.patchMetadata(ctx, &p.Pod, metav1.ObjectMeta{ResourceVersion: p.ResourceVersion, Annotations: token})
	if err == nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err) || refused(err) {
		return nil
	}
	klog.InfoS("Cannot fence a held pod", "pod", p.Key, "cause", cause(err))
	return err
}
