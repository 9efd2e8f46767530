package apiserver

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apiserver/pkg/admission"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
)

var objectInterfaces = admission.NewObjectInterfacesFromScheme(legacyscheme.Scheme)

// serve answers any verb but a watch, with a versioned object.
func (s *Server) serve(ctx context.Context, r *request) (runtime.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var result runtime.Object
	var err error
	switch r.Verb {
	case "list":
		return s.list(r)
	case "get":
		result, err = r.registries[r.Subresource].(rest.Getter).Get(ctx, r.Name, &metav1.GetOptions{})
	case "create":
		result, err = s.create(ctx, r)
	case "update", "patch":
		result, err = s.update(ctx, r)
	case "delete":
		result, err = s.delete(ctx, r)
	default:
		err = apierrors.NewMethodNotSupported(r.name.GroupResource(), r.Verb)
	}
	if _, isStatus := result.(*metav1.Status); err != nil || isStatus {
		return result, err
	}
	return toVersioned(result, r.kind)
}

func (r *request) kindOfBody() schema.GroupVersionKind {
	switch r.Subresource {
	case "binding":
		return v1.SchemeGroupVersion.WithKind("Binding")
	case "eviction":
		return policyv1.SchemeGroupVersion.WithKind("Eviction")
	}
	return r.kind
}

func (r *request) dryRun() []string { return r.http.URL.Query()["dryRun"] }

func (r *request) attributes(
	ctx context.Context, operation admission.Operation, object, old, options runtime.Object,
) admission.Attributes {
	caller, _ := apirequest.UserFrom(ctx)
	record := admission.NewAttributesRecord(object, old, r.kindOfBody(), r.Namespace, r.Name, r.name, r.Subresource,
		operation, options, len(r.dryRun()) > 0, caller)
	return &countedAttributes{record, r.server}
}

func (s *Server) mutate(ctx context.Context, attributes admission.Attributes) error {
	return s.admission.(admission.MutationInterface).Admit(ctx, attributes, objectInterfaces)
}

func optionsType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: kind}
}

func (s *Server) create(ctx context.Context, r *request) (runtime.Object, error) {
	object, err := decodeInternal(r.body, r.kindOfBody())
	if err != nil {
		return nil, err
	}
	if err := rest.EnsureObjectNamespaceMatchesRequestNamespace(r.Namespace, object); err != nil {
		return nil, err
	}
	if r.Subresource == "" {
		rest.WipeObjectMetaSystemFields(object)
		r.Name = object.GetName()
	}
	r.submitted = object
	options := &metav1.CreateOptions{TypeMeta: optionsType("CreateOptions"), DryRun: r.dryRun()}
	attributes := r.attributes(ctx, admission.Create, object, nil, options)
	if err := s.mutate(ctx, attributes); err != nil {
		return nil, err
	}
	if object.GetName() == "" && object.GetGenerateName() != "" {
		object.SetName(s.generateName(r.Namespace, object.GetGenerateName()))
	}
	validate := rest.AdmissionToValidateObjectFunc(s.admission, attributes, objectInterfaces)
	if named, ok := r.registries[r.Subresource].(rest.NamedCreater); ok {
		return named.Create(ctx, r.Name, object, validate, options)
	}
	creator := r.registries[r.Subresource].(rest.Creater) //nolint:misspell // it is upstream's name
	return creator.Create(ctx, object, validate, options)
}

// generateName counts where the registry would draw, so that a scene's pods have the same names each time.
func (s *Server) generateName(namespace, prefix string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := namespace + "/" + prefix
	s.generated[key]++
	return prefix + "n" + strconv.FormatUint(s.generated[key], 10)
}

func (s *Server) update(ctx context.Context, r *request) (runtime.Object, error) {
	options := &metav1.UpdateOptions{TypeMeta: optionsType("UpdateOptions"), DryRun: r.dryRun()}
	// The registry calls this again if another write comes first.
	change := func(ctx context.Context, _, old runtime.Object) (runtime.Object, error) {
		data, err := r.updated(old)
		if err != nil {
			return nil, err
		}
		object, err := decodeInternal(data, r.kind)
		if err != nil {
			return nil, err
		}
		if err := rest.EnsureObjectNamespaceMatchesRequestNamespace(r.Namespace, object); err != nil {
			return nil, err
		}
		return object, s.mutate(ctx, r.attributes(ctx, admission.Update, object, old, options))
	}
	if _, err := r.registries[""].(rest.Getter).Get(ctx, r.Name, &metav1.GetOptions{}); err != nil {
		return nil, err
	}
	validate := rest.AdmissionToValidateObjectUpdateFunc(s.admission,
		r.attributes(ctx, admission.Update, nil, nil, options), objectInterfaces)
	result, _, err := r.registries[r.Subresource].(rest.Updater).Update(ctx, r.Name,
		rest.DefaultUpdatedObjectInfo(nil, change), nil, validate, false, options)
	return result, err
}

// updated returns the object that an update or a patch asks for.
func (r *request) updated(old runtime.Object) ([]byte, error) {
	if r.Verb == "update" {
		return r.body, nil
	}
	versioned, err := toVersioned(old, r.kind)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(versioned)
	if err != nil {
		return nil, err
	}
	switch kind := types.PatchType(r.http.Header.Get("Content-Type")); kind {
	case types.JSONPatchType:
		var patch jsonpatch.Patch
		patch, err = jsonpatch.DecodePatch(r.body)
		if err == nil {
			data, err = patch.Apply(data)
		}
	case types.MergePatchType:
		data, err = jsonpatch.MergePatch(data, r.body)
	case types.StrategicMergePatchType:
		data, err = strategicpatch.StrategicMergePatch(data, r.body, versioned)
	default:
		return nil, apierrors.NewMethodNotSupported(r.name.GroupResource(), string(kind))
	}
	if err != nil {
		return nil, apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", schema.GroupResource{}, "",
			err.Error(), 0, false)
	}
	return data, nil
}

func (s *Server) delete(ctx context.Context, r *request) (runtime.Object, error) {
	options := &metav1.DeleteOptions{}
	if len(r.body) > 0 {
		if err := runtime.DecodeInto(legacyscheme.Codecs.UniversalDeserializer(), r.body, options); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
	}
	options.TypeMeta = optionsType("DeleteOptions")
	validate := rest.AdmissionToValidateObjectDeleteFunc(s.admission,
		r.attributes(ctx, admission.Delete, nil, nil, options), objectInterfaces)
	result, _, err := r.registries[""].(rest.GracefulDeleter).Delete(ctx, r.Name, validate, options)
	return result, err
}
