// Package metrics names everything that Spillway exports to Prometheus.
//
// Label values come from fixed sets, from the settings, or from the names of namespaces, teams and priority classes.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

// Metrics holds what is counted as it happens. A Gauge is read from the cluster's state at a scrape.
type Metrics struct {
	Registry *prometheus.Registry

	Decisions         *prometheus.CounterVec
	PriorityDecisions *prometheus.CounterVec
	EvictionDecisions *prometheus.CounterVec
	Refusals          *prometheus.CounterVec
	Preemptions       *prometheus.CounterVec
	GrantTableErrors  prometheus.Counter
	GuardActions      *prometheus.CounterVec
	AdmissionSeconds  *prometheus.HistogramVec
	AdmissionErrors   *prometheus.CounterVec
	PassedReviews     *prometheus.CounterVec
	Rescues           *prometheus.CounterVec
	Evictions         *prometheus.CounterVec
	Moves             *prometheus.CounterVec
	ShadowWrites      *prometheus.CounterVec
	CPUSeconds        *prometheus.CounterVec
	MemorySeconds     *prometheus.CounterVec
	Cost              *prometheus.CounterVec
	TeamCost          *prometheus.CounterVec
	DroppedEvents     *prometheus.CounterVec
	SettingsReloads   *prometheus.CounterVec
	HeldPods          *prometheus.GaugeVec
	OldestHold        *prometheus.GaugeVec

	names []string
}

// The gauges, which the collector in package serve fills in.
var (
	BuildInfo   = gauge("build_info", "Always 1.", "version")
	Leader      = gauge("leader", "1 on the replica that runs the controllers.")
	DecidesCaps = gauge("decides_caps",
		"1 while this replica can have capped pods decided at admission: by itself, or by the leader.")
	Stale = gauge("view_stale",
		"1 while this replica does not spill because its view of the cluster is stale.")
	StalenessSeconds  = gauge("view_staleness_seconds", "How long this replica has been cut off from the API server.")
	SettingsValid     = gauge("settings_valid", "0 while the settings file is bad and the last good settings are in use.")
	CertificateExpiry = gauge("certificate_expiry_timestamp_seconds", "When the serving certificate expires.")
	Claims            = gauge("claims", "Claims held for pods that are not bound yet.")
	RealNodes         = gauge("real_nodes", "Real nodes in the index.")
	IndexedPods       = gauge("indexed_pods", "Bound, unfinished pods in the index.")
	RealAllocatable   = gauge("real_allocatable",
		"Allocatable room of the uncordoned real nodes, in cores, bytes or units.", "resource")
	RealHeadroom = gauge("real_headroom", "Free room of the uncordoned real nodes, in cores, bytes or units.",
		"resource")
	VirtualPods     = gauge("virtual_pods", "Pods bound to a target's nodes, or pending and spilled to it.", "target")
	VirtualRequests = gauge("virtual_requests", "Requests of those pods, in cores or bytes.", "target", "resource")
	TargetReady     = gauge("target_ready_nodes", "Nodes of a target that are ready and not cordoned.", "target")
	TargetResting   = gauge("target_resting", "1 while a target takes no pods because several namespaces failed on it.",
		"target")
	CapFill = gauge("cap_fill_ratio",
		"How much is in use of the fullest resource of a namespace's or a target's cap. Limits of 0 are left out.",
		"kind", "name")
	PoolNodes       = gauge("pool_nodes", "Real nodes in a pool.", "pool")
	PoolPods        = gauge("pool_pods", "Pods on a pool's nodes.", "pool")
	PoolAllocatable = gauge("pool_allocatable", "Allocatable room of those nodes, in cores or bytes.", "pool", "resource")
	PoolRequests    = gauge("pool_requests", "Requests of the pods there, in cores or bytes.", "pool", "resource")
	PoolCost        = gauge("pool_cost_per_hour", "What an hour of a pool's nodes costs, used or not.", "pool")
	BelowFloor      = gauge("pods_below_floor", "Pods on interruptible pools that their floors need elsewhere.")
	OldestSpill     = gauge("oldest_spill_age_seconds",
		"Age of the oldest pod that Spillway spilled and that is on a virtual node.")
	Shadows      = gauge("shadows", "Shadows, by whether they are pending or bound.", "state")
	ReleasedPods = gauge("released_pods", "Pods that are released from their ReplicaSets while their replacements start.")
	LeavingPods  = gauge("leaving_pods", "Pods that are to be replaced before they leave their nodes.", "state")
	StayingPods  = gauge("staying_pods", "Spilled pods on virtual nodes, by the last reason why they did not move back.",
		"reason")
)

// Gauge describes a value that is read at each scrape.
type Gauge struct {
	Desc *prometheus.Desc
	name string
}

const prefix = "spillway_"

