package serve

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/internal/events"
	"github.com/spillway-k8s/spillway/internal/metrics"
)

func TestAFloodOfEventsIsCountedAndSparesOtherNamespaces(t *testing.T) {
	dropped := metrics.New().DroppedEvents
	r := newRecorder(nil, dropped)
	for range maxEvents + 7 {
		events.SpillHeld.Record(r, &v1.ObjectReference{Namespace: "crowd", Name: "web"}, "crowd")
	}
	events.SpillHeld.Record(r, &v1.ObjectReference{Namespace: "quiet", Name: "web"}, "100% %s")
	r.waiting.Pop()
	second, _ := r.waiting.Pop()
	if second.Message != "100% %s" || testutil.ToFloat64(dropped.WithLabelValues("backlog")) != 7 {
		t.Errorf("the second event says %q, and %v were dropped", second.Message, testutil.ToFloat64(dropped))
	}
}
