package test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/cli/explain"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// containerDefaults builds a LimitRange that gives containers these requests and limits.
func containerDefaults(namespace, requests, limits string) *v1.LimitRange {
	item := v1.LimitRangeItem{
		Type: v1.LimitTypeContainer, DefaultRequest: sandbox.Resources(requests), Default: sandbox.Resources(limits),
	}
	return &v1.LimitRange{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "defaults"},
		Spec:       v1.LimitRangeSpec{Limits: []v1.LimitRangeItem{item}},
	}
}

func autoscalerOf(namespace, deployment string, least, most int32) *autoscalingv2.HorizontalPodAutoscaler {
	target := autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: deployment}
	return &autoscalingv2.HorizontalPodAutoscaler{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: deployment},
		Spec:       autoscalingv2.HorizontalPodAutoscalerSpec{ScaleTargetRef: target, MinReplicas: &least, MaxReplicas: most},
	}
}

func TestSimExplainReadsTheClustersAutoscalers(t *testing.T) {
	production("").withVirtualNode().play(t, func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("shop"), 2, "cpu=4")
		c.create(t, autoscalerOf(ns, "web", 30, 50))
		web := sandbox.Deployment(ns, "web", 0, "cpu=400m")
		web.Spec.Replicas = nil
		predicted := c.predict(t, web)[0]

		c.create(t, web)
		must(t, c.Scale(t.Context(), ns, "web", 30)) // the simulator does not run the autoscaler's controller
		c.endsAs(t, predicted, sandbox.Split{Real: 20, Virtual: 10})
		must(t, equal(fmt.Sprintf("%q names the minimum", predicted.Reasons), mentions(predicted, "minimum of 30"), true))
	})
}

// The simulator validates pods with Kubernetes' own code.
func TestSimExplainRefusesThePodLevelResourcesThatTheClusterRefuses(t *testing.T) {
	const plain, defaultRequest, defaultLimit = "plain", "default-request", "default-limit"
	sidecar := func(spec *v1.PodSpec) {
		spec.InitContainers = []v1.Container{sandbox.Container("proxy", "cpu=300m")}
		spec.InitContainers[0].RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	}
	initContainer := func(spec *v1.PodSpec) {
		spec.InitContainers = []v1.Container{sandbox.Container("setup", "cpu=300m")}
		spec.InitContainers[0].Resources.Limits = sandbox.Resources("cpu=2")
	}
	windows := func(spec *v1.PodSpec) { spec.OS = &v1.PodOS{Name: v1.Windows} }
	claim := func(spec *v1.PodSpec) { spec.Resources.Claims = []v1.ResourceClaim{{Name: "gpu"}} }
	const hugePages = "cpu=100m,hugepages-2Mi=4Mi"

	production("").play(t, func(t *testing.T, c *simCluster) {
		for _, name := range []string{plain, defaultRequest, defaultLimit} {
			c.addNamespace(t, sandbox.PlainNamespace(name))
		}
		c.create(t, containerDefaults(defaultRequest, "cpu=400m", ""), containerDefaults(defaultLimit, "cpu=100m", "cpu=2"))

		for i, tc := range []struct {
			// The requests and limits are the pod's. each is what each of its two containers requests.
			namespace, requests, limits, each string
			change                            func(*v1.PodSpec)
			// refusal is a part of explain's reason, or empty if the pod is valid.
			refusal string
		}{
			{namespace: defaultRequest, requests: "cpu=500m", refusal: "500m, is below the 800m"},
			{namespace: defaultRequest, requests: "cpu=800m"},
			{namespace: defaultRequest, requests: "memory=1Gi"},
			{namespace: defaultRequest, limits: "cpu=500m", refusal: "800m, is above its limit"},
			{namespace: defaultLimit, limits: "cpu=1", refusal: "container app's limit for cpu, 2, is above"},
			{namespace: defaultLimit, limits: "cpu=2"},
			{namespace: plain, requests: "cpu=500m"},
			{namespace: plain, requests: "memory=1Gi", each: "memory=600Mi", refusal: "1Gi, is below the 1200Mi"},
			{namespace: plain, requests: "cpu=500m", each: "cpu=200m", change: sidecar, refusal: "is below the 700m"},
			{namespace: plain, requests: "cpu=500m", limits: "cpu=1", each: "cpu=200m", change: initContainer},
			{namespace: plain, limits: "cpu=1,hugepages-2Mi=6Mi", each: hugePages, refusal: "6Mi, is below the 8Mi"},
			{namespace: plain, limits: "cpu=1,hugepages-2Mi=8Mi", each: hugePages},
			{namespace: plain, requests: "ephemeral-storage=1Gi", refusal: "ephemeral-storage cannot be set"},
			{namespace: plain, limits: "example.com/gpu=1", refusal: "example.com/gpu cannot be set"},
			{namespace: plain, requests: "cpu=1", change: windows, refusal: "Windows"},
			{namespace: plain, requests: "cpu=1", change: claim, refusal: "claims"},
		} {
			pod := sandbox.Pod(tc.namespace, fmt.Sprint("pod-", i), tc.each)
			pod.Spec.Containers = append(pod.Spec.Containers, sandbox.Container("second", tc.each))
			pod.Spec.Resources = &v1.ResourceRequirements{
				Requests: sandbox.Resources(tc.requests), Limits: sandbox.Resources(tc.limits),
			}
			if tc.change != nil {
				tc.change(&pod.Spec)
			}
			predicted := c.predict(t, pod)[0]
			err := c.objects.Create(t.Context(), pod)
			refused := tc.refusal != ""
			if apierrors.IsInvalid(err) != refused || (predicted.Refused == 1) != refused || !mentions(predicted, tc.refusal) {
				t.Errorf("%s: want the refusal %q. The cluster says %v, and explain %q",
					pod.Name, tc.refusal, err, predicted.Reasons)
			}
		}
	})
}

