// Package config defines Spillway's settings, and loads them from flags, the environment and a file.
package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/timing"
)

// Mode says how far a feature acts.
type Mode string

// The modes.
const (
	Enforce  Mode = "enforce"
	Warn     Mode = "warn" // report, and change nothing
	Disabled Mode = "disabled"
)

// Settings is the settings file. Start from Default, since the zero value is not valid.
type Settings struct {
	Burst    Burst    `json:"burst"`
	Drain    Drain    `json:"drain"`
	Priority Priority `json:"priority"`
	Guards   Guards   `json:"guards"`
}

// Burst configures spilling.
type Burst struct {
	Mode Mode `json:"mode"`
	// Grace leaves a pod pending this long first, so that the cluster autoscaler gets its chance.
	Grace Duration `json:"grace"`
	// WaitForRoom is how long a pod goes on waiting for real room once nothing is under way that would bring it.
	WaitForRoom Duration `json:"waitForRoom"`
	// SchedulerName routes opted-in pods of the default scheduler to this profile, unless they could preempt.
	SchedulerName string `json:"schedulerName"`
	// DefaultLimit is the cap for namespaces that set none, such as "pods=20,cpu=40".
	DefaultLimit string `json:"defaultLimit"`
	// MoveBack moves spilled pods once real room has been free for MoveBackAfter.
	MoveBack      bool     `json:"moveBack"`
	MoveBackAfter Duration `json:"moveBackAfter"`
	// MoveBackSurge starts a pod's replacement before the pod is evicted, where its Deployment allows a surge.
	MoveBackSurge bool    `json:"moveBackSurge"`
	ScaleUp       ScaleUp `json:"scaleUp"`
	// FailureTimeout is how long a spilled pod may fail at its provider before it is evicted.
	FailureTimeout Duration `json:"failureTimeout"`
	// TeamLabel names the label of a namespace whose value is the team that its cost is counted for.
	TeamLabel string `json:"teamLabel"`
	// StableReplicas is how many of each workload's pods stay off interruptible pools.
	StableReplicas Replicas `json:"stableReplicas"`
	// Pools are the real nodes, cheapest first. If there are none, all real nodes are alike.
	Pools []Pool `json:"pools"`
	// Targets are in order of preference. If there are none, each preset is a target.
	Targets []Target `json:"targets"`
}

// ScaleUp configures shadows: pending pods that make a node autoscaler add real room for spilled ones.
type ScaleUp struct {
	// Mode counts only with Burst.MoveBack. Empty means Disabled.
	Mode Mode `json:"mode"`
	// After is how long a pod runs on a virtual node before it gets a shadow.
	After Duration `json:"after"`
	// Limit is a cap on all shadows together.
	Limit string `json:"limit"`
}

// On reports whether the mode is enforce or warn.
func (s *ScaleUp) On() bool { return s.Mode == Enforce || s.Mode == Warn }

// Pool is a group of real nodes. A node belongs to the first that it matches.
type Pool struct {
	Name string `json:"name"`
	// Preset is empty or "spot". A node must match both it and NodeSelector. With neither, every node does.
	Preset       string `json:"preset,omitempty"`
	NodeSelector string `json:"nodeSelector,omitempty"`
	// Interruptible says that its nodes may be taken away. It and Tolerations override the preset's.
	Interruptible *bool           `json:"interruptible,omitempty"`
	Tolerations   []v1.Toleration `json:"tolerations,omitempty"`
	// Price is as a target's.
	Price string `json:"price,omitempty"`
}

