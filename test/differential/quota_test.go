package differential

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	clocktesting "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"

	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

func drawScope(t *rapid.T) v1.ResourceQuotaScope {
	return oneOf(t, v1.ResourceQuotaScopePriorityClass,
		v1.ResourceQuotaScopeTerminating, v1.ResourceQuotaScopeNotTerminating,
		v1.ResourceQuotaScopeBestEffort, v1.ResourceQuotaScopeNotBestEffort,
		v1.ResourceQuotaScopeCrossNamespacePodAffinity)
}

func drawQuota(t *rapid.T) *v1.ResourceQuota {
	quota := &v1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "ns"}}
	quota.Status.Hard = v1.ResourceList{v1.ResourcePods: resource.MustParse("1")}
	quota.Spec.Scopes = several(t, 1, drawScope)
	requirements := several(t, 2, func(t *rapid.T) v1.ScopedResourceSelectorRequirement {
		r := v1.ScopedResourceSelectorRequirement{ScopeName: drawScope(t), Operator: v1.ScopeSelectorOpExists}
		if r.ScopeName == v1.ResourceQuotaScopePriorityClass {
			r.Operator = oneOf(t, v1.ScopeSelectorOpIn, v1.ScopeSelectorOpNotIn,
				v1.ScopeSelectorOpExists, v1.ScopeSelectorOpDoesNotExist)
		}
		if r.Operator == v1.ScopeSelectorOpIn || r.Operator == v1.ScopeSelectorOpNotIn {
			r.Values = oneOf(t, []string{"high"}, []string{"high", "low"})
		}
		return r
	})
	quota.Spec.ScopeSelector = &v1.ScopeSelector{MatchExpressions: requirements}
	return quota
}

func TestChargesAreTheQuotaEvaluators(t *testing.T) {
	now := time.Unix(1_000_000, 0)
	evaluator := core.NewPodEvaluator(nil, clocktesting.NewFakeClock(now))
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			pod, quota := drawPod(t), drawQuota(t)
			pod.CreationTimestamp = metav1.NewTime(now) // the evaluator sees a pod once it has all its defaults
			drawStatus(t, pod)
			pod.Spec.PriorityClassName = oneOf(t, "", "high", "low")
			pod.Spec.ActiveDeadlineSeconds = oneOf(t, nil, new(int64(5)))
			if rarely(t, 3) {
				pod.DeletionTimestamp = &metav1.Time{Time: now.Add(-30 * time.Second)}
				pod.DeletionGracePeriodSeconds = new(oneOf[int64](t, 29, 30, 31))
			}
			if rarely(t, 3) {
				named := v1.PodAffinityTerm{Namespaces: []string{"other"}}
				selected := v1.PodAffinityTerm{NamespaceSelector: &metav1.LabelSelector{}}
				terms := []v1.WeightedPodAffinityTerm{{PodAffinityTerm: oneOf(t, v1.PodAffinityTerm{}, named, selected)}}
				anti := &v1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}
				pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: anti}
			}
			charge := ledger.NewCharge(pod)
			if want, err := evaluator.Matches(quota, pod); err != nil || charge.Under(quota) != want {
				t.Fatalf("under %+v: got %v, want %v (%v)", quota.Spec, !want, want, err)
			}
			usage, err := evaluator.Usage(pod.DeepCopy())
			if err != nil {
				t.Fatal(err)
			}
			for _, name := range []v1.ResourceName{
				"pods", "count/pods", "cpu", "requests.cpu", "limits.cpu", "memory", "requests.memory", "limits.memory",
				"ephemeral-storage", "requests.ephemeral-storage", "limits.ephemeral-storage",
				hugePages, "requests." + hugePages, gpu, "requests." + gpu, "limits." + gpu,
				"requests.storage", "services", "count/secrets",
			} {
				used := usage[name]
				want := used.Value()
				if quantity.ResourceOf(name) == v1.ResourceCPU {
					want = used.MilliValue()
				}
				if got := charge.Cost(name, now); got != want {
					t.Fatalf("%s: got %d, want %d", name, got, want)
				}
			}
		}
	})
}
