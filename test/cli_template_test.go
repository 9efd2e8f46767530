package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// defaulted leaves out the fields that the API server fills in.
const defaulted = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: full, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: full}}
  template:
    metadata: {labels: {app: full}, annotations: {team: a}}
    spec:
      serviceAccountName: default
      containers:
      - name: app
        image: app
        args: [a, b]
        resources: {requests: {cpu: 100m}}
        ports: [{containerPort: 80}]
        env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, ` +
	`{name: CPU, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}]
        livenessProbe: {httpGet: {port: 80}}
        readinessProbe: {grpc: {port: 80}, periodSeconds: 5}
      volumes:
      - {name: scratch}
      - {name: secret, secret: {secretName: web}}
      - {name: host, hostPath: {path: /mnt}}
      - {name: image, image: {reference: "data:1"}}
      - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
`

func TestSimExplainKnowsWhatIsARollout(t *testing.T) {
	simulation{}.play(t, func(t *testing.T, c *simCluster) {
		c.scene(t, sandbox.BurstNamespace("shop"), 1, "cpu=2")
		live := &appsv1.Deployment{}
		must(t, yaml.UnmarshalStrict([]byte(defaulted), live))
		c.create(t, live)
		explain := func(want, takenOut string) {
			t.Helper()
			path := filepath.Join(t.TempDir(), "full.yaml")
			must(t, os.WriteFile(path, []byte(strings.Replace(defaulted, takenOut, "", 1)), 0o600))
			eventually(t, c.says(t, "explain -f "+path, want))
		}
		const same, rollout = "2 pods stay where they are", "the end of a rollout"
		explain(same, "")
		must(t, c.Restart(t.Context(), live.Namespace, live.Name))
		c.waitRolledOut(t, live)
		explain(same, "")
		parts := []string{", b", "args: [a, b]", ", periodSeconds: 5", "livenessProbe: {httpGet: {port: 80}}", "team: a"}
		for _, takenOut := range parts {
			explain(rollout, takenOut)
		}

		// The new revision gets no pod, so those that there are all have one.
		c.mergePatch(t, live, `{"spec":{"paused":true,"template":{"spec":{"nodeSelector":{"no":"such"}}}}}`)
		eventually(t, c.says(t, "explain deployment/full -n shop", "full 3 2 0 1 0", "stalls, with 2 pods"))
		c.mergePatch(t, live, `{"spec":{"paused":false}}`)
		c.waitSplit(t, live.Namespace, "full", sandbox.Split{Real: 2, Pending: 1})
	})
}
