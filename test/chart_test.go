package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/metrics"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// everythingOn enables every part of the chart that needs no custom resource.
const everythingOn = `
config:
  burst: {moveBack: true, scaleUp: {mode: enforce}}
  guards: {clusterRoles: enforce, secrets: warn}
scheduler: {enabled: true}
networkPolicy: {enabled: true, metricsFrom: [{namespaceSelector: {matchLabels: {team: monitoring}}}]}
monitoring: {dashboard: {enabled: true}}
`

func renderChart(t *testing.T, values string, args ...string) []byte {
	t.Helper()
	manifests, err := sandbox.Render(t.Context(), values, append([]string{"--kube-version", "v1.37.0"}, args...)...)
	must(t, err)
	return manifests
}

// chartObjects returns the rendered objects of a kind.
func chartObjects[T any](t *testing.T, manifests []byte, kind string) (found []T) {
	t.Helper()
	objects, err := sandbox.Decode(manifests)
	must(t, err)
	for _, o := range objects {
		if o.GetKind() == kind {
			var typed T
			must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &typed))
			found = append(found, typed)
		}
	}
	return found
}

func chartSettings(t *testing.T, values string) *config.Settings {
	t.Helper()
	path := t.TempDir() + "/config.yaml"
	text := chartObjects[v1.ConfigMap](t, renderChart(t, values, "--no-hooks"), "ConfigMap")[0].Data["config.yaml"]
	must(t, os.WriteFile(path, []byte(text), 0o600))
	settings, err := config.Load(path, nil)
	must(t, err)
	return settings
}

func TestChartPassesSettingsThrough(t *testing.T) {
	if diff := cmp.Diff(config.Default(), chartSettings(t, "")); diff != "" {
		t.Errorf("the chart's defaults differ from the code's:\n%s", diff)
	}

	// Every key, so that the schema cannot fall behind the settings.
	full := config.Default()
	full.Burst.Grace = config.Duration(90e9)
	full.Burst.SchedulerName = "other"
	full.Burst.DefaultLimit = "pods=20,nvidia.com/gpu=2"
	full.Priority.Threshold, full.Priority.GrantsWhenDown = 1_000_000_000, false
	full.Drain = config.Drain{Mode: config.Warn, MaxWait: config.Duration(90e9)}
	full.Burst.StableReplicas = "25%"
	full.Burst.Pools = []config.Pool{{
		Name: "spot", Preset: "spot", NodeSelector: "size=large", Interruptible: new(false),
		Tolerations: []v1.Toleration{sandbox.VirtualToleration}, Price: "cpu=0.012",
	}}
	full.Burst.Targets = []config.Target{{
		Name: "cloud", Preset: "azure-aci", NodeSelector: "type=virtual-kubelet",
		Tolerations: []v1.Toleration{sandbox.VirtualToleration},
		Limit:       "cpu=40", Allow: []string{"hostPath"}, Deny: []string{"hostNetwork"}, MaxCPU: "8", MaxMemory: "32Gi",
		MaxContainers: new(int32(5)), MaxVolumes: new(int32(0)),
		Labels: []string{"example.com/a=b"}, Annotations: []string{"note=x: {y}"},
	}}
	text, err := json.Marshal(full)
	must(t, err)
	if diff := cmp.Diff(full, chartSettings(t, "scheduler: {external: true}\nconfig: "+string(text))); diff != "" {
		t.Errorf("the settings changed on their way through the chart:\n%s", diff)
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	for values, cause := range map[string]string{
		"config: {burst: {schedulerName: nobody}}": "scheduler.enabled",
		"replica: 3":                                  "replica",
		"config: {burst: {mdoe: warn}}":               "mdoe",
		"config: {priority: {mode: 'on'}}":            "mode",
		"config: {burst: {grace: soon}}":              "grace",
		"config: {drain: {maxWait: soon}}":            "maxWait",
		"webhooks: {timeoutSeconds: 30}":              "timeoutSeconds",
		"webhooks: {allowedCallers: [10.0.0.1]}":      "allowedCallers",
		"certificates: {mode: existingSecret}":        "certificates.existingSecret.",
		"config: {priority: {exemptNamespaces: [A]}}": "exemptNamespaces",
	} {
		if _, err := sandbox.Render(t.Context(), values); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want an error that names %s", values, err, cause)
		}
	}
}

