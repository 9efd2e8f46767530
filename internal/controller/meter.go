package controller

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// meter counts what is requested on virtual nodes, and what that costs, by sampling at each sweep.
type meter struct {
	*Controller
	last time.Time
	// namespaces and teams have series, which go when the namespace does, and when no namespace has the team.
	namespaces, teams sets.Set[string]
	// rates are those of the State at version.
	rates   map[series]use
	version uint64
}

type series struct {
	namespace, target string
	// team is empty unless the settings name a label.
	team   string
	priced bool
}

type use struct{ cores, bytes, perHour float64 }

func newMeter(c *Controller) *meter {
	return &meter{Controller: c, last: c.State.Now(), namespaces: sets.New[string](), teams: sets.New[string]()}
}

func (m *meter) sweep(context.Context) {
	now := m.State.Now()
	elapsed := min(now.Sub(m.last), timing.LongestBilled)
	m.last = now
	if version := m.State.Version(); m.rates == nil || version != m.version {
		m.rates, m.version = m.sum(), version
		defer m.prune()
	}
	for s, rate := range m.rates {
		m.namespaces.Insert(s.namespace)
		m.Metrics.CPUSeconds.WithLabelValues(s.namespace, s.target).Add(rate.cores * elapsed.Seconds())
		m.Metrics.MemorySeconds.WithLabelValues(s.namespace, s.target).Add(rate.bytes * elapsed.Seconds())
		if s.priced {
			m.Metrics.Cost.WithLabelValues(s.namespace, s.target).Add(rate.perHour * elapsed.Hours())
		}
		if s.priced && s.team != "" {
			m.teams.Insert(s.team)
			m.Metrics.TeamCost.WithLabelValues(s.team, s.target).Add(rate.perHour * elapsed.Hours())
		}
	}
}

func (m *meter) sum() map[series]use {
	rates, fleet := map[series]use{}, m.State.Fleet()
	for p, share := range m.State.Billed {
		_, exists := m.State.Namespaces.Get("", p.Key.Namespace)
		if v := fleet.BilledAs(p.Node, p.Target); exists && v != nil {
			s := series{p.Key.Namespace, share.Target, m.State.TeamOf(p.Key.Namespace), v.Priced()}
			rate := rates[s]
			rate.cores += float64(share.Resources.MilliCPU) / 1000
			rate.bytes += float64(share.Resources.Memory)
			rate.perHour += quantity.Money(share.Cost)
			rates[s] = rate
		}
	}
	return rates
}

func (m *meter) prune() {
	for namespace := range m.namespaces {
		if _, exists := m.State.Namespaces.Get("", namespace); !exists {
			for _, counter := range [...]*prometheus.CounterVec{m.Metrics.CPUSeconds, m.Metrics.MemorySeconds, m.Metrics.Cost} {
				counter.DeletePartialMatch(prometheus.Labels{"namespace": namespace})
			}
			m.namespaces.Delete(namespace)
		}
	}
	if len(m.teams) == 0 {
		return
	}
	gone := m.teams.Clone()
	for _, namespace := range m.State.Namespaces.In("") {
		gone.Delete(m.State.TeamOf(namespace.Name))
	}
	for team := range gone {
		m.Metrics.TeamCost.DeletePartialMatch(prometheus.Labels{"team": team})
		m.teams.Delete(team)
	}
}
