package admission

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/randfill"

	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// dropUnread takes out of a pod all that reviewedPod may lose.
func dropUnread(pod *v1.Pod) {
	pod.TypeMeta, pod.Namespace, pod.ManagedFields, pod.Status = metav1.TypeMeta{}, "shop", nil, v1.PodStatus{}
	for _, containers := range [][]v1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			containers[i] = provider.SlimContainer(containers[i])
		}
	}
}

// Every field of the API type is filled at random, so one that a later Kubernetes adds is covered too.
func TestReviewedPodAgreesWithAFullDecode(t *testing.T) {
	filler := randfill.NewWithSeed(1).NilChance(0.3).NumElements(0, 3).Funcs(
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewMilliQuantity(c.Int63n(1e9), resource.DecimalSI)
		},
		func(v *intstr.IntOrString, c randfill.Continue) { *v = intstr.FromInt32(c.Int31()) },
		func(*metav1.FieldsV1, randfill.Continue) {},
	)
	for i := range 50 {
		var sent, want v1.Pod
		filler.Fill(&sent)
		text, err := json.MarshalIndent(&sent, "", []string{"", " "}[i%2])
		if err != nil {
			t.Fatal(err)
		}
		req, err := decodeReview[reviewedPod]([]byte(podReview(string(text))))
		err = errors.Join(err, json.Unmarshal(text, &want))
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range provider.Features() {
			got := provider.Feature(name).In(&provider.Subject{Pod: req.Object.pod("shop")})
			want := provider.Feature(name).In(&provider.Subject{Pod: &want})
			if got != want {
				t.Fatalf("pod %d: the feature %s is found in %q, want %q", i, name, got, want)
			}
		}
		dropUnread(&want)
		if diff := cmp.Diff(&want, req.Object.pod("shop"), cmpopts.EquateEmpty()); diff != "" {
			t.Fatalf("pod %d (-want +got):\n%s", i, diff)
		}
	}
}
