package status

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// Leaving is a pod that is to be replaced before it leaves its node.
type Leaving struct {
	workload.Workload
	Pod   string              `json:"pod"`
	Node  string              `json:"node"`
	State policy.LeavingState `json:"state"`
	// HeldSeconds is how long ago its eviction was first held. It is nil if nobody has evicted it yet.
	HeldSeconds *int64 `json:"heldSeconds,omitzero"`
	Cause       string `json:"cause,omitempty"`
}

func (c *collector) leaving() {
	for _, p := range c.state.Moving() {
		if p.Leaving == nil || !c.lists(p.Key.Namespace) {
			continue
		}
		l := Leaving{Workload: p.Workload, Pod: p.Key.Name, Node: p.Node, State: p.LeavingState(), Cause: p.Leaving.Failed}
		if at := p.Leaving.HeldAt; !at.IsZero() {
			l.HeldSeconds = new(int64(max(c.state.Now().Sub(at), 0) / time.Second))
		}
		c.report.Leaving = append(c.report.Leaving, l)
	}
	slices.SortFunc(c.report.Leaving, func(a, b Leaving) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), a.Compare(b.Workload), cmp.Compare(a.Pod, b.Pod))
	})
}

func (r *Report) leavingRows() (rows [][]term.Cell) {
	for _, l := range r.Leaving {
		held := "-"
		if l.HeldSeconds != nil {
			held = duration.HumanDuration(time.Duration(*l.HeldSeconds) * time.Second)
		}
		state := term.Cell{Text: string(l.State)}
		if l.State == policy.NotReplaced {
			state = term.Cell{Text: state.Text + ": " + l.Cause, Colour: term.Red}
		}
		rows = append(rows, append(term.Cells(l.Node, l.Qualified(), l.Pod, held), state))
	}
	return rows
}
