package cluster

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/randfill"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/testing/fittest"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// randomPods fills every field of the API type, so one that a later Kubernetes adds is covered too.
func randomPods(n int) []*v1.Pod {
	filler := randfill.NewWithSeed(1).NilChance(0.4).NumElements(0, 2).Funcs(
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewMilliQuantity(c.Int63n(1e9), resource.DecimalSI)
		},
		func(*metav1.FieldsV1, randfill.Continue) {},
		func(w *v1.ContainerStateWaiting, c randfill.Continue) {
			w.Reason = []string{"ImagePullBackOff", "CrashLoopBackOff", "ContainerCreating"}[c.Intn(3)]
		},
	)
	pods := make([]*v1.Pod, n)
	for i := range pods {
		pods[i] = &v1.Pod{}
		filler.Fill(pods[i])
		pods[i].Namespace = "shop"
	}
	return pods
}

func TestASlimPodGetsTheSameAnswers(t *testing.T) {
	answers := func(pod *v1.Pod) map[string]string {
		all := map[string]string{
			"failure": fmt.Sprint(provider.FailureOf(pod, true)), "cannot start": workload.CannotStart(pod),
		}
		for _, name := range provider.Features() {
			all[name] = provider.Feature(name).In(&provider.Subject{Pod: pod})
		}
		return all
	}
	for i, pod := range randomPods(40) {
		whole, small := pod.DeepCopy(), slim(pod)
		slimOnRealNode(pod)
		if diff := cmp.Diff(whole, pod) + cmp.Diff(answers(pod), answers(small)); diff != "" {
			t.Fatalf("pod %d (-whole +slim):\n%s", i, diff)
		}
		pod.Status = v1.PodStatus{} // a replacement has none
		if diff := cmp.Diff(fit.Requests(pod), fit.Requests(slimOnRealNode(pod))); diff != "" {
			t.Fatalf("pod %d asks for (-whole +slim):\n%s", i, diff)
		}
	}
}

// A patch that took the annotations for none would replace them all.
func TestASlimPodKeepsTheKeyOfWhatWasApplied(t *testing.T) {
	pod := fittest.Pod("web", "cpu=1")
	pod.Annotations = map[string]string{v1.LastAppliedConfigAnnotation: "{}"}
	if got := slim(pod).Annotations; len(got) != 1 || got[v1.LastAppliedConfigAnnotation] != "" {
		t.Errorf("got %v", got)
	}
}

func TestSiblingsShareOnlyWhatIsEqual(t *testing.T) {
	all, pods := newSiblings(), randomPods(20)
	var kept, wanted []*v1.Pod
	for i, pod := range pods {
		// Each is followed by a twin, and by one with a stranger's containers.
		mixed := pod.DeepCopy()
		mixed.Spec.Containers, mixed.Spec.Hostname = pods[(i+1)%len(pods)].Spec.Containers, "other"
		for _, p := range []*v1.Pod{pod, pod.DeepCopy(), mixed} {
			kept, wanted = append(kept, all.share(slim(p))), append(wanted, slim(p).DeepCopy())
		}
		if own := kept[3*i].Spec.Containers; len(own) > 0 && &own[0] != &kept[3*i+1].Spec.Containers[0] {
			t.Errorf("pod %d does not share its containers with its twin", i)
		}
	}
	if diff := cmp.Diff(wanted, kept, cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
}
