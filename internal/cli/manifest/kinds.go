package manifest

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
)

// kinds lists what is decoded. Every version of a kind is read into today's
// type: the fields that matter here have kept their names.
var kinds = map[string]struct {
	// groups are those that have served the kind. Another group's kind of the
	// same name, such as a storage system's Node, is something else.
	groups []string
	empty  func() Object
}{
	"Node":                         {[]string{""}, func() Object { return &corev1.Node{} }},
	"Namespace":                    {[]string{""}, func() Object { return &corev1.Namespace{} }},
	"Pod":                          {[]string{""}, func() Object { return &corev1.Pod{} }},
	"ResourceQuota":                {[]string{""}, func() Object { return &corev1.ResourceQuota{} }},
	"LimitRange":                   {[]string{""}, func() Object { return &corev1.LimitRange{} }},
	"ReplicationController":        {[]string{""}, func() Object { return &corev1.ReplicationController{} }},
	"Deployment":                   {[]string{"apps", "extensions"}, func() Object { return &appsv1.Deployment{} }},
	"ReplicaSet":                   {[]string{"apps", "extensions"}, func() Object { return &appsv1.ReplicaSet{} }},
	"DaemonSet":                    {[]string{"apps", "extensions"}, func() Object { return &appsv1.DaemonSet{} }},
	"StatefulSet":                  {[]string{"apps"}, func() Object { return &appsv1.StatefulSet{} }},
	"Job":                          {[]string{"batch", "extensions"}, func() Object { return &batchv1.Job{} }},
	"CronJob":                      {[]string{"batch"}, func() Object { return &batchv1.CronJob{} }},
	"PriorityClass":                {[]string{"scheduling.k8s.io"}, func() Object { return &schedulingv1.PriorityClass{} }},
	"RuntimeClass":                 {[]string{"node.k8s.io"}, func() Object { return &nodev1.RuntimeClass{} }},
	"NetworkPolicy":                {[]string{"networking.k8s.io", "extensions"}, func() Object { return &networkingv1.NetworkPolicy{} }},
	"MutatingWebhookConfiguration": {[]string{"admissionregistration.k8s.io"}, func() Object { return &admissionv1.MutatingWebhookConfiguration{} }},
}

// newObject returns nil for a kind that is not decoded. The items of a typed
// list have no apiVersion.
func newObject(apiVersion, kind string) Object {
	k, ok := kinds[kind]
	group, _, grouped := strings.Cut(apiVersion, "/")
	if !grouped {
		group = ""
	}
	// A bare "v1" on a kind of another group is a slip, not a different kind.
	if !ok || group != "" && !slices.Contains(k.groups, group) {
		return nil
	}
	return k.empty()
}

// isList reports whether a kind's items may be objects that are decoded. Another kind's "items" is its own affair.
func isList(kind string) bool {
	of, ok := strings.CutSuffix(kind, "List")
	return ok && (of == "" || newObject("", of) != nil || intended("", of) != "")
}

// isForeign reports whether an apiVersion is of a group that has none of the decoded kinds.
func isForeign(apiVersion string) bool {
	for kind := range kinds {
		if newObject(apiVersion, kind) != nil {
			return false
		}
	}
	return true
}

// intended returns the kind that a misspelt one differs from only in letter
// case, width, spaces or punctuation, or "". Passing over it would lose an object.
func intended(apiVersion, kind string) string {
	letters := strings.TrimFunc(norm.NFKC.String(kind), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	for known := range kinds {
		if strings.EqualFold(letters, known) && newObject(apiVersion, known) != nil {
			return known
		}
	}
	if strings.EqualFold(letters, "List") && kind != "List" {
		return "List"
	}
	return ""
}

// DefaultNamespace sets the namespace of an object that needs one and has none,
// and clears that of a cluster-wide object, as the API server does.
func DefaultNamespace(obj Object, namespace string) {
	switch obj.(type) {
	case *corev1.Node, *corev1.Namespace, *schedulingv1.PriorityClass, *nodev1.RuntimeClass, *admissionv1.MutatingWebhookConfiguration:
		obj.SetNamespace("")
	default:
		if obj.GetNamespace() == "" {
			obj.SetNamespace(namespace)
		}
	}
}
