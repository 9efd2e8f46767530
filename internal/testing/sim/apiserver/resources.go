package apiserver

import (
	"context"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	kubeletclient "k8s.io/kubernetes/pkg/kubelet/client"
	daemonsets "k8s.io/kubernetes/pkg/registry/apps/daemonset/storage"
	deployments "k8s.io/kubernetes/pkg/registry/apps/deployment/storage"
	replicasets "k8s.io/kubernetes/pkg/registry/apps/replicaset/storage"
	statefulsets "k8s.io/kubernetes/pkg/registry/apps/statefulset/storage"
	jobs "k8s.io/kubernetes/pkg/registry/batch/job/storage"
	events "k8s.io/kubernetes/pkg/registry/core/event/storage"
	namespaces "k8s.io/kubernetes/pkg/registry/core/namespace/storage"
	nodes "k8s.io/kubernetes/pkg/registry/core/node/storage"
	pods "k8s.io/kubernetes/pkg/registry/core/pod/storage"
	quotas "k8s.io/kubernetes/pkg/registry/core/resourcequota/storage"
	budgets "k8s.io/kubernetes/pkg/registry/policy/poddisruptionbudget/storage"
)

// Mapper knows the kinds that are served.
var Mapper, served = func() (*meta.DefaultRESTMapper, map[schema.GroupVersionKind]meta.RESTScope) {
	mapper := meta.NewDefaultRESTMapper(legacyscheme.Scheme.PrioritizedVersionsAllGroups())
	scopes := map[schema.GroupVersionKind]meta.RESTScope{}
	for _, group := range []struct{ name, namespaced, clusterWide string }{
		{"", "ConfigMap Event LimitRange PersistentVolumeClaim Pod ReplicationController ResourceQuota Secret " +
			"Service ServiceAccount", "Namespace Node PersistentVolume"},
		{"admissionregistration.k8s.io", "", "MutatingWebhookConfiguration ValidatingWebhookConfiguration"},
		{"apps", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", ""},
		{"autoscaling", "HorizontalPodAutoscaler", ""},
		{"batch", "CronJob Job", ""},
		{"coordination.k8s.io", "Lease", ""},
		{"networking.k8s.io", "NetworkPolicy", ""},
		{"node.k8s.io", "", "RuntimeClass"},
		{"policy", "PodDisruptionBudget", ""},
		{"rbac.authorization.k8s.io", "Role RoleBinding", "ClusterRole ClusterRoleBinding"},
		{"resource.k8s.io", "ResourceClaim", "DeviceClass DeviceTaintRule ResourceSlice"},
		{"scheduling.k8s.io", "", "PriorityClass"},
		{"storage.k8s.io", "CSIStorageCapacity", "CSIDriver CSINode StorageClass VolumeAttachment"},
	} {
		for scope, kinds := range map[meta.RESTScope]string{
			meta.RESTScopeNamespace: group.namespaced, meta.RESTScopeRoot: group.clusterWide,
		} {
			for name := range strings.FieldsSeq(kinds) {
				kind := schema.GroupVersionKind{Group: group.name, Version: "v1", Kind: name}
				if group.name == "autoscaling" {
					kind.Version = "v2"
				}
				mapper.Add(kind, scope)
				scopes[kind] = scope
			}
		}
	}
	return mapper, scopes
}()

// resource is a kind's table, and the registries in front of it.
type resource struct {
	*table
	namespaced bool
	// registries are by subresource, with "" for the resource itself.
	registries map[string]rest.Storage
}

// tables gives each registry its table.
type tables map[schema.GroupResource]*resource

func (t tables) GetRESTOptions(name schema.GroupResource, _ runtime.Object) (generic.RESTOptions, error) {
	table := t[name].table
	codec := legacyscheme.Codecs.LegacyCodec(table.kind.GroupVersion())
	return generic.RESTOptions{
		StorageConfig:  &storagebackend.ConfigForResource{Config: storagebackend.Config{Codec: codec}},
		ResourcePrefix: name.Resource, EnableGarbageCollection: true,
		Decorator: func(_ *storagebackend.ConfigForResource, _ string, _ func(runtime.Object) (string, error),
			_, _ func() runtime.Object,
			attrs storage.AttrFunc, _ storage.IndexerFuncs, _ *cache.Indexers) (storage.Interface, factory.DestroyFunc, error) {
			table.attrs = attrs
			return table, func() {}, nil
		},
	}, nil
}

func (s *Server) addResources(loopback kubernetes.Interface) (err error) {
	all := tables{}
	s.resources = map[schema.GroupVersionResource]*resource{}
	for kind, scope := range served {
		name, _ := meta.UnsafeGuessKindToResource(kind)
		r := &resource{
			table: &table{server: s, kind: kind, rows: map[string]*row{}}, namespaced: scope == meta.RESTScopeNamespace,
		}
		s.resources[name], all[name.GroupResource()] = r, r
	}
	for name, r := range all {
		var failed error
		r.registries, failed = s.registriesOf(name, all, loopback)
		err = errors.Join(err, failed)
	}
	return err
}

// registriesOf returns Kubernetes' own registries for the kinds that have a behaviour, and a plain one for the rest.
func (s *Server) registriesOf(
	name schema.GroupResource, all tables, loopback kubernetes.Interface,
) (map[string]rest.Storage, error) {
	switch name.Resource {
	case "pods":
		r, err := pods.NewStorage(all, nil, nil, loopback.PolicyV1(), s.authorizer)
		return map[string]rest.Storage{
			"": r.Pod, "status": r.Status, "resize": r.Resize, "binding": r.Binding, "eviction": r.Eviction,
		}, err
	case "nodes":
		r, err := nodes.NewStorage(all, kubeletclient.KubeletClientConfig{}, nil)
		if err != nil {
			return nil, err
		}
		return withStatus(r.Node, r.Status, nil)
	case "namespaces":
		r, status, _, err := namespaces.NewREST(all)
		return withStatus(r, status, err)
	case "deployments":
		r, status, _, err := deployments.NewREST(all)
		return withStatus(r, status, err)
	case "replicasets":
		return withStatus(replicasets.NewREST(all))
	case "statefulsets":
		return withStatus(statefulsets.NewREST(all))
	case "daemonsets":
		return withStatus(daemonsets.NewREST(all))
	case "jobs":
		return withStatus(jobs.NewREST(all))
	case "poddisruptionbudgets":
		return withStatus(budgets.NewREST(all))
	case "resourcequotas":
		return withStatus(quotas.NewREST(all))
	case "events":
		r, err := events.NewREST(all, 0)
		return map[string]rest.Storage{"": r}, err
	}
	kind, strategy := all[name].kind, plainStrategy{legacyscheme.Scheme, names.SimpleNameGenerator, all[name].namespaced}
	newObject := func() runtime.Object { return newInternal(kind) }
	store := &registry.Store{
		NewFunc: newObject, NewListFunc: newObject, DefaultQualifiedResource: name, SingularQualifiedResource: name,
		CreateStrategy: strategy, UpdateStrategy: strategy, DeleteStrategy: strategy,
		TableConvertor: rest.NewDefaultTableConvertor(name),
	}
	return map[string]rest.Storage{"": store}, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: all})
}

