package apiserver

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	_ "k8s.io/kubernetes/pkg/apis/admissionregistration/install" // each brings a group's defaults and conversions
	_ "k8s.io/kubernetes/pkg/apis/apps/install"
	_ "k8s.io/kubernetes/pkg/apis/autoscaling/install"
	_ "k8s.io/kubernetes/pkg/apis/batch/install"
	_ "k8s.io/kubernetes/pkg/apis/coordination/install"
	_ "k8s.io/kubernetes/pkg/apis/core/install"
	_ "k8s.io/kubernetes/pkg/apis/networking/install"
	_ "k8s.io/kubernetes/pkg/apis/node/install"
	_ "k8s.io/kubernetes/pkg/apis/policy/install"
	_ "k8s.io/kubernetes/pkg/apis/rbac/install"
	_ "k8s.io/kubernetes/pkg/apis/resource/install"
	_ "k8s.io/kubernetes/pkg/apis/scheduling/install"
	_ "k8s.io/kubernetes/pkg/apis/storage/install"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// protobuf encodes every answer but a dump in YAML. A typed client takes it, whatever it asked for.
var protobuf, _ = runtime.SerializerInfoForMediaType(legacyscheme.Codecs.SupportedMediaTypes(),
	runtime.ContentTypeProtobuf)

// decode reads JSON or protobuf, and sets the defaults.
func decode(data []byte, kind schema.GroupVersionKind) (history.Object, error) {
	decoded, _, err := legacyscheme.Codecs.UniversalDeserializer().Decode(data, &kind, nil)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	legacyscheme.Scheme.Default(decoded)
	return asObject(decoded)
}

// decodeInternal returns the form that registries and admission plugins work on.
func decodeInternal(data []byte, kind schema.GroupVersionKind) (history.Object, error) {
	versioned, err := decode(data, kind)
	if err != nil {
		return nil, err
	}
	internal := newInternal(kind)
	return internal, legacyscheme.Scheme.Convert(versioned, internal, nil)
}

// newInternal panics for a kind that is not installed above.
func newInternal(kind schema.GroupVersionKind) history.Object {
	object, err := legacyscheme.Scheme.New(kind.GroupKind().WithVersion(runtime.APIVersionInternal))
	if err != nil {
		panic(err)
	}
	return object.(history.Object)
}

// toVersioned returns an object that shares memory with the internal one.
func toVersioned(internal runtime.Object, kind schema.GroupVersionKind) (history.Object, error) {
	versioned, err := legacyscheme.Scheme.UnsafeConvertToVersion(internal, kind.GroupVersion())
	if err != nil {
		return nil, err
	}
	return asObject(versioned)
}

func asObject(o runtime.Object) (history.Object, error) {
	object, ok := o.(history.Object)
	if !ok {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("a %T has no metadata", o))
	}
	return object, nil
}
