package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
)

// StartPrometheus runs the prometheus on PATH until the cluster's end. It scrapes the running replicas each second, as
// the chart's ServiceMonitor would, and evaluates a rule file.
func (c *Cluster) StartPrometheus(ctx context.Context, rules string) (promv1.API, error) {
	var targets []string
	for _, r := range c.Replicas() {
		targets = append(targets, fmt.Sprintf("{targets: [%q], labels: {pod: %q, namespace: %q}}",
			r.MetricsAddress, r.Name, Namespace))
	}
	rulesPath, err := json.Marshal(rules)
	if err != nil {
		return nil, err
	}
	settings := fmt.Sprintf("{global: {scrape_interval: 1s, evaluation_interval: 1s}, rule_files: [%s], "+
		"scrape_configs: [{job_name: spillway, honor_labels: true, static_configs: [%s]}]}", rulesPath,
		strings.Join(targets, ", "))
	if err := os.WriteFile(c.path("prometheus.yaml"), []byte(settings), 0o600); err != nil {
		return nil, err
	}
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	server, err := c.run("prometheus", "prometheus", nil,
		"--config.file="+c.path("prometheus.yaml"), "--storage.tsdb.path="+c.path("prometheus"),
		"--web.listen-address="+address)
	if err != nil {
		return nil, err
	}
	client, err := api.NewClient(api.Config{Address: "http://" + address})
	if err != nil {
		return nil, err
	}
	prometheus := promv1.NewAPI(client)
	return prometheus, until(ctx, "Prometheus", func(ctx context.Context) error {
		if err := server.exited(); err != nil {
			return err
		}
		_, err := prometheus.Targets(ctx)
		return err
	})
}
