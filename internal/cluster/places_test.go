package cluster

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/policy"
)

func TestAPlaceLastsUntilItsPodComesOrCannot(t *testing.T) {
	token := func(p *v1.Pod) { p.Annotations[names.Claim] = "token" }
	for name, tc := range map[string]struct {
		then        func(*State)
		want        policy.Used
		unconfirmed bool
	}{
		"the API server may still store it": {func(s *State) { s.ExpirePlaces(epoch.Add(34 * time.Second)) }, policy.Used{Pending: 1}, true},
		"it has given up":                   {func(s *State) { s.ExpirePlaces(epoch.Add(PlaceLife)) }, policy.Used{}, false},
		"it comes":                          {func(s *State) { s.SetPod(pod("p", spilled, token)) }, policy.Used{Pending: 1}, false},
		"it is first seen bound":            {func(s *State) { s.SetPod(pod("p", spilled, token, on("virtual"))) }, policy.Used{Placed: 1}, false},
		"it comes without the spill":        {func(s *State) { s.SetPod(pod("p", token)) }, policy.Used{}, false},
		"a sibling comes":                   {func(s *State) { s.SetPod(pod("p")) }, policy.Used{Pending: 1}, true},
		"another namespace has its token":   {func(s *State) { s.SetPod(pod("p", token, func(p *v1.Pod) { p.Namespace = "other" })) }, policy.Used{Pending: 1}, true},
		"it is reviewed again":              {func(s *State) { s.HoldPlace(policy.NewPod(pod("p", spilled)), "token") }, policy.Used{Pending: 1}, true},
	} {
		s, _ := newState()
		s.HoldPlace(policy.NewPod(pod("p", spilled)), "token")
		if tc.then(s); used(s) != tc.want || s.Unconfirmed() != tc.unconfirmed {
			t.Errorf("%s: got the use %+v, and unconfirmed is %t", name, used(s), s.Unconfirmed())
		}
	}
}
