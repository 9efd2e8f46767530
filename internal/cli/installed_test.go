package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const chartLabels = "labels: {app.kubernetes.io/name: spillway, app.kubernetes.io/component: webhook}"

func settingsDoc(namespace, key, text string) string {
	return fmt.Sprintf("{kind: ConfigMap, metadata: {namespace: %s, name: c-%s, %s}, data: {%[2]s: %[4]q}}",
		namespace, key, chartLabels, text)
}

func TestWhichSettingsApply(t *testing.T) {
	const capped, defaults = "web 12 8 2 2 0", "web 12 8 4 0 0"
	installed := func(namespace string) string {
		return settingsDoc(namespace, "config.yaml", "burst: {defaultLimit: pods=2}")
	}
	called := "{kind: MutatingWebhookConfiguration, metadata: {name: s, " + chartLabels +
		"}, webhooks: [{clientConfig: {service: {namespace: platform}}}]}"
	for name, tc := range map[string]struct {
		docs, args []string
		code       int
		want       []string
	}{
		"none are installed": {want: []string{defaults, "found no installed settings"}},
		"the snapshot's": {docs: []string{installed("spillway-system")},
			want: []string{capped, "from the ConfigMap spillway-system/c-config.yaml", "!found no"}},
		"in another namespace": {docs: []string{installed("platform"), called},
			want: []string{capped, "platform/c-config.yaml"}},
		"not a tenant's own": {docs: []string{installed("shop"), called},
			want: []string{defaults, "in the namespace shop, give it as --spillway-namespace"}},
		"unless they are named": {docs: []string{installed("shop")}, args: []string{"--spillway-namespace=shop"},
			want: []string{capped}},
		"a flag wins": {docs: []string{installed("spillway-system")},
			args: []string{"--burst-default-limit=pods=3"}, want: []string{"web 12 8 3 1 0"}},
		"so does a file": {docs: []string{installed("spillway-system")},
			args: []string{"--config", fileOf(t, "burst: {grace: 0s}")}, want: []string{defaults, "!settings"}},
		"an empty one is noted": {docs: []string{installed("spillway-system")},
			args: []string{"--config", fileOf(t, "# burst: {}\n")}, want: []string{defaults, "is empty"}},
		"they are of a newer one": {docs: []string{settingsDoc("spillway-system", "config.yaml", "future: 1")}, code: 2,
			want: []string{`unknown key "future"`, "--config"}},
		"the leader has rested the target": {docs: []string{installed("spillway-system"),
			settingsDoc("spillway-system", "state.json",
				`{"version": 1, "failures": [{"target": "generic", "until": "2999-01-01T00:00:00Z"}]}`)},
			want: []string{"web 12 8 0 4 0"}},
	} {
		t.Run(name, func(t *testing.T) {
			// The settings come last, in a stream that cannot be read twice.
			snapshot := strings.Join(slices.Concat(twoNodes, tc.docs), "\n---\n")
			o := inspect(t, snapshot, append([]string{"explain", "-f", fileOf(t, web("shop", 12, podSpec("1", ""))),
				"--snapshot", "-"}, tc.args...)...).expect(t, tc.code, tc.want...)
			if n := strings.Count(o.err, "has no Pod:"); tc.code == 0 && n != 1 {
				t.Errorf("a note came %d times:\n%s", n, o.err)
			}
		})
	}
	inspect(t, "", "status", "--snapshot", fileOf(t, append([]string{installed("spillway-system")}, twoNodes...)...)).
		expect(t, 0, "Namespace shop pods 0 2")
}

func TestKustomize(t *testing.T) {
	dir := t.TempDir()
	deployment := func(spec string) string {
		return "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}, spec: {" + spec + "}}"
	}
	for name, text := range map[string]string{
		"base/deployment.yaml":    deployment("replicas: 30, template: {spec: " + podSpec("1", "") + "}"),
		"base/patch.yaml":         deployment("template: {metadata: {labels: {a: b}}}"),
		"base/kustomization.yaml": "{resources: [deployment.yaml], patches: [{path: patch.yaml}]}",
		"prod/kustomization.yaml": "{resources: [../base], replicas: [{name: web, count: 40}]}",
		".bad/kustomization.yaml": "resources: [absent.yaml]",
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	snapshot := fileOf(t, twoNodes...)
	t.Chdir(dir)
	for args, tc := range map[string]struct {
		code int
		want []string
	}{
		"-k base":      {0, []string{"web 30 8 22 0 0", "!more than once"}},
		"-k prod":      {0, []string{"web 40 8 32 0 0"}},
		"-f base":      {0, []string{"web 30 8 22 0 0", "as -k would read it"}},
		"-f . -R":      {0, []string{"web 40", "Deployment shop/web comes more than once"}},
		"-k .":         {2, []string{"not a directory with a kustomization.yaml"}},
		"-k .bad":      {2, []string{"kustomize build .bad", "absent.yaml"}},
		"-k base -f -": {2, []string{"-k cannot be used with -f"}},
		"-f base/deployment.yaml base/kustomization.yaml base/patch.yaml": {0,
			[]string{"comes more than once", "give its directory, with -k"}},
	} {
		inspect(t, "", append([]string{"explain", "--snapshot", snapshot}, strings.Fields(args)...)...).
			expect(t, tc.code, tc.want...)
	}
}

func TestADumpOfTwoNamespacesIsWarnedOf(t *testing.T) {
	docs := []string{nodeDoc("a", "cpu: 4", "", ""), podDoc("kube-system", "dns", "", podSpec("1", "")),
		podDoc("default", "p", "", podSpec("1", ""))}
	inspect(t, "", "audit", "--snapshot", fileOf(t, docs...)).
		expect(t, 0, "warning: the snapshot has pods of default and kube-system alone", "--all-namespaces")
	inspect(t, "", "audit", "--snapshot", fileOf(t, append(docs, optedIn)...)).expect(t, 0, "!warning")
	inspect(t, "", "audit", "--snapshot", fileOf(t, append(docs, podDoc("shop", "p", "", podSpec("1", "")))...)).
		expect(t, 0, "!warning")
}
