package apiserver

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	"k8s.io/apiserver/pkg/admission/plugin/namespace/lifecycle"
	"k8s.io/apiserver/pkg/admission/plugin/resourcequota"
	webhookinitializer "k8s.io/apiserver/pkg/admission/plugin/webhook/initializer"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/apiserver/pkg/quota/v1/generic"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	"k8s.io/kubernetes/plugin/pkg/admission/defaulttolerationseconds"
	"k8s.io/kubernetes/plugin/pkg/admission/limitranger"
	"k8s.io/kubernetes/plugin/pkg/admission/podtolerationrestriction"
	"k8s.io/kubernetes/plugin/pkg/admission/priority"
	"k8s.io/kubernetes/plugin/pkg/admission/runtimeclass"
	"k8s.io/kubernetes/plugin/pkg/admission/serviceaccount"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac"
	"k8s.io/utils/clock"
)

// admissionPlugins are in kube-apiserver's order.
var admissionPlugins = []struct {
	name     string
	register func(*admission.Plugins)
	optional bool
}{
	{name: lifecycle.PluginName, register: lifecycle.Register},
	{name: limitranger.PluginName, register: limitranger.Register},
	{name: serviceaccount.PluginName, register: serviceaccount.Register},
	{name: priority.PluginName, register: priority.Register},
	{name: defaulttolerationseconds.PluginName, register: defaulttolerationseconds.Register},
	{name: podtolerationrestriction.PluginName, register: podtolerationrestriction.Register, optional: true},
	{name: runtimeclass.PluginName, register: runtimeclass.Register},
	{name: mutating.PluginName, register: mutating.Register},
	{name: validating.PluginName, register: validating.Register},
	{name: resourcequota.PluginName, register: resourcequota.Register},
}

func (s *Server) addAdmission(
	ctx context.Context, loopback kubernetes.Interface, factory informers.SharedInformerFactory, opts *Options,
) error {
	plugins := admission.NewPlugins()
	var enabled []string
	for _, plugin := range admissionPlugins {
		if !plugin.optional || slices.Contains(opts.AdmissionPlugins, plugin.name) {
			plugin.register(plugins)
			enabled = append(enabled, plugin.name)
		}
	}
	noConfiguration, err := admission.ReadAdmissionConfiguration(enabled, "", runtime.NewScheme())
	if err != nil {
		return err
	}
	resolver := func(webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver { return opts.Webhooks }
	s.admission, err = plugins.NewFromPlugins(enabled, noConfiguration, admission.PluginInitializers{
		initializer.New(loopback, nil, factory, s.authorizer, feature.DefaultFeatureGate, nil, ctx.Done(), Mapper),
		webhookinitializer.NewPluginInitializer(resolver, opts.Services),
		podQuotas{},
	}, nil)
	return err
}

// countedAttributes counts the notes that the webhook plugins leave for the audit log when they fail open.
type countedAttributes struct {
	admission.Attributes
	server *Server
}

func (a *countedAttributes) AddAnnotation(key, value string) error {
	if strings.HasPrefix(key, "failed-open.") {
		a.server.failedOpen.Add(1)
	}
	return a.Attributes.AddAnnotation(key, value)
}

// FailedOpen counts the calls of a webhook that failed, and that the request went on without.
func (s *Server) FailedOpen() int { return int(s.failedOpen.Load()) }

// podQuotas has quotas count pods, and nothing else.
type podQuotas struct{}

func (podQuotas) Initialize(plugin admission.Interface) {
	if wants, ok := plugin.(initializer.WantsQuotaConfiguration); ok {
		wants.SetQuotaConfiguration(generic.NewConfiguration([]quota.Evaluator{core.NewPodEvaluator(nil, clock.RealClock{})},
			nil))
	}
}

func newAuthorizer(factory informers.SharedInformerFactory) authorizer.Authorizer {
	objects := factory.Rbac().V1()
	return rbac.New(&rbac.RoleGetter{Lister: objects.Roles().Lister()},
		&rbac.RoleBindingLister{Lister: objects.RoleBindings().Lister()},
		&rbac.ClusterRoleGetter{Lister: objects.ClusterRoles().Lister()},
		&rbac.ClusterRoleBindingLister{Lister: objects.ClusterRoleBindings().Lister()})
}
