package promise

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// world is the cluster at one moment of a replay, with what the rules need of its past.
type world struct {
	now      time.Time
	settings *config.Settings
	// nodes and workloads include those that have gone. pods has none that has finished.
	nodes      []*node
	workloads  []*workload
	pods       []*pod
	podsByUID  map[types.UID]*pod // all that ever were
	namespaces map[string]*namespace
	// disturbedAt is the last write by an administrator or a node autoscaler.
	disturbedAt time.Time
}

type node struct {
	*v1.Node
	virtual, exists bool
	pods            []*pod
	// changedAt is when it last came, went, or changed its spec or readiness. freedAt is also when a pod last left it.
	changedAt, freedAt time.Time
	// flippedAt is when it last began or stopped being cordoned or about to go. Either starts a hold afresh.
	flippedAt time.Time
	// failedFor has when a pod of each workload last failed to start here.
	failedFor map[Workload]time.Time
}

type namespace struct {
	// versions are all that it has had, with when each began.
	versions []namespaceVersion
	quotas   map[string]*v1.ResourceQuota
	budgets  map[string]*policyv1.PodDisruptionBudget
	limits   map[string]*v1.LimitRange
	// rulesChangedAt is when a quota's spec or a LimitRange last changed, and capChangedAt when its cap did.
	rulesChangedAt, capChangedAt time.Time
	// budgetsTightenedAt is when a budget last came, or allowed fewer disruptions for another cause than an eviction.
	budgetsTightenedAt time.Time
}

type namespaceVersion struct {
	*v1.Namespace
	since time.Time
}

func (n *namespace) latest() *v1.Namespace { return n.versions[len(n.versions)-1].Namespace }

func newWorld() *world {
	return &world{settings: config.Default(), podsByUID: map[types.UID]*pod{}, namespaces: map[string]*namespace{}}
}

// apply reports whether the change is of a kind that the rules look at.
func (w *world) apply(change *history.Change) bool {
	exists := change.New != nil
	if change.User == history.Administrator || change.User == history.NodeAutoscaler {
		w.disturbedAt = w.now
	}
	ns := w.namespaces[change.Object().GetNamespace()]
	switch o := change.Object().(type) {
	case *v1.Pod:
		w.applyPod(o, change)
	case *v1.Node:
		w.applyNode(o, exists)
	case *appsv1.Deployment, *appsv1.StatefulSet, *batchv1.Job:
		w.workload(Workload{o.GetNamespace(), o.GetName()}).setOwner(change.New, w.now)
	case *v1.Namespace:
		if w.namespaces[o.Name] == nil {
			w.namespaces[o.Name] = &namespace{quotas: map[string]*v1.ResourceQuota{},
				budgets: map[string]*policyv1.PodDisruptionBudget{}, limits: map[string]*v1.LimitRange{}}
		}
		ns = w.namespaces[o.Name]
		if n := len(ns.versions); n > 0 && ns.versions[n-1].Annotations[names.BurstLimit] != o.Annotations[names.BurstLimit] {
			ns.capChangedAt = w.now
		}
		ns.versions = append(ns.versions, namespaceVersion{o, w.now})
	case *v1.ResourceQuota:
		if old := ns.quotas[o.Name]; old == nil || !exists || !equality.Semantic.DeepEqual(old.Spec, o.Spec) {
			ns.rulesChangedAt = w.now
		}
		set(ns.quotas, o, exists)
	case *v1.LimitRange:
		ns.rulesChangedAt = w.now
		set(ns.limits, o, exists)
	case *policyv1.PodDisruptionBudget:
		old := ns.budgets[o.Name]
		if old == nil || o.Status.DisruptionsAllowed < old.Status.DisruptionsAllowed && change.User != history.APIServer {
			ns.budgetsTightenedAt = w.now
		}
		set(ns.budgets, o, exists)
	case *v1.ConfigMap:
		if settings, err := config.Parse([]byte(o.Data["config.yaml"])); err == nil && o.Name == sandbox.Name {
			w.settings = settings
		}
	default:
		return false
	}
	return true
}

func set[T history.Object](byName map[string]T, object T, exists bool) {
	if exists {
		byName[object.GetName()] = object
	} else {
		delete(byName, object.GetName())
	}
}

func (w *world) node(name string) *node {
	i := slices.IndexFunc(w.nodes, func(n *node) bool { return n.Name == name })
	if i >= 0 {
		return w.nodes[i]
	}
	n := &node{Node: sandbox.Node(name, ""), failedFor: map[Workload]time.Time{}}
	w.nodes = append(w.nodes, n)
	return n
}

func (w *world) applyNode(object *v1.Node, exists bool) {
	n := w.node(object.Name)
	wasClosed := n.isClosed()
	n.Node, n.exists, n.changedAt, n.freedAt = object, exists, w.now, w.now
	if wasClosed != n.isClosed() {
		n.flippedAt = w.now
	}
	n.virtual = slices.ContainsFunc(object.Spec.Taints, isVirtualTaint)
}

func isVirtualTaint(t v1.Taint) bool { return t.Key == sandbox.VirtualTaint.Key }

func (n *node) ready() bool {
	return n.exists && slices.ContainsFunc(n.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue
	})
}
