package admission

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/randfill"
)

func emptied[T any](value *T) *T {
	if value == nil {
		return nil
	}
	return new(T)
}

// dropUnread takes out of a pod all that reviewedPod may lose.
func dropUnread(pod *v1.Pod) {
	pod.TypeMeta, pod.Namespace, pod.ManagedFields, pod.Status = metav1.TypeMeta{}, "shop", nil, v1.PodStatus{}
	for i := range pod.Spec.Volumes {
		pod.Spec.Volumes[i].Projected = emptied(pod.Spec.Volumes[i].Projected)
	}
	for _, containers := range [][]v1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			c := &containers[i]
			c.Env, c.EnvFrom, c.LivenessProbe, c.ReadinessProbe = nil, nil, emptied(c.LivenessProbe), emptied(c.ReadinessProbe)
			c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return len(m.BindMountOptions) == 0 })
			for j, m := range c.VolumeMounts {
				c.VolumeMounts[j] = v1.VolumeMount{BindMountOptions: m.BindMountOptions}
			}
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
		if err = errors.Join(err, json.Unmarshal(text, &want)); err != nil {
			t.Fatal(err)
		}
		dropUnread(&want)
		if diff := cmp.Diff(&want, req.Object.pod("shop"), cmpopts.EquateEmpty()); diff != "" {
			t.Fatalf("pod %d (-want +got):\n%s", i, diff)
		}
	}
}
