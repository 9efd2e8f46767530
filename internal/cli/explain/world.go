package explain

import (
	"context"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/capacity"
	"github.com/spillway-k8s/spillway/internal/cli/builtin"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/workload"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/policy"
)

var wants = []source.Want{
	{Kind: "Node"},
	{Kind: "Namespace", Without: "assuming that none has opted in to spilling"},
	{Kind: "Pod", Without: "assuming that every node is empty"},
	{Kind: "PriorityClass", Without: "assuming only the two system classes, and priority 0 for any other"},
	{Kind: "ResourceQuota", Without: "assuming no grants and no quotas"},
	{Kind: "LimitRange", Optional: true, Without: "assuming no default requests"},
	{Kind: "NetworkPolicy", Optional: true, Without: "assuming that none keeps a pod from spilling"},
	{Kind: "Service", Optional: true},
	{Kind: "RuntimeClass", Optional: true},
	{Kind: "PersistentVolume", Optional: true},
	{Kind: "PersistentVolumeClaim", Optional: true},
	{Kind: "StorageClass", Optional: true},
}

// world is the cluster, with the pods predicted so far.
type world struct {
	*source.Cluster
	Options
	// memory is the leader's pauses and back-offs.
	memory    policy.Memory
	state     *cluster.State
	admission *builtin.Admission
	storage   *storage
	// knownKinds holds the kinds of which every object is known.
	knownKinds sets.Set[string]

	// nodes names the hosts whose node is known.
	nodes         []string
	hosts         map[string]*host
	real, virtual pool
	// lowest is at most the priority of any bound pod.
	lowest int32

	// replaced counts the existing pods of the workloads to explain. They are left out, since those are placed anew.
	replaced map[policy.Workload]int
	// deployed has the Deployments among them, whose pods stay until they are rolled or scaled.
	deployed map[policy.Workload]*deployed
	// autoscalers may change their numbers of replicas.
	autoscalers autoscalers
	// quotaUse holds every pod of the namespaces to explain.
	namespaces sets.Set[string]
	quotaUse   *capacity.Ledger
	// queued holds the pending pods, which addQueue adds.
	queued []*policy.Pod
	// evicted holds predicted pods that were preempted, until they are replaced.
	evicted []*resident
	serial  int
}

// host is a node, and the unfinished pods on it. node is nil if only the pods are known.
type host struct {
	node      *v1.Node
	virtual   bool
	residents []*resident
}

type resident struct {
	capacity.Pod
	uid      types.UID
	priority int32
	// run is nil for a pod that exists.
	run *run
}

func newWorld(c *source.Cluster, opts Options) *world {
	state := c.NewState()
	return &world{
		Cluster: c, Options: opts, deployed: map[policy.Workload]*deployed{}, state: state, admission: builtin.New(), storage: newStorage(state.Index), hosts: map[string]*host{}, lowest: math.MaxInt32,
		real: newPool(state.Index), virtual: newPool(capacity.New(capacity.Options{})),
		replaced: map[policy.Workload]int{}, namespaces: sets.New[string](), quotaUse: capacity.NewLedger(c.Clock),
		autoscalers: autoscalers{},
	}
}

// expect names a workload to predict.
func (w *world) expect(key policy.Workload) {
	w.replaced[key] = 0
	if w.namespaces.Insert(key.Namespace); key.Kind == workload.Deployment {
		w.deployed[key] = &deployed{revisions: sets.New[string]()}
	}
}

func (w *world) load(ctx context.Context, extra []source.Want, see func(manifest.Object)) (err error) {
	all := slices.Concat(wants, extra)
	if w.AssumeOptIn {
		all[slices.IndexFunc(all, func(want source.Want) bool { return want.Kind == "Namespace" })].Without = "assuming no caps of namespaces"
	}
	if len(w.replaced) > 0 {
		all = append(all, wantAutoscalers(w.namespaces))
	}
	if w.Installed {
		all = append(all, source.Want{Kind: "ConfigMap", Optional: true, In: []string{w.SpillwayNamespace}})
	}
	w.knownKinds, err = w.Read(ctx, all, func(obj manifest.Object) error {
		see(obj)
		switch o := obj.(type) {
		case *appsv1.Deployment:
			if spec := workload.Of(o); w.deployed[spec.Workload] != nil {
				w.deployed[spec.Workload].spec = spec
			}
		case *v1.ConfigMap:
			// One that cannot be read is one that the leader does without, too.
			if memory, err := policy.ReadMemory(o); err == nil && memory.Version > 0 && o.Namespace == w.SpillwayNamespace {
				w.memory = memory
				w.state.RestoreFailures(memory.Failures)
			}
		case *v1.Node:
			w.addNode(o)
		case *v1.Pod:
			if w.isReplaced(o) {
				break
			}
			if o.Spec.NodeName == "" && !capacity.Finished(o) {
				// Not slimmed yet: whether a target can run it depends on its whole spec.
				o.ManagedFields = nil
				w.queued = append(w.queued, policy.NewPod(o))
			} else {
				w.addPod(source.Slim(o), nil)
			}
		default:
			source.Feed(w.state, obj)
			w.storage.add(obj)
			w.admission.Add(obj)
			w.autoscalers.add(obj)
		}
		return nil
	})
	w.sortNodes()
	w.storage.loaded(w.knownKinds)
	return err
}

