package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

// writes counts write requests, whoever made them and whether or not they succeeded.
type writes struct{ pods, events float64 }

// settledWrites returns the totals once they stand still, since events are sent in the background.
func settledWrites(ctx context.Context, client kubernetes.Interface) (total writes, err error) {
	total.pods = -1
	err = wait.PollUntilContextTimeout(ctx, time.Second, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		previous := total
		total, err = countWrites(ctx, client)
		return total == previous, err
	})
	if err != nil {
		return writes{}, fmt.Errorf("waiting for writes to stop: %w", err)
	}
	return total, nil
}

// countWrites asks the API server for its own totals.
func countWrites(ctx context.Context, client kubernetes.Interface) (writes, error) {
	page, err := client.CoreV1().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return writes{}, fmt.Errorf("reading the API server's metrics: %w", err)
	}
	return parseWrites(page)
}

func parseWrites(page []byte) (writes, error) {
	const requests = "apiserver_request_total"
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(page))
	if err != nil {
		return writes{}, fmt.Errorf("parsing the API server's metrics: %w", err)
	}
	if families[requests] == nil {
		return writes{}, fmt.Errorf("the API server does not report %s", requests)
	}
	var w writes
	for _, m := range families[requests].GetMetric() {
		labels := map[string]string{}
		for _, l := range m.GetLabel() {
			labels[l.GetName()] = l.GetValue()
		}
		if !slices.Contains([]string{"POST", "PUT", "PATCH", "APPLY", "DELETE"}, labels["verb"]) {
			continue
		}
		switch labels["resource"] {
		case "pods":
			w.pods += m.GetCounter().GetValue()
		case "events":
			w.events += m.GetCounter().GetValue()
		}
	}
	return w, nil
}
