package metrics

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway-k8s/spillway/internal/testing/reference"
)

func TestTheDocsListEveryMetricWithItsLabels(t *testing.T) {
	descs := make(chan *prometheus.Desc, 1000)
	New().Registry.Describe(descs)
	for _, g := range Gauges() {
		descs <- g.Desc
	}
	close(descs)

	// A Desc shows its name and its labels in no other way.
	parts := regexp.MustCompile(`fqName: "` + prefix + `(\w+)".*variableLabels: \{(.*?)\}`)
	var inCode, inPage []string
	for desc := range descs {
		if m := parts.FindStringSubmatch(desc.String()); m != nil {
			inCode = append(inCode, fmt.Sprintf("%s{%s}", m[1], m[2]))
		}
	}
	for _, row := range reference.Rows(t, "metrics.md", "Metric") {
		for _, name := range row.Names("Metric") {
			inPage = append(inPage, fmt.Sprintf("%s{%s}", name, strings.Join(row.Names("Labels"), ",")))
		}
	}
	reference.Agree(t, "metrics.md", inCode, inPage)
}
