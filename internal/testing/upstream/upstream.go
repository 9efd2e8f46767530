// Package upstream runs kube-scheduler's own filter plugins, as the reference for tests and the peer for benchmarks.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	fwk "k8s.io/kube-scheduler/framework"
	api "k8s.io/kubernetes/pkg/apis/core"
	corev1 "k8s.io/kubernetes/pkg/apis/core/v1"
	podregistry "k8s.io/kubernetes/pkg/registry/core/pod"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/interpodaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodedeclaredfeatures"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeports"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeunschedulable"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodevolumelimits"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/tainttoleration"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumebinding"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumerestrictions"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumezone"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
)

// Filters are plugins in the default profile's order.
type Filters []fwk.FilterPlugin

type factory struct {
	new  func(context.Context, runtime.Object, fwk.Handle, feature.Features) (fwk.Plugin, error)
	args runtime.Object
}

// Core returns the taint, node affinity and resource filters.
func Core(ctx context.Context) (Filters, error) {
	return build(ctx, nil, factory{new: tainttoleration.New}, affinity, resources(nil))
}

// Modelled returns every filter that the engine mirrors, ignoring the named extended resources, and the nodes to run
// them on. objects are nodes, pods, namespaces, and those that volumes depend on.
func Modelled(ctx context.Context, ignored []string, objects []runtime.Object) (Filters, []fwk.NodeInfo, error) {
	metrics.Register()
	// The client is never called, and the informers never run: the plugins read what is put in their stores.
	client := &fake.Clientset{}
	listers := informers.NewSharedInformerFactory(client, 0)
	core, storage := listers.Core().V1(), listers.Storage().V1()
	var nodes []*v1.Node
	var pods []*v1.Pod
	var err error
	for _, object := range objects {
		switch o := object.(type) {
		case *v1.Node:
			nodes = append(nodes, o)
		case *v1.Pod:
			if o.Spec.NodeName != "" && !finished(o) {
				pods = append(pods, o.DeepCopy()) // upstream can write to a pod's quantities
			}
		case *v1.Namespace:
			err = errors.Join(err, core.Namespaces().Informer().GetStore().Add(o))
		case *v1.PersistentVolume:
			err = errors.Join(err, core.PersistentVolumes().Informer().GetStore().Add(o))
		case *v1.PersistentVolumeClaim:
			err = errors.Join(err, core.PersistentVolumeClaims().Informer().GetStore().Add(o))
		case *storagev1.StorageClass:
			err = errors.Join(err, storage.StorageClasses().Informer().GetStore().Add(o))
		case *storagev1.CSINode:
			err = errors.Join(err, storage.CSINodes().Informer().GetStore().Add(o))
		case *storagev1.CSIDriver:
			err = errors.Join(err, storage.CSIDrivers().Informer().GetStore().Add(o))
		case *storagev1.VolumeAttachment:
			err = errors.Join(err, storage.VolumeAttachments().Informer().GetStore().Add(o))
		}
	}
	// The scheduler's snapshot leaves out the pods of a node that it lacks.
	pods = slices.DeleteFunc(pods, func(p *v1.Pod) bool {
		return !slices.ContainsFunc(nodes, func(n *v1.Node) bool { return n.Name == p.Spec.NodeName })
	})
	snapshot := cache.NewSnapshot(pods, nodes)
	infos, listErr := snapshot.List()
	handle, handleErr := frameworkruntime.NewFramework(ctx, nil, nil, frameworkruntime.WithClientSet(client),
		frameworkruntime.WithInformerFactory(listers), frameworkruntime.WithSnapshotSharedLister(snapshot),
		frameworkruntime.WithSharedCSIManager(nodevolumelimits.NewCSIManager(storage.CSINodes().Lister())))
	err = errors.Join(err, listErr, handleErr)
	if err != nil {
		return nil, nil, err
	}
	filters, err := build(ctx, handle, factory{new: nodeunschedulable.New}, factory{new: tainttoleration.New}, affinity,
		factory{new: nodeports.New}, resources(ignored),
		factory{new: volumerestrictions.New}, factory{new: nodevolumelimits.NewCSI},
		factory{volumebinding.New, &config.VolumeBindingArgs{Shape: []config.UtilizationShapePoint{{Score: 10}}}},
		factory{new: volumezone.New},
		factory{podtopologyspread.New, &config.PodTopologySpreadArgs{DefaultingType: config.SystemDefaulting}},
		factory{interpodaffinity.New, &config.InterPodAffinityArgs{}}, factory{new: nodedeclaredfeatures.New})
	return filters, infos, err
}

func finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// Stored returns a new pod as the API server changes it after the webhooks.
func Stored(ctx context.Context, pod *v1.Pod) (*v1.Pod, error) {
	internal, stored := &api.Pod{}, &v1.Pod{}
	if err := corev1.Convert_v1_Pod_To_core_Pod(pod.DeepCopy(), internal, nil); err != nil {
		return nil, err
	}
	podregistry.Strategy.PrepareForCreate(ctx, internal)
	internal.CreationTimestamp = metav1.Unix(1, 0)
	return stored, corev1.Convert_core_Pod_To_v1_Pod(internal, stored, nil)
}

var affinity = factory{nodeaffinity.New, &config.NodeAffinityArgs{}}

func resources(ignored []string) factory {
	return factory{noderesources.NewFit, &config.NodeResourcesFitArgs{IgnoredResources: ignored,
		ScoringStrategy: &config.ScoringStrategy{
			Type: config.LeastAllocated, Resources: []config.ResourceSpec{{Name: "cpu", Weight: 1}},
		}}}
}

func build(ctx context.Context, handle fwk.Handle, factories ...factory) (Filters, error) {
	features := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
	features.EnableDRAExtendedResource = false // it needs a running scheduler, and would only add work
	var filters Filters
	for _, f := range factories {
		plugin, err := f.new(ctx, f.args, handle, features)
		if err != nil {
			return nil, err
		}
		filter, ok := plugin.(fwk.FilterPlugin)
		if !ok {
			return nil, fmt.Errorf("%s is no filter", plugin.Name())
		}
		filters = append(filters, filter)
	}
	return filters, nil
}

// Passing returns the first nodes, up to limit, that pass every filter. As in the scheduler, a plugin with
// nothing to check is skipped, and a node is dropped at its first failure.
func (f Filters) Passing(ctx context.Context, pod *v1.Pod, nodes []fwk.NodeInfo, limit int) []string {
	state := framework.NewCycleState()
	var active Filters
	var narrowed *fwk.PreFilterResult
	for _, filter := range f {
		if pre, ok := filter.(fwk.PreFilterPlugin); ok {
			result, status := pre.PreFilter(ctx, state, pod, nodes)
			if status.IsSkip() {
				continue
			}
			if !status.IsSuccess() {
				return nil
			}
			narrowed = narrowed.Merge(result)
		}
		active = append(active, filter)
	}
	var names []string
next:
	for _, node := range nodes {
		if !narrowed.AllNodes() && !narrowed.NodeNames.Has(node.Node().Name) {
			continue
		}
		for _, filter := range active {
			if !filter.Filter(ctx, state, pod, node).IsSuccess() {
				continue next
			}
		}
		names = append(names, node.Node().Name)
		if len(names) == limit {
			break
		}
	}
	return names
}

// NodeInfos sums the pods on each node as the scheduler's cache does. Its informer never sees finished pods.
func NodeInfos(nodes []*v1.Node, pods []*v1.Pod) []fwk.NodeInfo {
	byName := map[string]*framework.NodeInfo{}
	infos := make([]fwk.NodeInfo, len(nodes))
	for i, node := range nodes {
		info := framework.NewNodeInfo()
		info.SetNode(node)
		byName[node.Name], infos[i] = info, info
	}
	for _, pod := range pods {
		if info := byName[pod.Spec.NodeName]; info != nil && !finished(pod) {
			info.AddPod(pod)
		}
	}
	return infos
}
