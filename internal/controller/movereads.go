package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/spillway-k8s/spillway/internal/timing"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// followedOwner is read from the API server, because one list shows a controller's pods at one moment, as an eviction
// needs. It holds until changed is closed.
type followedOwner struct {
	*workload.Owner
	changed <-chan struct{}
}

func (m *mover) currentOwners() map[workload.OwnerKey]*workload.Owner {
	owners := make(map[workload.OwnerKey]*workload.Owner, len(m.owners))
	for key, o := range m.owners {
		select {
		case <-o.changed:
			o.Outdated = true
		default:
			o.Outdated = o.Outdated || o.NodesChanged(m.State.Up)
		}
		owners[key] = o.Owner
	}
	return owners
}

func (m *mover) read(ctx context.Context, refs []workload.OwnerRef) {
	found := make([]*followedOwner, len(refs))
	workqueue.ParallelizeUntil(ctx, writersPerNamespace, len(refs), func(i int) {
		changed, at := m.State.NextChange(refs[i].Workload), m.State.Now()
		owner, err := m.readOwner(ctx, refs[i])
		if err != nil {
			owner = &workload.Owner{Unreadable: cause(err)}
		}
		owner.ReadAt, found[i] = at, &followedOwner{owner, changed}
	})
	for i, o := range found {
		if o != nil {
			m.owners[refs[i].Key()] = o
		}
	}
}

func (m *mover) readOwner(ctx context.Context, ref workload.OwnerRef) (*workload.Owner, error) {
	ctx, cancel := context.WithTimeout(ctx, timing.Request)
	defer cancel()
	owner, uid, err := m.readController(ctx, ref)
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return nil, err
	case err == nil && uid == ref.UID && owner.Orphaned:
		return owner, nil
	case err != nil || uid != ref.UID || owner.Selector == nil:
		return m.readGone(ctx, ref)
	}
	selector, err := metav1.LabelSelectorAsSelector(owner.Selector)
	if err != nil {
		return nil, err
	}
	options := metav1.ListOptions{LabelSelector: selector.String()}
	pods, err := m.Client.CoreV1().Pods(ref.Workload.Namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	owner.CountPods(ref.Workload, pods.Items, m.State.Fleet().Away, m.State.Up)
	return owner, nil
}

// readGone tells a controller that takes its pods along from one that leaves them, as with --cascade=orphan.
func (m *mover) readGone(ctx context.Context, ref workload.OwnerRef) (*workload.Owner, error) {
	if ref.Workload.Kind != "Deployment" { // no other releases pods
		return &workload.Owner{}, nil
	}
	ofRevision := labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: strings.TrimPrefix(ref.Name, ref.Workload.Name+"-")}
	pods, err := m.Client.CoreV1().Pods(ref.Workload.Namespace).
		List(ctx, metav1.ListOptions{LabelSelector: ofRevision.String()})
	if err != nil {
		return nil, err
	}
	return &workload.Owner{Orphaned: workload.HasOrphans(ref, pods.Items)}, nil
}

func (m *mover) readController(ctx context.Context, ref workload.OwnerRef) (*workload.Owner, types.UID, error) {
	switch namespace := ref.Workload.Namespace; ref.Kind {
	case "ReplicaSet":
		set, err := m.Client.AppsV1().ReplicaSets(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err != nil {
			return nil, "", err
		}
		deployment, err := m.deploymentOf(ctx, set)
		owner := workload.NewReplicaSetOwner(set, deployment)
		if err == nil && ref.Workload.Kind == "Rollout" {
			owner.MayDip, err = m.rolloutMayDip(ctx, ref.Workload)
		}
		return owner, set.UID, err
	case "StatefulSet":
		set, err := m.Client.AppsV1().StatefulSets(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err != nil {
			return nil, "", err
		}
		return workload.ReadOwner(set, nil), set.UID, nil
	case "ReplicationController":
		c, err := m.Client.CoreV1().ReplicationControllers(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err != nil {
			return nil, "", err
		}
		return workload.ReadOwner(c, nil), c.UID, nil
	}
	return nil, "", fmt.Errorf("a %s is not known to replace its pods", ref.Kind)
}

func (m *mover) rolloutMayDip(ctx context.Context, w workload.Workload) (bool, error) {
	body, err := m.Client.Discovery().RESTClient().Get().SetHeader("Accept", runtime.ContentTypeJSON).
		AbsPath("/apis/argoproj.io/v1alpha1/namespaces", w.Namespace, "rollouts", w.Name).DoRaw(ctx)
	var rollout workload.ArgoRollout
	if err == nil {
		err = json.Unmarshal(body, &rollout)
	}
	return rollout.MayDip(), err
}

// deploymentOf returns nil if there is none that we may read. Then pods are evicted first.
func (m *mover) deploymentOf(ctx context.Context, set *appsv1.ReplicaSet) (*appsv1.Deployment, error) {
	ref := metav1.GetControllerOfNoCopy(set)
	if ref == nil || ref.APIVersion != "apps/v1" || ref.Kind != "Deployment" {
		return nil, nil
	}
	d, err := m.Client.AppsV1().Deployments(set.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil, nil
	}
	return d, err
}