// Target is a group of virtual nodes that pods may spill to.
type Target struct {
	Name string `json:"name"`
	// Preset names the provider. If it is empty, each node's provider is recognised from its labels and taints.
	Preset string `json:"preset,omitempty"`
	// NodeSelector is a label selector, such as "type=virtual-kubelet". If it is empty, the preset picks the nodes.
	NodeSelector string `json:"nodeSelector,omitempty"`
	// Tolerations are added to spilled pods. If there are none, the preset's taints are tolerated.
	Tolerations []v1.Toleration `json:"tolerations,omitempty"`
	// Limit is a cap on this target, across all namespaces.
	Limit string `json:"limit,omitempty"`
	// Allow and Deny name pod features, such as "hostPath", and override the preset.
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
	// These override the preset's limits on one pod. Zero lifts a limit.
	MaxCPU        Quantity `json:"maxCPU,omitempty"`
	MaxMemory     Quantity `json:"maxMemory,omitempty"`
	MaxContainers *int32   `json:"maxContainers,omitempty"`
	MaxVolumes    *int32   `json:"maxVolumes,omitempty"`
	// StartTimeout overrides how long the preset gives a pod to start. Zero waits for ever.
	StartTimeout *Duration `json:"startTimeout,omitempty"`
	// Price is for an hour of a core, a GiB, or a unit of another resource, such as "cpu=0.04,memory=0.005".
	Price string `json:"price,omitempty"`
	// Rounding overrides the preset's with the steps that a billed size is rounded up to, such as "cpu=1,memory=1Gi".
	Rounding string `json:"rounding,omitempty"`
	// Labels and Annotations are "key=value" pairs to add to spilled pods that lack the key.
	Labels      []string `json:"labels,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
}

// Drain configures holding an eviction until the pod's replacement is ready.
type Drain struct {
	// Mode goes no further than Burst.Mode. Empty means Disabled.
	Mode Mode `json:"mode"`
	// MaxWait is the longest that an eviction is held.
	MaxWait Duration `json:"maxWait"`
}

// DrainMode returns the one that is in force.
func (s *Settings) DrainMode() Mode {
	if s.Drain.Mode == Enforce || s.Burst.Mode == Disabled {
		return s.Burst.Mode
	}
	return cmp.Or(s.Drain.Mode, Disabled)
}

// Priority configures the priority guard.
type Priority struct {
	Mode Mode `json:"mode"`
	// Threshold is the highest priority that needs no grant.
	Threshold        int32    `json:"threshold"`
	ExemptNamespaces []string `json:"exemptNamespaces"`
	// GrantsWhenDown keeps the grants that Spillway has seen working while no replica answers.
	GrantsWhenDown bool `json:"grantsWhenDown"`
}

// Guards configures the guards against write fights.
type Guards struct {
	ReplicaSets  Mode `json:"replicaSets"`
	ClusterRoles Mode `json:"clusterRoles"`
	Secrets      Mode `json:"secrets"`
}

// Default returns the settings of an empty file.
func Default() *Settings {
	return &Settings{
		Burst: Burst{Mode: Enforce, WaitForRoom: Duration(timing.DefaultWaitForRoom),
			MoveBackAfter: Duration(30 * time.Second), FailureTimeout: Duration(time.Minute),
			StableReplicas: "1", MoveBack: true, MoveBackSurge: true,
			ScaleUp: ScaleUp{Mode: Enforce, After: Duration(time.Minute)}},
		Drain:    Drain{Mode: Enforce, MaxWait: Duration(5 * time.Minute)},
		Priority: Priority{Mode: Enforce, ExemptNamespaces: []string{"kube-system"}, GrantsWhenDown: true},
		Guards:   Guards{ReplicaSets: Enforce, ClusterRoles: Disabled, Secrets: Disabled},
	}
}

// Exempts reports whether a namespace is among the exempt ones.
func (p *Priority) Exempts(namespace string) bool {
	return slices.Contains(p.ExemptNamespaces, namespace)
}

// KeepsGrants reports whether the leader keeps a table of grants for the API server.
func (p *Priority) KeepsGrants() bool { return p.GrantsWhenDown && p.Mode != Disabled }

// Duration is written as "90s" or "5m".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. It refuses a negative duration.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf("%.64q is not a duration such as 0s, 90s or 5m", text)
	}
	*d = Duration(parsed)
	return nil
}

// Quantity is a resource quantity as it was written, such as "500m" or "16Gi".
type Quantity string

// Replicas is a number of a workload's pods, or a percentage such as "25%". Empty means none.
type Replicas string

// Of returns the number for a workload of so many pods. A percentage is rounded up.
func (r Replicas) Of(pods int) (int, error) {
	digits, percent := strings.CutSuffix(cmp.Or(string(r), "0"), "%")
	n, err := strconv.ParseUint(digits, 10, 31)
	switch {
	case err != nil || percent && n > 100:
		return 0, fmt.Errorf("%.64q is not a number such as 2, or a percentage from 0%% to 100%%", r)
	case percent:
		return (int(n)*pods + 99) / 100, nil
	}
	return min(int(n), pods), nil
}