func (w *world) isReplaced(pod *v1.Pod) bool {
	itself := policy.Workload{Kind: workload.Pod, Namespace: pod.Namespace, Name: pod.Name}
	for _, key := range slices.Backward(append([]policy.Workload{itself}, policy.Owners(pod)...)) {
		if d := w.deployed[key]; d != nil {
			return capacity.Finished(pod) || !d.add(pod)
		}
		if _, ok := w.replaced[key]; ok {
			if !capacity.Finished(pod) {
				w.replaced[key]++
			}
			return true
		}
	}
	return false
}

// apply adds an object of the input that bears on its workloads.
func (w *world) apply(obj manifest.Object) {
	switch o := obj.(type) {
	case *v1.Pod, *v1.Node:
		return
	case *v1.Namespace:
		// Applying a namespace keeps the labels and annotations that it does not mention.
		if old, ok := w.state.Namespaces.Get("", o.Name); ok {
			o.Labels, o.Annotations = labels.Merge(old.Labels, o.Labels), labels.Merge(old.Annotations, o.Annotations)
		}
	}
	source.Feed(w.state, obj)
	w.storage.apply(obj)
	w.admission.Add(obj)
	w.autoscalers.add(obj)
}

func (w *world) host(name string) *host {
	if w.hosts[name] == nil {
		w.hosts[name] = &host{}
	}
	return w.hosts[name]
}

func (w *world) addNode(node *v1.Node) {
	slim := &v1.Node{Spec: node.Spec}
	slim.Name, slim.Labels, slim.Status.Allocatable = node.Name, node.Labels, node.Status.Allocatable
	slim.CreationTimestamp, slim.Status.Conditions, slim.Status.DeclaredFeatures = node.CreationTimestamp, node.Status.Conditions, node.Status.DeclaredFeatures
	h := w.host(node.Name)
	h.node, h.virtual = slim, !w.state.Fleet().Targets.IsReal(node)
	w.state.SetNode(node)
	w.nodes = append(w.nodes, node.Name)
	for _, p := range h.residents { // they came before their node
		if h.virtual {
			w.virtual.index.SetPod(p.Pod)
		}
	}
}

// sortNodes puts the nodes into the pools by name. An index breaks ties by
// position, and the order of a snapshot must not change an answer.
func (w *world) sortNodes() {
	for _, name := range slices.Backward(w.nodes) {
		w.real.index.DeleteNode(name)
	}
	slices.Sort(w.nodes)
	for _, name := range w.nodes {
		if h := w.hosts[name]; h.virtual {
			w.virtual.add(h.node)
			w.real.index.SetVirtualNode(h.node)
		} else {
			w.real.add(h.node)
		}
	}
}

// addPod adds a pod that exists, or one that a run predicts.
func (w *world) addPod(pod *v1.Pod, by *run) {
	if w.namespaces.Has(pod.Namespace) {
		w.quotaUse.Set(capacity.NewCharge(pod))
	}
	if by != nil && pod.Spec.NodeName == "" && policy.SpilledTo(pod) == "" {
		// It stays pending, so it claims no room and counts only against grants.
		w.state.Ledger.Set(capacity.NewCharge(pod))
		return
	}
	record := w.state.NewRecord(pod)
	w.state.SetRecord(record, pod)
	if pod.Spec.NodeName == "" || capacity.Finished(pod) {
		return
	}
	h := w.host(pod.Spec.NodeName)
	if h.virtual {
		w.virtual.index.SetPod(record.Indexed)
	}
	priority := ptr.Deref(pod.Spec.Priority, 0)
	w.lowest = min(w.lowest, priority)
	h.residents = append(h.residents, &resident{Pod: record.Indexed, uid: pod.UID, priority: priority, run: by})
}

func (w *world) realNodes(yield func(*v1.Node) bool) {
	for _, name := range w.nodes {
		if h := w.hosts[name]; !h.virtual && !yield(h.node) {
			return
		}
	}
}

// room is the real nodes' answer to a pod. The prediction is for the cluster as it stands, with every scheduler running,
// so no room is on its way.
func (w *world) room(p *policy.Pod) policy.Room {
	return w.state.Room(p, capacity.Claim{Verdict: w.state.Index.Try(p.Request)[0].Verdict})
}
