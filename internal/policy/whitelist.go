package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
)

// With the PodTolerationRestriction admission plugin, the API server refuses a pod that has a toleration which this
// annotation of its namespace does not cover. Nothing shows whether the plugin is on.
const whitelistAnnotation = "scheduler.alpha.kubernetes.io/tolerationsWhitelist"

func checkWhitelist(namespace *v1.Namespace, tolerations []v1.Toleration) Obstacle {
	text := namespace.Annotations[whitelistAnnotation]
	if text == "" || len(tolerations) == 0 {
		return Obstacle{}
	}
	var whitelist []v1.Toleration
	if json.Unmarshal([]byte(text), &whitelist) != nil {
		return Obstacle{Unsupported, "the namespace's annotation " + whitelistAnnotation + " is not a JSON list of tolerations"}
	}
	for _, t := range tolerations {
		if len(whitelist) > 0 && !slices.ContainsFunc(whitelist, func(allowed v1.Toleration) bool { return covers(allowed, t) }) {
			return Obstacle{Unsupported, fmt.Sprintf("the namespace's annotation %s does not allow its toleration of %s", whitelistAnnotation, t.Key)}
		}
	}
	return Obstacle{}
}

// covers follows that plugin, to which an empty operator means Equal in the whitelist alone.
func covers(allowed, t v1.Toleration) bool {
	exists := allowed.Operator == v1.TolerationOpExists
	key := allowed.Key == t.Key || exists && allowed.Key == ""
	value := exists || cmp.Or(allowed.Operator, v1.TolerationOpEqual) == v1.TolerationOpEqual && t.Operator == v1.TolerationOpEqual && allowed.Value == t.Value
	effect := allowed.Effect == "" || allowed.Effect == t.Effect
	seconds := allowed.Effect != v1.TaintEffectNoExecute || ptr.Deref(t.TolerationSeconds, math.MaxInt64) <= ptr.Deref(allowed.TolerationSeconds, math.MaxInt64)
	return key && value && effect && seconds || equality.Semantic.DeepEqual(allowed, t)
}
