package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// report lists the pods that have stayed for a while, and whose reason has changed.
func (p *planning) report() {
	for _, c := range p.candidates {
		reason, last := c.stay.Kind.Reason(), blocker.LastStay(c.Object)
		settled := runsSince(c.Object).Add(time.Duration(p.Burst.MoveBackAfter))
		switch {
		case reason == "" || reason == last.Reason() || len(p.Stays) == MostWrites:
		case c.stay.Kind == blocker.NamespaceLeft && last == blocker.None: // only a wrong reason is put right there
		case c.stay.Kind != blocker.AwaitsNode && !p.after(settled):
		case !slices.Contains(c.told, reason):
			p.Stays = append(p.Stays, Staying{Pod: c.Pod, Why: p.withFigures(c)})
		case p.after(c.telling.Until):
			p.Stays = append(p.Stays, Staying{Pod: c.Pod, Why: c.stay, Again: true})
		}
	}
}

// withFigures leaves what is costly to put in words until it is to be said.
func (p *planning) withFigures(c *candidate) blocker.Blocker {
	if c.stay.Kind == blocker.NoRoomToMove {
		return blocker.NoRoomToMove.Of(p.Room.First.Explain(c.replacement.Request).String())
	}
	return c.stay
}

// WhyAway plans as Move does, and returns what keeps one pod on its virtual node, or how far it has come on its way
// home. It says at once what the leader says only if it lasts.
func WhyAway(f *MoveFacts, last *MoveMemory, pod *Pod) blocker.Blocker {
	switch {
	case workload.ReleasedHash(pod.Object) != "":
		return blocker.Moving.Of()
	case !pod.Steered() || pod.Daemon:
		return blocker.NotSpilled.Of()
	case movingOff(f.Burst).Blocks(): // turning it on is no cure for a pod that must stay
		return cmp.Or(workload.MustStay(pod.Object, f.Namespace(pod.Key.Namespace), f.Now), movingOff(f.Burst))
	}
	p := plan(f, last)
	i := slices.IndexFunc(p.candidates, func(c *candidate) bool { return c.UID == pod.UID })
	if i < 0 {
		return blocker.NotSpilled.Of()
	}
	c := p.candidates[i]
	switch {
	case c.blocked.Blocks():
		return c.blocked
	case c.stay.Blocks() && c.stay.Kind != blocker.ShadowRefused: // which takes the leader's template to tell
		return p.withFigures(c)
	case c.fits:
		return p.whyNotYet(c)
	case c.shadow.bound():
		return blocker.UnusableShadow.Of()
	}
	return blocker.AwaitsShadow.Of(time.Duration(f.Burst.ScaleUp.After).String())
}

// whyNotYet takes a pod whose replacement has room.
func (p *planning) whyNotYet(c *candidate) blocker.Blocker {
	if c.eligible {
		return blocker.AwaitsBatch.Of()
	}
	return blocker.AwaitsLastingRoom.Of(time.Duration(p.Burst.MoveBackAfter).String())
}