func TestChartWebhooksFollowTheModes(t *testing.T) {
	for settings, want := range map[string]string{
		"{}": "" +
			"spill=Ignore own-pods=Ignore source=Ignore priority=Fail granted.priority=Ignore drain=Ignore " +
			"replicasets=Ignore",
		"{priority: {mode: warn}, drain: {mode: disabled}}": "" +
			"spill=Ignore own-pods=Ignore source=Ignore priority=Ignore replicasets=Ignore",
		"{guards: {clusterRoles: enforce, secrets: warn}, priority: {grantsWhenDown: false}}": "" +
			"spill=Ignore clusterroles=Ignore secrets=Ignore own-pods=Ignore source=Ignore priority=Fail drain=Ignore " +
			"replicasets=Ignore",
		"{burst: {mode: disabled}, priority: {mode: disabled}, guards: {replicaSets: disabled}}": "" +
			"own-pods=Ignore source=Ignore",
	} {
		manifests := renderChart(t, "config: "+settings)
		var got []string
		for _, kind := range []string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"} {
			// The fields read here are common to both kinds.
			for _, w := range chartObjects[registrationv1.MutatingWebhookConfiguration](t, manifests, kind)[0].Webhooks {
				got = append(got, fmt.Sprintf("%s=%s", strings.TrimSuffix(w.Name, ".spillway.dev"), *w.FailurePolicy))
				namespaces, want := w.NamespaceSelector.MatchExpressions[0], "NotIn [kube-system spillway-system]"
				if w.Name == "own-pods.spillway.dev" || w.Name == "source.spillway.dev" {
					want = "In [spillway-system]"
				}
				if *w.TimeoutSeconds > 3 || fmt.Sprint(namespaces.Operator, " ", namespaces.Values) != want {
					t.Errorf("%s waits %d s and selects %v", w.Name, *w.TimeoutSeconds, namespaces)
				}
			}
		}
		must(t, equal(settings, strings.Join(got, " "), want))
	}
}

func TestChartCertificateModes(t *testing.T) {
	const monitored = "monitoring: {serviceMonitor: {enabled: true}, alerts: {enabled: true}}\n"
	for values, want := range map[string][]string{
		"certificates: {mode: selfManaged}": {"[secrets]", "[get, list, watch, patch]"},
		"certificates: {mode: certManager}": {"--tls-cert-file", "inject-ca-from", "isCA"},
		"certificates: {mode: certManager, certManager: {issuerRef: {name: ours, kind: ClusterIssuer}}}": {
			"--tls-cert-file", "inject-ca-from",
		},
		"certificates: {mode: existingSecret, existingSecret: {name: ours, caBundle: PEM}}": {
			"--tls-cert-file", "caBundle:",
		},
	} {
		manifests := renderChart(t, monitored+values, "--no-hooks")
		if again := renderChart(t, monitored+values, "--no-hooks"); !slices.Equal(manifests, again) {
			t.Errorf("%s: two renderings differ", values)
		}
		must(t, equal("Secrets rendered", len(chartObjects[v1.Secret](t, manifests, "Secret")), 0))
		marks := []string{
			"[secrets]", "[get, list, watch, patch]", "--tls-cert-file", "inject-ca-from", "isCA", "caBundle:",
		}
		got := slices.DeleteFunc(marks, func(mark string) bool { return !strings.Contains(string(manifests), mark) })
		if !slices.Equal(got, want) {
			t.Errorf("%s: the rendering mentions %q, want %q", values, got, want)
		}
	}
}

func TestChartServiceMonitorChecksWhomItGivesItsToken(t *testing.T) {
	type reference struct{ Name, Key string }
	type endpoint struct {
		Scheme, BearerTokenFile string
		TLSConfig               struct {
			ServerName string
			CA         struct{ Secret, ConfigMap reference }
		}
	}
	for certificates, ca := range map[string]struct{ Secret, ConfigMap reference }{
		"{mode: selfManaged}": {Secret: reference{"spillway-tls", "ca.crt"}},
		"{mode: certManager}": {Secret: reference{"spillway-serving", "ca.crt"}},
		"{mode: existingSecret, existingSecret: {name: ours, caBundle: PEM}}": {
			ConfigMap: reference{"spillway-ca", "ca.crt"},
		},
	} {
		manifests := renderChart(t, "monitoring: {serviceMonitor: {enabled: true}}\ncertificates: "+certificates,
			"--show-only", "templates/monitoring.yaml")
		var monitor struct {
			Spec struct{ Endpoints []endpoint }
		}
		text, err := json.Marshal(chartObjects[map[string]any](t, manifests, "ServiceMonitor")[0])
		must(t, errors.Join(err, json.Unmarshal(text, &monitor)))
		want := endpoint{Scheme: "https", BearerTokenFile: "/var/run/secrets/kubernetes.io/serviceaccount/token"}
		want.TLSConfig.ServerName, want.TLSConfig.CA = "spillway.spillway-system.svc", ca
		must(t, equal(certificates, monitor.Spec.Endpoints[0], want))
		if name := ca.ConfigMap.Name; name != "" {
			given := chartObjects[v1.ConfigMap](t, manifests, "ConfigMap")[0]
			must(t, equal("the CA", given.Name+" "+given.Data["ca.crt"], name+" PEM"))
		}
	}
}

