package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/term"
)

// Live is a running cluster. It is only read, a page at a time.
type Live struct {
	Client  kubernetes.Interface
	Notices *term.Notices
}

// Forbidden returns the API server's refusals to list nodes, and the pods of all namespaces. Other errors show when it
// is read.
func (l *Live) Forbidden(ctx context.Context) (nodes, pods error) {
	try := func(kind string) error {
		if _, err := l.listers("")[kind](ctx, metav1.ListOptions{Limit: 1}); apierrors.IsForbidden(err) {
			return err
		}
		return nil
	}
	return try("Node"), try("Pod")
}

// Read implements Source.
func (l *Live) Read(ctx context.Context, wants []Want, visit func(manifest.Object) error) (sets.Set[string], error) {
	defer l.Notices.Done()
	found := sets.New[string]()
	for _, w := range wants {
		var err error
		where := " across the cluster"
		if w.In == nil {
			err = l.each(ctx, w.Kind, metav1.NamespaceAll, visit)
		}
		for _, namespace := range slices.Compact(slices.Sorted(slices.Values(w.In))) {
			if err == nil {
				err, where = l.each(ctx, w.Kind, namespace, visit), " in the namespace "+namespace
			}
		}
		switch {
		case err == nil:
			found.Insert(w.Kind)
		case w.Optional && apierrors.IsForbidden(err):
			l.Notices.Note("you may not list " + w.Kind + " objects" + where + ", so they are left out")
		default:
			return nil, err
		}
	}
	return found, nil
}

func (l *Live) each(ctx context.Context, kind, namespace string, visit func(manifest.Object) error) error {
	pages, count, options := pager.New(l.listers(namespace)[kind]), 0, metav1.ListOptions{}
	pages.PageBufferSize = 1
	if kind == "ConfigMap" {
		options.LabelSelector = chartLabels.String()
	}
	err := pages.EachListItemWithAlloc(ctx, options, func(item runtime.Object) error {
		obj, ok := item.(manifest.Object)
		if !ok {
			return fmt.Errorf("the list holds a %T", item)
		}
		count++
		l.Notices.Progress("listing %s objects: %d", kind, count)
		return visit(obj)
	})
	if err != nil {
		return fmt.Errorf("listing %s objects: %w", kind, err)
	}
	return nil
}

func (l *Live) listers(in string) map[string]pager.ListPageFunc {
	core, apps, batch := l.Client.CoreV1(), l.Client.AppsV1(), l.Client.BatchV1()
	namespaces := page(core.Namespaces().List)
	if in != metav1.NamespaceAll { // a role in a namespace allows reading that one, and no list
		namespaces = func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			one, err := core.Namespaces().Get(ctx, in, metav1.GetOptions{})
			return &v1.NamespaceList{Items: []v1.Namespace{*cmp.Or(one, &v1.Namespace{})}}, err
		}
	}
	return map[string]pager.ListPageFunc{
		"Node":                         page(core.Nodes().List),
		"NodePool":                     l.nodePools,
		"Namespace":                    namespaces,
		"Pod":                          page(core.Pods(in).List),
		"ResourceQuota":                page(core.ResourceQuotas(in).List),
		"PersistentVolume":             page(core.PersistentVolumes().List),
		"PersistentVolumeClaim":        page(core.PersistentVolumeClaims(in).List),
		"StorageClass":                 page(l.Client.StorageV1().StorageClasses().List),
		"CSINode":                      page(l.Client.StorageV1().CSINodes().List),
		"CSIDriver":                    page(l.Client.StorageV1().CSIDrivers().List),
		"VolumeAttachment":             page(l.Client.StorageV1().VolumeAttachments().List),
		"LimitRange":                   page(core.LimitRanges(in).List),
		"ReplicationController":        page(core.ReplicationControllers(in).List),
		"ConfigMap":                    page(core.ConfigMaps(in).List),
		"Event":                        page(core.Events(in).List),
		"Deployment":                   page(apps.Deployments(in).List),
		"ReplicaSet":                   page(apps.ReplicaSets(in).List),
		"DaemonSet":                    page(apps.DaemonSets(in).List),
		"StatefulSet":                  page(apps.StatefulSets(in).List),
		"Job":                          page(batch.Jobs(in).List),
		"CronJob":                      page(batch.CronJobs(in).List),
		"HorizontalPodAutoscaler":      page(l.Client.AutoscalingV2().HorizontalPodAutoscalers(in).List),
		"PriorityClass":                page(l.Client.SchedulingV1().PriorityClasses().List),
		"RuntimeClass":                 page(l.Client.NodeV1().RuntimeClasses().List),
		"Service":                      page(core.Services(in).List),
		"NetworkPolicy":                page(l.Client.NetworkingV1().NetworkPolicies(in).List),
		"PodDisruptionBudget":          page(l.Client.PolicyV1().PodDisruptionBudgets(in).List),
		"MutatingWebhookConfiguration": page(l.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().List),
	}
}

// nodePools lists none on a cluster without Karpenter.
func (l *Live) nodePools(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	body, err := l.Client.Discovery().RESTClient().Get().SetHeader("Accept", runtime.ContentTypeJSON).
		AbsPath("/apis", manifest.KarpenterGroup, "v1/nodepools").DoRaw(ctx)
	var pools struct{ Items []*manifest.NodePool }
	if err == nil {
		err = json.Unmarshal(body, &pools)
	} else if apierrors.IsNotFound(err) {
		err = nil
	}
	list := &metav1.List{}
	for _, pool := range pools.Items {
		list.Items = append(list.Items, runtime.RawExtension{Object: pool})
	}
	return list, err
}

func page[L runtime.Object](list func(context.Context, metav1.ListOptions) (L, error)) pager.ListPageFunc {
	return func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	}
}
