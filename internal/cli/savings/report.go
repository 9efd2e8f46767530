package savings

import (
	"time"

	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// hoursPerMonth is a twelfth of a year, as clouds count it.
const hoursPerMonth = 730

// Report is the answer. All of its amounts of money are nil unless it is Priced.
type Report struct {
	Time time.Time `json:"time"`
	// Priced is set if there are prices, and every pool and target that changes has one. Unpriced names those in use
	// that have none.
	Priced   bool     `json:"priced"`
	Unpriced []string `json:"unpriced"`
	// Total sums the pools and the targets.
	Total Row `json:"total"`
	// SavingWithTodaysNodes is the part of the total's saving that needs no node to be added.
	SavingWithTodaysNodes *Money `json:"savingWithTodaysNodes,omitzero"`
	SavingWithNewNodes    *Money `json:"savingWithNewNodes,omitzero"`
	// Margin is how far the saving may be off, either way, because pods may be packed otherwise. AtRisk is how much less
	// it may be besides, for causes that the Assumptions name.
	Margin *Money `json:"margin,omitzero"`
	AtRisk *Money `json:"atRisk,omitzero"`

	Pools   []Pool `json:"pools"`
	Targets []Tier `json:"targets"`
	// Namespaces has those that save the most first. With UnusedRoom, which no pod requests, they add up to the total.
	Namespaces []Namespace `json:"namespaces"`
	UnusedRoom *Share      `json:"unusedRoom,omitzero"`
	// Blockers has those that keep the most first.
	Blockers    []Blocker `json:"blockers"`
	Assumptions []string  `json:"assumptions"`
	// StarterSettings is a settings file with the pools that were found, if the settings list none.
	StarterSettings string `json:"starterSettings,omitempty"`
}

// Stages has one value for each state of the cluster.
type Stages[T any] struct {
	Now T `json:"now"`
	// TodaysNodes is once it has settled with no node added, and NewNodes once it has settled altogether.
	TodaysNodes T `json:"withTodaysNodes"`
	NewNodes    T `json:"withNewNodes"`
}

// All returns the values in order.
func (s Stages[T]) All() []T { return []T{s.Now, s.TodaysNodes, s.NewNodes} }

func mapStages[T, U any](s Stages[T], f func(T) U) Stages[U] {
	return Stages[U]{f(s.Now), f(s.TodaysNodes), f(s.NewNodes)}
}

// Money is an amount in the currency of the settings' prices.
type Money struct {
	PerHour  float64 `json:"perHour"`
	PerMonth float64 `json:"perMonth"`
}

// Row is what some capacity is and costs at each stage. A saving is negative if it comes to cost more.
type Row struct {
	Stages[Usage]
	Saving *Money `json:"saving,omitzero"`
}

// Usage is what is paid for: all of a pool's nodes, or what the pods on a target request.
type Usage struct {
	Nodes int `json:"nodes"`
	Pods  int `json:"pods"`
	// MilliCPU is in thousandths of a core, and Memory in bytes.
	MilliCPU int64  `json:"milliCPU"`
	Memory   int64  `json:"memory"`
	Cost     *Money `json:"cost,omitzero"`
}

// Tier is a pool or a target.
type Tier struct {
	Name string `json:"name"`
	Row
}

// Pool is a Tier of real nodes.
type Pool struct {
	Tier
	Nodes []Node `json:"nodes"`
}

// Node has the percentage of a node that is requested at each stage, of the resource that is fullest. That is nil if
// the node does not exist then.
type Node struct {
	Name     string `json:"name"`
	MilliCPU int64  `json:"milliCPU"`
	Stages[*int]
}

// Share is what some pods request at each stage, at the prices of their pools and targets.
type Share struct {
	Stages[Placement]
	Saving *Money `json:"saving,omitzero"`
}

// Placement counts pods by pool, and those on virtual nodes by target.
type Placement struct {
	Pools   map[string]int `json:"pools,omitempty"`
	Targets map[string]int `json:"targets,omitempty"`
	Cost    *Money         `json:"cost,omitzero"`
}

// Namespace has its workloads, those that save the most first.
type Namespace struct {
	Name string `json:"name"`
	Share
	Workloads []Workload `json:"workloads"`
}

// Workload is one workload's Share.
type Workload struct {
	workload.Workload
	Share
}

// Blocker is one cause that keeps nodes of a later pool, or pods on virtual nodes, once the cluster has settled.
type Blocker struct {
	Reason blocker.Reason `json:"reason"`
	// Says and Cure speak of one pod of the Workloads, of which those with the most pods kept come first.
	Says      string              `json:"says"`
	Cure      string              `json:"cure"`
	Workloads []workload.Workload `json:"workloads"`
	// Nodes are real, and Pods on virtual nodes. Of a node with several causes, each has an equal part of the cores and
	// of the cost.
	Nodes    int    `json:"nodes"`
	Pods     int    `json:"virtualPods"`
	MilliCPU int64  `json:"milliCPU"`
	Cost     *Money `json:"cost,omitzero"`
	// canOptIn is set if the cure is for the namespace to opt in.
	canOptIn bool
}

// money takes an amount of quantity.Cost.
func (r *Report) money(amount int64) *Money {
	if !r.Priced {
		return nil
	}
	return &Money{PerHour: quantity.Money(amount), PerMonth: quantity.Money(amount) * hoursPerMonth}
}
