package workload

import (
	"encoding/json"
	"errors"
	"testing"

	evanphx "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// replicaSetBy returns a ReplicaSet of the workload "web", and a pod of it. label is the one that holds the hash.
func replicaSetBy(label, hash string) (*appsv1.ReplicaSet, v1.Pod) {
	meta := metav1.ObjectMeta{Name: "web-" + hash, UID: types.UID(hash)}
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web", label: hash}}
	set := &appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Selector: selector}}
	owner := metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))
	return set, v1.Pod{ObjectMeta: metav1.ObjectMeta{
		UID: "pod", Labels: selector.MatchLabels, OwnerReferences: []metav1.OwnerReference{*owner},
	}}
}

func TestAnArgoRolloutWithTwoRevisionsIsRolling(t *testing.T) {
	set, canary := replicaSetBy("rollouts-pod-template-hash", "new")
	_, stable := replicaSetBy("rollouts-pod-template-hash", "old")
	for name, tc := range map[string]struct {
		pods    []v1.Pod
		rolling bool
	}{"at a step": {[]v1.Pod{canary, stable}, true}, "promoted": {[]v1.Pod{canary}, false}} {
		o := NewReplicaSetOwner(set, nil)
		var listed []v1.Pod
		for _, pod := range tc.pods {
			if labels.SelectorFromSet(o.Selector.MatchLabels).Matches(labels.Set(pod.Labels)) {
				listed = append(listed, pod)
			}
		}
		o.CountPods(Of(&canary), listed, func(string) bool { return false }, func(string) bool { return true })
		if o.Rolling != tc.rolling || !o.Converged() {
			t.Errorf("%s: rolling is %t, and converged %t", name, o.Rolling, o.Converged())
		}
	}
}

func TestArgoCDSparesAReleasedPodWithNoOwner(t *testing.T) {
	const sync, compare = "argocd.argoproj.io/sync-options", "argocd.argoproj.io/compare-options"
	patched := func(pod *v1.Pod, text []byte, err error) (result *v1.Pod) {
		patch, err1 := evanphx.DecodePatch(text)
		before, err2 := json.Marshal(pod)
		after, err3 := patch.Apply(before)
		if err := errors.Join(err, err1, err2, err3, json.Unmarshal(after, &result)); err != nil {
			t.Fatal(err)
		}
		return result
	}
	for name, tc := range map[string]struct {
		owner types.UID
		own   map[string]string
		want  [2]string
	}{
		"no owner": {want: [2]string{"Prune=false", "IgnoreExtraneous"}},
		"options of its own": {"", map[string]string{sync: "Prune=true"},
			[2]string{"Prune=false,Prune=true", "IgnoreExtraneous"}},
		"an owner":                 {owner: "web"},
		"an owner, and our option": {"web", map[string]string{sync: "Prune=false"}, [2]string{"Prune=false", ""}},
	} {
		set, pod := replicaSetBy(hashLabel, "h")
		pod.Annotations = tc.own
		text, err := ReleasePatch(&pod, Move{Owner: set.Name, UID: set.UID}, tc.owner)
		released := patched(&pod, text, err)
		if got := [2]string{released.Annotations[sync], released.Annotations[compare]}; got != tc.want {
			t.Errorf("%s: released with %q", name, got)
		}
		text, err = PutBackPatch(released)
		if diff := cmp.Diff(tc.own, patched(released, text, err).Annotations, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s: put back with other annotations:\n%s", name, diff)
		}
	}
}

func TestWhetherAnArgoRolloutMayLackAPod(t *testing.T) {
	for spec, want := range map[string]bool{
		`"replicas": 4, "strategy": {"canary": {}}`:                           true,
		`"replicas": 3, "strategy": {"canary": {}}`:                           false,
		`"replicas": 8, "strategy": {"canary": {"maxUnavailable": 0}}`:        false,
		`"replicas": 3, "strategy": {"canary": {"maxSurge": 0}}`:              true,
		`"replicas": 8, "strategy": {"blueGreen": {}}`:                        false,
		`"replicas": 8, "strategy": {"blueGreen": {"maxUnavailable": "50%"}}`: true,
	} {
		var rollout ArgoRollout
		if err := json.Unmarshal([]byte(`{"spec": {`+spec+`}}`), &rollout); err != nil || rollout.MayDip() != want {
			t.Errorf("%s: got %t, and the error %v", spec, rollout.MayDip(), err)
		}
	}
}
