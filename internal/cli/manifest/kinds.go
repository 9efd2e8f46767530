package manifest

import (
	"bytes"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Object is a typed API object, such as a *v1.Pod.
type Object interface {
	metav1.Object
	runtime.Object
}

// scheme holds the kinds that are read, under each group that has served them. Every version is read into today's
// type, because the fields that matter here have kept their names.
var scheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	for group, types := range map[string][]runtime.Object{
		v1.GroupName: {
			&v1.Node{}, &v1.Namespace{}, &v1.Pod{}, &v1.ResourceQuota{}, &v1.LimitRange{}, &v1.ReplicationController{},
			&v1.PersistentVolume{}, &v1.PersistentVolumeClaim{}, &v1.Service{}, &v1.ConfigMap{}, &v1.Event{},
		},
		storagev1.GroupName: {
			&storagev1.StorageClass{}, &storagev1.CSINode{}, &storagev1.CSIDriver{}, &storagev1.VolumeAttachment{},
		},
		"extensions": {
			&appsv1.Deployment{}, &appsv1.ReplicaSet{}, &appsv1.DaemonSet{}, &batchv1.Job{}, &networkingv1.NetworkPolicy{},
		},
		KarpenterGroup:         {&NodePool{}},
		policyv1.GroupName:     {&policyv1.PodDisruptionBudget{}},
		appsv1.GroupName:       {&appsv1.Deployment{}, &appsv1.ReplicaSet{}, &appsv1.DaemonSet{}, &appsv1.StatefulSet{}},
		batchv1.GroupName:      {&batchv1.Job{}, &batchv1.CronJob{}},
		schedulingv1.GroupName: {&schedulingv1.PriorityClass{}},
		nodev1.GroupName:       {&nodev1.RuntimeClass{}},
		networkingv1.GroupName: {&networkingv1.NetworkPolicy{}},
		admissionv1.GroupName:  {&admissionv1.MutatingWebhookConfiguration{}},

		autoscalingv2.GroupName: {&autoscalingv2.HorizontalPodAutoscaler{}},
	} {
		s.AddKnownTypes(asV1(group+"/"), append(types, &v1.List{})...)
		// The items of a typed list have no apiVersion, and a bare "v1" is a typing error.
		s.AddKnownTypes(asV1(""), types...)
	}
	return s
}()

func asV1(apiVersion string) schema.GroupVersion {
	return schema.GroupVersion{Group: apiVersion[:max(strings.Index(apiVersion, "/"), 0)], Version: "v1"}
}

// newObject returns nil for a kind that is not read.
func newObject(t metav1.TypeMeta) Object {
	if t.GroupVersionKind() == autoscalingv1.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler") {
		return &autoscalingv1.HorizontalPodAutoscaler{} // it is still served, with fields that v2 would call unknown
	}
	empty, _ := scheme.New(asV1(t.APIVersion).WithKind(t.Kind))
	obj, _ := empty.(Object)
	return obj
}

// reads reports whether an object of a type, with this text, is decoded. Of ConfigMaps only Spillway's own matter.
func (r *Reader) reads(t metav1.TypeMeta, text []byte) bool {
	switch {
	case !scheme.Recognizes(asV1(t.APIVersion).WithKind(t.Kind)) || t.Kind == "List":
		return false
	case r.Kinds == nil:
		return !slices.Contains([]string{"ConfigMap", "Event", "PodDisruptionBudget", "NodePool"}, t.Kind)
	}
	return r.Kinds.Has(t.Kind) && (t.Kind != "ConfigMap" || bytes.Contains(text, []byte("spillway")))
}

// isList reports whether a kind's items may be objects that are read. A custom resource's "items" are not.
func isList(kind string) bool {
	of, ok := strings.CutSuffix(kind, "List")
	return ok && (of == "" || intendedKind("", of) != "")
}

// intendedKind returns the known kind that equals this one but for letter case, width, spaces or punctuation, or "".
func intendedKind(apiVersion, kind string) string {
	isPadding := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	letters := strings.TrimFunc(norm.NFKC.String(kind), isPadding)
	for known := range scheme.KnownTypes(asV1(apiVersion)) {
		if strings.EqualFold(letters, known) {
			return known
		}
	}
	return ""
}
