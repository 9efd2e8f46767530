package sandbox

import (
	"bytes"
	"context"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one scrape, by metric name.
type Metrics map[string]*dto.MetricFamily

// Metrics scrapes the replica.
func (r *Replica) Metrics(ctx context.Context) (Metrics, error) {
	return ParseMetrics(r.Get(ctx, "/metrics"))
}

// ParseMetrics reads the result of a scrape.
func ParseMetrics(body []byte, err error) (Metrics, error) {
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(body))
}

// Sum adds up the series of a metric that have all the labels, each given as "name=value". A histogram gives its count.
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
	for _, series := range m[name].GetMetric() {
		lacks := func(want string) bool {
			return !slices.ContainsFunc(series.GetLabel(), func(l *dto.LabelPair) bool {
				return l.GetName()+"="+l.GetValue() == want
			})
		}
		if !slices.ContainsFunc(labels, lacks) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() +
				float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum
}