func TestChartGrantsNoClusterWideSecretsOrWildcards(t *testing.T) {
	for _, role := range chartObjects[rbacv1.ClusterRole](t, renderChart(t, everythingOn), "ClusterRole") {
		for _, rule := range role.Rules {
			if slices.Contains(rule.Resources, "secrets") ||
				slices.Contains(slices.Concat(rule.APIGroups, rule.Resources, rule.Verbs), "*") {
				t.Errorf("%s has the rule %s", role.Name, rule.String())
			}
		}
	}
}

func TestChartPodClass(t *testing.T) {
	classes := map[string]string{
		"{}": "spillway", "{preemptWhenDown: false}": "spillway-non-preempting", "{name: mine}": "mine",
	}
	for values, want := range classes {
		manifests := renderChart(t, everythingOn+"priorityClass: "+values)
		for _, d := range chartObjects[appsv1.Deployment](t, manifests, "Deployment") {
			must(t, equal(values+": "+d.Name, d.Spec.Template.Spec.PriorityClassName, want))
		}
	}
}

func TestChartAddsWhatShadowsNeedOnlyForThem(t *testing.T) {
	for settings, want := range map[string]bool{
		"{}": true, "{moveBack: false}": false, "{scaleUp: {mode: warn}}": false,
	} {
		manifests := string(renderChart(t, "config: {burst: "+settings+"}"))
		must(t, errors.Join(equal(settings+" has the class", strings.Contains(manifests, "value: -10"), want),
			equal(settings+" may create pods", strings.Contains(manifests, "resources: [pods], verbs: [create"), want)))
	}
	withSecrets := renderChart(t, "image: {pullSecrets: [{name: a}, {name: b}]}")
	container := chartObjects[appsv1.Deployment](t, withSecrets, "Deployment")[0].Spec.Template.Spec.Containers[0]
	variables := []v1.EnvVar{
		{Name: "SPILLWAY_IMAGE", Value: container.Image}, {Name: "SPILLWAY_IMAGE_PULL_SECRETS", Value: "a,b"},
	}
	for _, want := range variables {
		must(t, equal("has "+want.Name, slices.Contains(container.Env, want), true))
	}
}

func TestChartKeepsItsPodsOffEveryTargetAndNamesNoUser(t *testing.T) {
	manifests := renderChart(t, everythingOn)
	var specs []v1.PodSpec
	for _, job := range chartObjects[batchv1.Job](t, manifests, "Job") {
		specs = append(specs, job.Spec.Template.Spec)
	}
	for _, d := range chartObjects[appsv1.Deployment](t, manifests, "Deployment") {
		specs = append(specs, d.Spec.Template.Spec)
	}
	for _, spec := range specs {
		allows := func(key, value string) bool {
			node := sandbox.Node("node", "")
			node.Labels[key] = value
			allowed, err := nodeaffinity.GetRequiredNodeAffinity(&v1.Pod{Spec: spec}).Match(node)
			must(t, err)
			return allowed
		}
		// OpenShift's restricted-v2 assigns these, and refuses any other.
		usersAndGroups := [][2]*int64{
			{spec.SecurityContext.RunAsUser, spec.SecurityContext.RunAsGroup},
			{spec.Containers[0].SecurityContext.RunAsUser, spec.Containers[0].SecurityContext.RunAsGroup},
		}
		for _, ids := range usersAndGroups {
			must(t, equal("the user and group of "+spec.Containers[0].Name, ids, [2]*int64{}))
		}
		must(t, equal("allowed on a real node", allows("type", "worker"), true))
		for _, name := range provider.Names() {
			for _, label := range provider.Named(name).Labels {
				if allows(label.Key, label.Value) {
					t.Errorf("%s may run on a node of the preset %s", spec.Containers[0].Name, name)
				}
			}
		}
	}
}

