package scene

import (
	"fmt"
	"strings"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// addPools gives a finished scene pools, floors and interruptions, so that those meet every other kind of trouble.
func (g *generator) addPools() {
	s := &g.scene
	pools, kinds := sandbox.TwoPools, []string{sandbox.Spot, sandbox.OnDemand}
	if g.chance(40) {
		pools, kinds = sandbox.ThreePools, append(kinds, sandbox.Reserved)
	}
	burst := fmt.Sprintf("burst: {pools: %s, stableReplicas: %s, ", pools, oneOf(g, "0", "1", "1", "2", "25%"))
	s.Settings, s.TaintedSpot = strings.Replace(s.Settings, "burst: {", burst, 1), g.chance(30)

	drawn, keepsVirtual := s.Steps, g.chance(50)
	s.Steps = nil
	for i, kind := range kinds {
		if g.chance(75) {
			g.add(0, AddNode{Name: kind + "-1", CPUs: oneOf(g, 2, 4, 6), Zone: zones[i%len(zones)], Kind: kind})
		}
	}
	for _, step := range drawn {
		switch action := step.Do.(type) {
		case AddVirtualNode:
			if !keepsVirtual {
				continue
			}
		case AddNode:
			action.Kind = oneOf(g, sandbox.Spot, oneOf(g, kinds...), oneOf(g, kinds...))
			step.Do = action
		case Deploy:
			action.Floor, action.PrefersApart = oneOf(g, "", "", "", "0", "3", "50%"), g.chance(20)
			step.Do = action
		}
		s.Steps = append(s.Steps, step)
		if step.Wait > 0 && g.chance(15) {
			g.add(g.seconds(0, 1, 20, 90), Interrupt{g.seconds(0, 30, 120), g.seconds(30, 180, 600)})
		}
	}
}
