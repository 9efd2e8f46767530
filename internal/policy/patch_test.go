package policy

import (
	"encoding/json"
	"errors"
	"testing"

	evanphx "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"pgregory.net/rapid"

	"github.com/spillway-k8s/spillway/internal/names"
)

// The API server gets Patch, and explain takes the placed pod. Both must end with the same.
func TestPatchGivesThePlacedPod(t *testing.T) {
	const term = "{matchExpressions: [{key: type, operator: Exists}]}"
	parts := []string{
		"metadata: {labels: {app: web}}", "metadata: {labels: {example.com/tier: own}}",
		"metadata: {annotations: {a/b~c: d}}",
		"metadata: {annotations: {spillway.dev/reason: copied}}", "spec: {tolerations: [{key: other}]}",
		"spec: {affinity: {}}",
		"spec: {affinity: {podAntiAffinity: {}}}", "spec: {affinity: {nodeAffinity: {}}}",
		"spec: {affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: " +
			term + "}]}}}",
		"spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + term +
			", {}]}}}}",
	}
	// The second target shares the taint of the first, so a spill at admission must steer clear of it.
	const settings = `burst: {targets: [
  {name: a, nodeSelector: 'type,!pool', labels: [example.com/tier=burst], annotations: [note=x]},
  {name: b, nodeSelector: pool=b, limit: pods=9}]}`
	facts := newFacts(t, settings, "", "", "metadata: {name: w, labels: {pool: b}}")
	rapid.Check(t, func(r *rapid.T) {
		p := newPod(t, rapid.SliceOfN(rapid.SampledFrom(parts), 0, 5).Draw(r, "parts")...)
		untouched := p.Object.DeepCopy()
		d := Place(p, facts, Attempt{Rescue: rapid.Bool().Draw(r, "rescue")})
		want := withAnnotation(d.Pod, names.Reason, rapid.String().Draw(r, "why"))

		patch := Patch(p.Object, want)
		encoded, err1 := patch.Encode()
		decoded, err2 := evanphx.DecodePatch(encoded)
		before, err3 := json.Marshal(p.Object)
		after, err4 := decoded.Apply(before)
		var got v1.Pod
		if err := errors.Join(err1, err2, err3, err4, json.Unmarshal(after, &got)); err != nil {
			r.Fatalf("%s: %v", encoded, err)
		}
		if !equality.Semantic.DeepEqual(want, &got) {
			r.Errorf("(-placed +patched):\n%s", cmp.Diff(want, &got))
		}
		if !equality.Semantic.DeepEqual(untouched, p.Object) {
			r.Errorf("Place changed its argument:\n%s", cmp.Diff(untouched, p.Object))
		}
		tier := got.Labels["example.com/tier"]
		if tier == "" || tier == "burst" && untouched.Labels["example.com/tier"] != "" {
			r.Errorf("the target's label is %q on a pod that had %v", tier, untouched.Labels)
		}
	})
}
