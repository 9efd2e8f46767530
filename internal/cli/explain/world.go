package explain

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/cli/builtin"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/ledger"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/tier"
	"github.com/spillway-k8s/spillway/internal/workload"
)

var wants = append([]source.Want{
	{Kind: "Node"},
	{Kind: "Namespace", Without: "assuming that none has opted in to spilling"},
	{Kind: "Pod", Without: "assuming that every node is empty"},
	{Kind: "PriorityClass", Without: "assuming only the two system classes, and priority 0 for any other"},
	{Kind: "ResourceQuota", Without: "assuming no grants and no quotas"},
	{Kind: "LimitRange", Optional: true, Without: "assuming no default requests"},
	{Kind: "NetworkPolicy", Optional: true, Without: "assuming that none keeps a pod from spilling"},
	{Kind: "Service", Optional: true},
	{Kind: "Job", Optional: true},
	{Kind: "RuntimeClass", Optional: true},
}, source.StorageWants...)

// world is a copy of the cluster, with the pods predicted so far.
type world struct {
	*source.Cluster
	Options
	// now is the copy's clock.
	now time.Time
	// memory is the leader's pauses and back-offs.
	memory    policy.Stored
	state     *cluster.State
	admission *builtin.Admission
	storage   *storage
	// knownKinds holds the kinds of which every object is known.
	knownKinds sets.Set[string]

	nodeSet

	// replaced counts the existing pods of the workloads to explain. They are left out, since those are placed anew.
	replaced map[workload.Workload]int
	// deployed has those among them whose pods stay, until they are rolled or scaled.
	deployed map[workload.Workload]*deployed
	// autoscalers may change their numbers of replicas.
	autoscalers autoscalers
	// quotaUse holds every pod of the namespaces to explain.
	namespaces sets.Set[string]
	quotaUse   *ledger.Grants
	// queued holds the pending pods, which addQueue adds.
	queued []*policy.Pod
	// evicted holds predicted pods that were preempted, until they are replaced.
	evicted []*resident
	// serial numbers the pods and their versions.
	serial int
	// twin is nil unless this world predicts in warn mode.
	twin *world
}

// nodeSet is the cluster's nodes.
type nodeSet struct {
	// nodes names the hosts whose node is known, in order. virtual has those of them that are.
	nodes   []string
	virtual []*tier.VirtualNode
	hosts   map[string]*host
	// advertised holds the extended resources of the real ones.
	advertised sets.Set[v1.ResourceName]
	// lowest is at most the priority of any bound pod.
	lowest int32
	// ranking orders the real nodes for a pod that preempts.
	ranking *fit.Ranking
}

// host is a node, and the unfinished pods on it. node is nil if only the pods are known.
type host struct {
	node *v1.Node
	// virtual is nil for a real node.
	virtual   *tier.VirtualNode
	residents []*resident
}

type resident struct {
	key      types.NamespacedName
	uid      types.UID
	priority int32
	// run is nil for a pod that exists. Otherwise pool is as for a group.
	run  *run
	pool *tier.Pool
}

func newWorld(c *source.Cluster, opts Options) *world {
	w := &world{
		Cluster: c, Options: opts, now: c.Now, admission: builtin.New(), autoscalers: autoscalers{},
		nodeSet:  nodeSet{hosts: map[string]*host{}, advertised: sets.New[v1.ResourceName](), lowest: math.MaxInt32},
		replaced: map[workload.Workload]int{}, deployed: map[workload.Workload]*deployed{},
		namespaces: sets.New[string](), quotaUse: ledger.NewGrants(),
	}
	w.state = c.NewState(func() time.Time { return w.now })
	w.storage = newStorage(w.state.Room.Fit)
	w.ranking = w.state.Room.First.NewRanking()
	return w
}

// expect names a workload to predict. With keepsPods, those that have a node stay there.
func (w *world) expect(key workload.Workload, keepsPods bool) {
	if w.twin != nil {
		w.twin.expect(key, keepsPods)
	}
	w.replaced[key] = 0
	w.namespaces.Insert(key.Namespace)
	if keepsPods {
		w.deployed[key] = &deployed{revisions: sets.New[string]()}
	}
}

// load reads the cluster into the world, and shows each object to see first.
func (w *world) load(ctx context.Context, extra []source.Want, see func(manifest.Object)) error {
	known, err := w.read(ctx, extra, func(obj manifest.Object) {
		see(obj)
		w.add(obj)
	})
	w.loaded(known)
	return err
}

// read returns the kinds that are at hand.
func (w *world) read(ctx context.Context, extra []source.Want, visit func(manifest.Object)) (sets.Set[string], error) {
	all := slices.Concat(wants, extra)
	if w.AssumeOptIn {
		i := slices.IndexFunc(all, func(want source.Want) bool { return want.Kind == "Namespace" })
		all[i].Without = "assuming no caps of namespaces"
	}
	if len(w.replaced) > 0 {
		all = append(all, wantAutoscalers(w.namespaces))
	}
	if w.Installed {
		all = append(all, source.Want{Kind: "ConfigMap", Optional: true, In: []string{w.SpillwayNamespace}})
	}
	return w.Read(ctx, all, func(obj manifest.Object) error {
		visit(obj)
		return nil
	})
}

