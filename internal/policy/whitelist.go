package policy

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/blocker"
)

// With the PodTolerationRestriction admission plugin, the API server refuses a pod that has a toleration which this
// annotation of its namespace does not cover. Nothing shows whether the plugin is on.
const whitelistAnnotation = "scheduler.alpha.kubernetes.io/tolerationsWhitelist"

func checkWhitelist(namespace *v1.Namespace, tolerations []v1.Toleration) blocker.Blocker {
	text := namespace.Annotations[whitelistAnnotation]
	if text == "" || len(tolerations) == 0 {
		return blocker.Blocker{}
	}
	var whitelist []v1.Toleration
	if json.Unmarshal([]byte(text), &whitelist) != nil {
		return blocker.BadWhitelist.Of(whitelistAnnotation)
	}
	for _, t := range tolerations {
		allows := func(allowed v1.Toleration) bool { return covers(allowed, t) }
		if len(whitelist) > 0 && !slices.ContainsFunc(whitelist, allows) {
			return blocker.NotWhitelisted.Of(whitelistAnnotation, t.Key)
		}
	}
	return blocker.Blocker{}
}

// covers follows that plugin, to which an empty operator means Equal in the whitelist alone.
func covers(allowed, t v1.Toleration) bool {
	exists := allowed.Operator == v1.TolerationOpExists
	key := allowed.Key == t.Key || exists && allowed.Key == ""
	bothEqual := cmp.Or(allowed.Operator, v1.TolerationOpEqual) == v1.TolerationOpEqual &&
		t.Operator == v1.TolerationOpEqual
	value := exists || bothEqual && allowed.Value == t.Value
	effect := allowed.Effect == "" || allowed.Effect == t.Effect
	asked, most := ptr.Deref(t.TolerationSeconds, math.MaxInt64), ptr.Deref(allowed.TolerationSeconds, math.MaxInt64)
	seconds := allowed.Effect != v1.TaintEffectNoExecute || asked <= most
	return key && value && effect && seconds || equality.Semantic.DeepEqual(allowed, t)
}
