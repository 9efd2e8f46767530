package template

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
)

// SameTemplate reports whether applying w over the live workload would leave its pod template as it is.
func (w *Spec) SameTemplate(live *Spec) bool {
	given, err1 := runtime.DefaultUnstructuredConverter.ToUnstructured(w.template)
	stored, err2 := runtime.DefaultUnstructuredConverter.ToUnstructured(live.template)
	return err1 == nil && err2 == nil && equality.Semantic.DeepDerivative(given, stored) && !takesOut(given, stored, "")
}

// filledIn has the fields that a stored template has though its manifest does not, with their values. Nil stands for
// any.
var filledIn = map[string][]string{
	"dnsPolicy": {"ClusterFirst"}, "restartPolicy": {"Always"}, "schedulerName": {"default-scheduler"},
	"terminationGracePeriodSeconds": {"30"}, "serviceAccount": nil, "kubectl.kubernetes.io/restartedAt": nil,
	"imagePullPolicy": {"Always", "IfNotPresent"}, "pullPolicy": {"Always", "IfNotPresent"}, "protocol": {"TCP"},
	"terminationMessagePath": {"/dev/termination-log"}, "terminationMessagePolicy": {"File"},
	"apiVersion": {"v1"}, "optional": {"false"},
	"timeoutSeconds": {"1"}, "periodSeconds": {"10"}, "successThreshold": {"1"}, "failureThreshold": {"3"},
	"path": {"/"}, "scheme": {"HTTP"}, "service": {""},
	"defaultMode": {"420"}, "expirationSeconds": {"3600"}, "volumeMode": {"Filesystem"},
	"type": {""}, "iscsiInterface": {"default"},
}

// takesOut reports whether a stored JSON value has something of the user's that the given one lacks.
func takesOut(given, stored any, field string) bool {
	switch stored := stored.(type) {
	case map[string]any:
		fields, _ := given.(map[string]any)
		for name, value := range stored {
			if takesOut(fields[name], value, name) {
				return true
			}
		}
		return false
	case []any:
		items, _ := given.([]any)
		for i, value := range stored {
			if i >= len(items) || takesOut(items[i], value, "") {
				return true
			}
		}
		return false
	}
	if given != nil || stored == nil {
		return given != stored
	}
	values, filled := filledIn[field]
	return !filled || values != nil && !slices.Contains(values, fmt.Sprint(stored))
}