// add takes an object of the cluster.
func (w *world) add(obj manifest.Object) {
	if w.twin != nil {
		w.twin.add(copyOf(obj))
	}
	switch o := obj.(type) {
	case *v1.ConfigMap:
		// One that cannot be read is one that the leader does without, too.
		if memory, err := policy.ReadStored(o); err == nil && memory.Version > 0 && o.Namespace == w.SpillwayNamespace {
			w.memory = memory
			w.state.RestoreFailures(memory.Failures)
		}
	case *v1.Namespace:
		w.state.Namespaces.Set(o)
		w.assumeOptIn(o.Name)
	case *v1.Node:
		w.addNode(o)
	case *v1.Pod:
		w.assumeOptIn(o.Namespace)
		if w.isReplaced(o) {
			break
		}
		if o.Spec.NodeName == "" && !fit.Finished(o) {
			w.queued = append(w.queued, policy.NewPod(source.Slim(o)))
		} else {
			w.store(source.Slim(o), nil)
		}
	default:
		w.noteSpec(obj)
		source.Feed(w.state, obj)
		w.storage.see(obj)
		w.admission.Add(obj)
		w.autoscalers.add(obj)
	}
}

// noteSpec keeps the spec of a workload whose pods stay.
func (w *world) noteSpec(obj manifest.Object) {
	if len(w.deployed) == 0 {
		return
	}
	if spec := template.Of(obj); spec != nil && w.deployed[spec.Workload] != nil {
		w.deployed[spec.Workload].spec = spec
	}
}

// loaded follows the last add.
func (w *world) loaded(knownKinds sets.Set[string]) {
	if w.twin != nil {
		w.twin.loaded(knownKinds)
	}
	w.knownKinds = knownKinds
	w.sortNodes()
	w.storage.loaded(knownKinds)
}

func (w *world) isReplaced(pod *v1.Pod) bool {
	itself := workload.Workload{Kind: template.Pod, Namespace: pod.Namespace, Name: pod.Name}
	for _, key := range slices.Backward(append([]workload.Workload{itself}, workload.Owners(pod)...)) {
		if d := w.deployed[key]; d != nil {
			return fit.Finished(pod) || !d.add(pod)
		}
		if _, ok := w.replaced[key]; ok {
			if !fit.Finished(pod) {
				w.replaced[key]++
			}
			return true
		}
	}
	return false
}

// apply adds an object of the input that bears on its workloads.
func (w *world) apply(obj manifest.Object) {
	if w.twin != nil {
		w.twin.apply(copyOf(obj))
	}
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
	w.state.SetNode(node)
	h := w.host(node.Name)
	if h.node == nil {
		w.nodes = append(w.nodes, node.Name)
	}
	h.node, h.virtual = cluster.SlimNode(node), w.state.Fleet().Classify(node)
}

// sortNodes gives the engine the nodes by name. It breaks ties by position, and the order of a snapshot must not change
// an answer.
func (w *world) sortNodes() {
	for _, name := range slices.Backward(w.nodes) {
		w.state.Room.DeleteNode(name)
	}
	slices.Sort(w.nodes)
	for _, name := range w.nodes {
		h := w.hosts[name]
		pool := cmp.Or(w.poolOf(name), &tier.Pool{})
		w.state.Room.SetNodeIn(h.node, w.state.Fleet().Rank(h.virtual), pool.Rank, w.now)
		if h.virtual != nil {
			w.virtual = append(w.virtual, h.virtual)
			continue
		}
		for _, a := range fit.NewResources(h.node.Status.Allocatable).Other {
			w.advertised.Insert(a.Name)
		}
	}
}

// change stores a new version of a pod that has no node yet, and returns it.
func (w *world) change(pod *v1.Pod, by *run, change func(*v1.Pod)) *v1.Pod {
	w.serial++
	changed := *pod
	changed.ResourceVersion = "predicted:" + strconv.Itoa(w.serial)
	change(&changed)
	w.store(&changed, by)
	return &changed
}

// store adds a pod that exists, or one that a run predicts.
func (w *world) store(pod *v1.Pod, by *run) {
	if w.namespaces.Has(pod.Namespace) {
		w.quotaUse.Set(ledger.NewCharge(pod))
	}
	w.state.SetPod(pod)
	if pod.Spec.NodeName == "" || fit.Finished(pod) {
		return
	}
	h, priority := w.host(pod.Spec.NodeName), ptr.Deref(pod.Spec.Priority, 0)
	h.residents = append(h.residents, &resident{
		key: workload.PodKey(pod), uid: pod.UID, priority: priority, run: by, pool: w.poolOf(pod.Spec.NodeName),
	})
	w.lowest = min(w.lowest, priority)
	w.ranking.Changed(pod.Spec.NodeName)
}

// countOnly adds a pod that stays pending and holds nothing, and so counts only against quotas.
func (w *world) countOnly(pod *v1.Pod) {
	charge := ledger.NewCharge(pod)
	w.quotaUse.Set(charge)
	w.state.Grants.Set(charge)
}

func (w *world) realNodes(yield func(*v1.Node) bool) {
	for _, name := range w.nodes {
		if h := w.hosts[name]; h.virtual == nil && !yield(h.node) {
			return
		}
	}
}