func gauge(name, help string, labels ...string) Gauge {
	return Gauge{Desc: prometheus.NewDesc(prefix+name, help, labels, nil), name: prefix + name}
}

// Gauges lists them all.
func Gauges() []Gauge {
	return []Gauge{
		BuildInfo, Leader, DecidesCaps, Stale, StalenessSeconds, SettingsValid, CertificateExpiry, Claims,
		RealNodes, IndexedPods, RealAllocatable, RealHeadroom, VirtualPods, VirtualRequests, TargetReady, TargetResting,
		CapFill, PoolNodes, PoolPods, PoolAllocatable, PoolRequests, PoolCost, BelowFloor,
		OldestSpill, Shadows, ReleasedPods, LeavingPods, StayingPods,
	}
}

// New returns counters at zero, in a registry of their own.
func New() *Metrics {
	m := &Metrics{Registry: prometheus.NewRegistry()}
	m.Decisions = m.counter("spill_decisions_total", "Decisions on whether a pod spills.", "stage", "action", "reason")
	m.PriorityDecisions = m.counter("priority_decisions_total", "Decisions of the priority guard.", "reason")
	m.EvictionDecisions = m.counter("eviction_decisions_total", "Decisions on whether an eviction is held.",
		"action", "reason")
	m.Refusals = m.counter("priority_refusals_total",
		"Pods that the priority guard refused, or in warn mode would refuse.", "mode", "reason")
	m.Preemptions = m.counter("preemptions_total",
		"Pods that were preempted, but for placeholders. Counted by the leader.",
		"preemptor_namespace", "preemptor_class", "victim_namespace")
	m.GrantTableErrors = m.counter("grant_table_errors_total",
		"Times that the leader could not bring the table of grants up to date.").WithLabelValues()
	m.GuardActions = m.counter("guard_actions_total", "Times that a guard against write fights acted or warned.",
		"guard", "action")
	m.AdmissionErrors = m.counter("admission_errors_total", "Requests that were turned away before any decision.",
		"webhook", "cause")
	m.PassedReviews = m.counter("passed_reviews_total",
		"Reviews of capped pods and of evictions that this replica had to pass to the leader, by result.", "result")
	m.Rescues = m.counter("rescues_total", "Unschedulable pods that were given a target's tolerations.", "target")
	m.Evictions = m.counter("evictions_total", "Pods that Spillway evicted.", "reason")
	m.Moves = m.counter("move_back_steps_total",
		"Pods released from their ReplicaSets, and released pods that were put back.", "step")
	m.ShadowWrites = m.counter("shadow_writes_total", "Shadows created and deleted, and creations that were refused.",
		"result")
	m.CPUSeconds = m.counter("virtual_cpu_seconds_total",
		"Requested core-seconds on virtual nodes. Counted by the leader.", "namespace", "target")
	m.MemorySeconds = m.counter("virtual_memory_byte_seconds_total",
		"Requested byte-seconds on virtual nodes. Counted by the leader.", "namespace", "target")
	m.Cost = m.counter("virtual_cost_total",
		"What pods on virtual nodes have cost, by their targets' prices. Counted by the leader.", "namespace", "target")
	m.TeamCost = m.counter("virtual_team_cost_total",
		"The same cost, by the namespace's label that burst.teamLabel names.", "team", "target")
	m.DroppedEvents = m.counter("dropped_events_total", "Events that were not stored, by cause.", "cause")
	m.SettingsReloads = m.counter("settings_reloads_total", "Changes of the settings file, by result.", "result")

	const held = prefix + "held_pods"
	m.HeldPods = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: held, Help: "Unschedulable pods of opted-in namespaces that cannot spill now. Set on the leader.",
	}, []string{"reason"})
	const oldestHold = prefix + "oldest_hold_age_seconds"
	m.OldestHold = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: oldestHold,
		Help: "How long the oldest held pod has been pending, but for pods that no target is open to. Set on the leader.",
	}, []string{"reason"})
	const duration = prefix + "admission_duration_seconds"
	m.AdmissionSeconds = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: duration, Help: "Time from a review's first byte to its answer.",
		Buckets: prometheus.ExponentialBuckets(25e-6, 3, 12),
	}, []string{"webhook"})
	m.names = append(m.names, held, oldestHold, duration)
	m.Registry.MustRegister(m.HeldPods, m.OldestHold, m.AdmissionSeconds, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *Metrics) counter(name, help string, labels ...string) *prometheus.CounterVec {
	c := prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	m.Registry.MustRegister(c)
	m.names = append(m.names, prefix+name)
	return c
}

// Names lists every metric of Spillway's own, also those that have no sample yet.
func Names() []string {
	names := New().names
	for _, g := range Gauges() {
		names = append(names, g.name)
	}
	return names
}
