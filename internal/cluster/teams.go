package cluster

import "cmp"

// NoTeam is the team of a namespace that lacks the label. It is no valid value of a label.
const NoTeam = "(none)"

// TeamOf returns the team that a namespace's cost is counted for. It is empty unless the settings name a label.
func (s *State) TeamOf(name string) string {
	label, namespace := s.Settings().Burst.TeamLabel, s.namespace(name)
	switch {
	case label == "":
		return ""
	case namespace == nil:
		return NoTeam
	}
	return cmp.Or(namespace.Labels[label], NoTeam)
}
