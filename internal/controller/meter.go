package controller

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// longestInterval keeps a pause, such as a stale view, from being billed at the use that follows it.
const longestInterval = 5 * time.Second

// meter counts what is requested on virtual nodes, by sampling at each sweep.
type meter struct {
	*Options
	last time.Time
	// namespaces have series, which go when the namespace does.
	namespaces map[string]struct{}
	// rates are those of the State at version.
	rates   map[series]requested
	version uint64
}

type (
	series    struct{ namespace, target string }
	requested struct{ cores, bytes float64 }
)

func newMeter(o *Options) *meter {
	return &meter{Options: o, last: o.State.Now(), namespaces: map[string]struct{}{}}
}

func (m *meter) sweep(context.Context) {
	now := m.State.Now()
	seconds := min(now.Sub(m.last), longestInterval).Seconds()
	m.last = now
	if version := m.State.Version(); m.rates == nil || version != m.version {
		m.rates, m.version = m.sum(), version
	}
	for s, rate := range m.rates {
		m.namespaces[s.namespace] = struct{}{}
		m.Metrics.CPUSeconds.WithLabelValues(s.namespace, s.target).Add(rate.cores * seconds)
		m.Metrics.MemorySeconds.WithLabelValues(s.namespace, s.target).Add(rate.bytes * seconds)
	}
	for namespace := range m.namespaces {
		if _, exists := m.State.Namespaces.Get("", namespace); !exists {
			m.Metrics.CPUSeconds.DeletePartialMatch(prometheus.Labels{"namespace": namespace})
			m.Metrics.MemorySeconds.DeletePartialMatch(prometheus.Labels{"namespace": namespace})
			delete(m.namespaces, namespace)
		}
	}
}

func (m *meter) sum() map[series]requested {
	rates := map[series]requested{}
	for _, p := range m.State.OnVirtualNodes() {
		if share, ok := m.State.Use.Share(p.UID); ok && !share.Pending && !p.Failing {
			s := series{p.Key.Namespace, share.Target}
			rates[s] = requested{rates[s].cores + float64(share.Resources.MilliCPU)/1000, rates[s].bytes + float64(share.Resources.Memory)}
		}
	}
	return rates
}