// dumpAsTheDocsSay writes the lists that the first command under "Snapshots" asks for.
func (c *cluster) dumpAsTheDocsSay(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../docs/cli.md")
	must(t, err)
	joined := strings.ReplaceAll(string(page), "\\\n", "")
	resources := regexp.MustCompile(`kubectl get (\S+) -A -o json > `).FindStringSubmatch(joined)[1]
	var dump []byte
	for resource := range strings.SplitSeq(resources, ",") {
		kinds, err := c.objects.RESTMapper().KindsFor(schema.GroupVersionResource{Resource: resource})
		must(t, err)
		kind := kinds[0].GroupVersion().WithKind(kinds[0].Kind + "List")
		empty, err := scheme.Scheme.New(kind)
		must(t, err)
		list := empty.(client.ObjectList)
		must(t, c.objects.List(t.Context(), list))
		list.GetObjectKind().SetGroupVersionKind(kind)
		text, err := json.Marshal(list)
		must(t, err)
		dump = append(append(dump, text...), '\n')
	}
	return scratchFile(t, string(dump))
}

func TestSimExplainAgreesFromTheDumpThatTheDocsMake(t *testing.T) {
	production("").withVirtualNode().play(t, func(t *testing.T, c *simCluster) {
		ns := c.scene(t, sandbox.BurstNamespace("shop"), 2, "cpu=3")
		c.create(t, containerDefaults(ns, "cpu=1", ""))
		web := sandbox.Deployment(ns, "web", 12, "")

		var results []explain.Result
		out := c.command(t, "explain", "-f", c.manifestFile(t, web), "--snapshot", c.dumpAsTheDocsSay(t), "-o", "json")
		must(t, equal("the exit status, after "+out.stderr, out.code, 0))
		must(t, json.Unmarshal([]byte(out.stdout), &results))
		c.create(t, web)
		c.endsAs(t, results[0], sandbox.Split{Real: 6, Virtual: 6})
	})
}