func withStatus(main, status rest.Storage, err error) (map[string]rest.Storage, error) {
	return map[string]rest.Storage{"": main, "status": status}, err
}

// plainStrategy stores an object as it comes, status included.
type plainStrategy struct {
	runtime.ObjectTyper
	names.NameGenerator
	namespaced bool
}

func (p plainStrategy) NamespaceScoped() bool                                          { return p.namespaced }
func (plainStrategy) AllowCreateOnUpdate(context.Context) bool                         { return false }
func (plainStrategy) AllowUnconditionalUpdate(context.Context) bool                    { return true }
func (plainStrategy) Canonicalize(runtime.Object)                                      {}
func (plainStrategy) PrepareForCreate(context.Context, runtime.Object)                 {}
func (plainStrategy) PrepareForUpdate(_ context.Context, _, _ runtime.Object)          {}
func (plainStrategy) Validate(context.Context, runtime.Object) field.ErrorList         { return nil }
func (plainStrategy) WarningsOnCreate(context.Context, runtime.Object) []string        { return nil }
func (plainStrategy) WarningsOnUpdate(_ context.Context, _, _ runtime.Object) []string { return nil }
func (plainStrategy) ValidateUpdate(_ context.Context, _, _ runtime.Object) field.ErrorList {
	return nil
}
