package test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

var withPrometheus = flag.Bool("prometheus", false,
	"run the test that needs prometheus on PATH; see make test-monitoring")

const alertsFile = "../config/chart/files/alerts.yaml"

type query struct {
	Alert, Expr, LegendFormat string
	Annotations               struct{ Summary string }
}

func readYAML[T any](t *testing.T, path string) (content T) {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, errors.Join(err, yaml.Unmarshal(text, &content)))
	return content
}

func alerts(t *testing.T) []query {
	t.Helper()
	return readYAML[struct{ Groups []struct{ Rules []query } }](t, alertsFile).Groups[0].Rules
}

func dashboardQueries(t *testing.T) (queries []query) {
	t.Helper()
	dashboard := readYAML[struct{ Panels []struct{ Targets []query } }](t, "../config/chart/files/dashboard.json")
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets...)
	}
	must(t, equal("the dashboard has queries", len(queries) > 0, true))
	return queries
}

// promtool runs the cases, under make test-monitoring.
func TestEachAlertHasACaseWhereItFiresAndOneWhereItDoesNot(t *testing.T) {
	type alertTest struct {
		Alertname string
		Expected  []struct{} `json:"exp_alerts"`
	}
	var cases []alertTest
	for _, test := range readYAML[struct {
		Tests []struct {
			Cases []alertTest `json:"alert_rule_test"`
		}
	}](t, "testdata/alerts_test.yaml").Tests {
		cases = append(cases, test.Cases...)
	}
	for _, rule := range alerts(t) {
		for _, fires := range []bool{true, false} {
			covers := func(c alertTest) bool { return c.Alertname == rule.Alert && len(c.Expected) > 0 == fires }
			if !slices.ContainsFunc(cases, covers) {
				t.Errorf("%s has no case where firing is %t", rule.Alert, fires)
			}
		}
	}
}

// provokeRefusals has the priority guard refuse a pod, the Secret guard act, and a replica turn a request away.
func (c *sandboxCluster) provokeRefusals(t *testing.T, namespace string) {
	t.Helper()
	must(t, equal("a critical pod is refused",
		c.objects.Create(t.Context(), nodeCriticalPod(namespace, "greedy")) != nil, true))
	for _, restore := range migrated(t, c, namespace) {
		c.create(t, restore)
		must(t, c.objects.Delete(t.Context(), restore))
	}
	hooks, err := c.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().
		Get(t.Context(), sandbox.Name, metav1.GetOptions{})
	must(t, err)
	hook := hooks.Webhooks[0].ClientConfig
	caller, err := rest.HTTPClientFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: hook.CABundle}})
	must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, *hook.URL, strings.NewReader("{"))
	must(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := caller.Do(request)
	must(t, err)
	must(t, errors.Join(response.Body.Close(),
		equal("the answer to a broken review", response.StatusCode, http.StatusBadRequest)))
}

func TestPrometheusScrapesTheSandbox(t *testing.T) {
	if !*withPrometheus {
		t.Skip("needs Prometheus: make test-monitoring")
	}
	const settings = `{guards: {secrets: enforce}, ` +
		`burst: {failureTimeout: 1s, teamLabel: team, pools: [{name: all, price: cpu=0.03}], ` +
		`targets: [{name: a, preset: generic, price: cpu=0.04}]}}`
	c := start(t, sandbox.Production(withSettings(settings)))
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual")).
		FailPods(func(pod *v1.Pod) error { return equal("it is bad", pod.Labels[sandbox.App] == "bad", false) })
	rules, err := filepath.Abs(alertsFile)
	must(t, err)
	prometheus, err := c.StartPrometheus(t.Context(), rules)
	must(t, err)
	hasData := func(expr string) error {
		intervals := strings.NewReplacer("$__rate_interval", "5m", "$__range", "1h")
		value, _, err := prometheus.Query(t.Context(), intervals.Replace(expr), time.Time{})
		isNumber := func(s *model.Sample) bool { return !math.IsNaN(float64(s.Value)) }
		if samples, _ := value.(model.Vector); err == nil && !slices.ContainsFunc(samples, isNumber) {
			return fmt.Errorf("%s returns no data", expr)
		}
		return err
	}
	eventually(t, func() error { return hasData("sum(up) == 2") })

	// A spill, a rescue, and a failure at the provider.
	namespace := sandbox.BurstNamespace("shop")
	namespace.Labels["team"] = "red"
	ns := c.scene(t, namespace, 1, "cpu=1")
	late := sandbox.Deployment(ns, "late", 1, "cpu=2")
	late.Spec.Template.Annotations["spillway.dev/grace"] = "1s"
	c.create(t, sandbox.Deployment(ns, "web", 2, "cpu=2,memory=1Gi"), sandbox.Deployment(ns, "bad", 1, "cpu=2"), late)

	// A preemption.
	c.grant(t, c.addNamespace(t, sandbox.PlainNamespace("urgent")))
	c.deploy(t, sandbox.Deployment("urgent", "victim", 1, "cpu=1"))
	c.create(t, deploymentWith("urgent", "preemptor", 1, "cpu=1", ofClass("high")))

	docs, err := os.ReadFile("../docs/cost-control.md")
	must(t, err)
	queries := dashboardQueries(t)
	for _, block := range regexp.MustCompile("(?s)```promql\n(.*?)```").FindAllStringSubmatch(string(docs), -1) {
		// The month in the docs' query is not the present one.
		queries = append(queries, query{Expr: regexp.MustCompile(` @ \d+`).ReplaceAllString(block[1], "")})
	}
	eventually(t, func() (err error) {
		// A rate needs a counter to grow between two scrapes.
		c.provokeRefusals(t, ns)
		for _, q := range queries {
			err = errors.Join(err, hasData(q.Expr))
		}
		return errors.Join(err, hasData(`spillway_virtual_cost_total{namespace="shop"} > 0`),
			hasData(`spillway_virtual_team_cost_total{team="red"} > 0`))
	})
	t.Logf("%d queries return data", len(queries))
	eventually(t, func() error {
		loaded, err := prometheus.Rules(t.Context(), nil)
		healthy := 0
		for _, group := range loaded.Groups {
			for _, rule := range group.Rules {
				if r, ok := rule.(promv1.AlertingRule); ok && r.Health == promv1.RuleHealthGood && r.State != "firing" {
					healthy++
				}
			}
		}
		return errors.Join(err, equal("rules that are evaluated, and do not fire", healthy, len(alerts(t))))
	})
}