func TestChartSchedulerEmulatesOlderClusters(t *testing.T) {
	flag := regexp.MustCompile(`--emulated-version=\S+`)
	for version, want := range map[string]string{
		"v1.34.3-gke.100": "--emulated-version=1.34", "v1.36.0": "--emulated-version=1.36", "v1.37.2": "", "v1.38.0": "",
	} {
		must(t, equal(version, string(flag.Find(renderChart(t, everythingOn, "--kube-version", version))), want))
	}
	_, err := sandbox.Render(t.Context(), everythingOn, "--kube-version", "v1.33.0")
	if err == nil || !strings.Contains(err.Error(), "1.34 or later") {
		t.Errorf("on 1.33: got %v, want a refusal", err)
	}
}

// metricLabels maps each of Spillway's metrics to its labels.
func metricLabels(t *testing.T) map[string][]string {
	descs := make(chan *prometheus.Desc, 1000)
	metrics.New().Registry.Describe(descs)
	for _, g := range metrics.Gauges() {
		descs <- g.Desc
	}
	close(descs)
	labels := map[string][]string{}
	pattern := regexp.MustCompile(`fqName: "(spillway_\w+)".*variableLabels: \{(.*?)\}`)
	for desc := range descs {
		if m := pattern.FindStringSubmatch(desc.String()); m != nil {
			labels[m[1]] = strings.Split(m[2], ",")
		}
	}
	must(t, equal("metrics described", len(labels), len(metrics.Names())))
	return labels
}

func TestMonitoringUsesRealMetrics(t *testing.T) {
	queries := append(alerts(t), dashboardQueries(t)...)
	known := metricLabels(t)
	metricName := regexp.MustCompile(`spillway_\w+`)
	// Labels appear in groupings, matchers, legends and summaries.
	labelUse := regexp.MustCompile(`by \(([^)]+)\)|(\w+)="|\{\{(\w+)\}\}|\$labels\.(\w+)`)
	for _, q := range queries {
		// That clause only picks the replica to read, and gives the result no label.
		used := metricName.FindAllString(strings.ReplaceAll(q.Expr, " and on (instance) spillway_leader == 1", ""), -1)
		if len(used) == 0 {
			t.Errorf("%q reads no metric of Spillway's", q.Expr)
		}
		for _, name := range used {
			labels, ok := known[strings.TrimSuffix(name, "_bucket")]
			if !ok {
				t.Errorf("%q: there is no metric %s", q.Expr, name)
			}
			for _, m := range labelUse.FindAllStringSubmatch(q.Expr+q.LegendFormat+q.Annotations.Summary, -1) {
				for label := range strings.SplitSeq(strings.Join(m[1:], ""), ", ") {
					// Prometheus adds these two.
					if !slices.Contains(labels, label) && label != "le" && label != "pod" {
						t.Errorf("%q: %s has no label %s", q.Expr, name, label)
					}
				}
			}
		}
	}
}

func TestChartLetsReplicasReachEachOther(t *testing.T) {
	manifests, err := sandbox.Render(t.Context(),
		"networkPolicy: {enabled: true, webhookFrom: [{ipBlock: {cidr: 127.0.0.1/32}}]}", "--no-hooks")
	must(t, err)
	objects, err := sandbox.Decode(manifests)
	must(t, err)
	var policy networkingv1.NetworkPolicy
	var deployment appsv1.Deployment
	for _, o := range objects {
		if into, ok := map[string]runtime.Object{"NetworkPolicy": &policy, "Deployment": &deployment}[o.GetKind()]; ok {
			must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, into))
		}
	}
	container := deployment.Spec.Template.Spec.Containers[0]
	isReplica := func(peer networkingv1.NetworkPolicyPeer) bool {
		selector, err := metav1.LabelSelectorAsSelector(peer.PodSelector)
		return err == nil && selector.Matches(labels.Set(deployment.Spec.Template.Labels))
	}
	must(t, errors.Join(
		equal("a rule admits replicas to the webhooks' port",
			slices.ContainsFunc(policy.Spec.Ingress, func(r networkingv1.NetworkPolicyIngressRule) bool {
				return r.Ports[0].Port.IntVal == container.Ports[0].ContainerPort && slices.ContainsFunc(r.From, isReplica)
			}), true),
		equal("each knows its address", slices.ContainsFunc(container.Env, func(e v1.EnvVar) bool {
			return e.Name == "SPILLWAY_ADVERTISE_ADDRESS" && e.ValueFrom.FieldRef.FieldPath == "status.podIP"
		}), true)))
}
