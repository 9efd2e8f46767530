package audit

// EmptyTarget is a target or a pool of the settings that matches no node.
type EmptyTarget struct {
	Name string `json:"name"`
	// Selects is its node selector, or else names its preset.
	Selects string `json:"selects"`
}

// findEmptyTargets fails no audit, since a provider may be installed after Spillway.
func (a *auditor) findEmptyTargets() {
	fleet := a.state.Fleet()
	for _, target := range fleet.Reported() {
		if len(fleet.Of(target)) == 0 {
			a.report.EmptyTargets = append(a.report.EmptyTargets, EmptyTarget{target.Name, target.Selects()})
		}
	}
}
