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
}

func newMeter(o *Options) *meter {
	return &meter{Options: o, last: o.State.Now(), namespaces: map[string]struct{}{}}
}

func (m *meter) sweep(context.Context) {
	now := m.State.Now()
	seconds := min(now.Sub(m.last), longestInterval).Seconds()
	m.last = now
	for _, p := range m.State.Pods() {
		if share, ok := m.State.Use.Share(p.UID); ok && !share.Pending && !p.Failing {
			m.namespaces[p.Key.Namespace] = struct{}{}
			m.Metrics.CPUSeconds.WithLabelValues(p.Key.Namespace, share.Target).Add(float64(share.Resources.MilliCPU) / 1000 * seconds)
			m.Metrics.MemorySeconds.WithLabelValues(p.Key.Namespace, share.Target).Add(float64(share.Resources.Memory) * seconds)
		}
	}
	for namespace := range m.namespaces {
		if _, exists := m.State.Namespaces.Get("", namespace); !exists {
			m.Metrics.CPUSeconds.DeletePartialMatch(prometheus.Labels{"namespace": namespace})
			m.Metrics.MemorySeconds.DeletePartialMatch(prometheus.Labels{"namespace": namespace})
			delete(m.namespaces, namespace)
		}
	}
}
