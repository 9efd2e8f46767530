package bench

import (
	"net/http"
	"path"
	"strconv"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	restwatch "k8s.io/client-go/rest/watch"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// listServer answers lists and watches of the largest cluster, making each object as it goes. Loading that many
// pods into a real API server would take longer than all the benchmarks.
// If the cluster is busy, its waiting and spilled siblings differ in size unless they are alike.
type listServer struct{ streams, busy, alike bool }

type listedKind struct {
	list  runtime.Object
	count int
	item  func(i int) runtime.Object
}

// A busy cluster has so many pending pods more, and as many spilled ones.
const busyPods = 10_000

func (s listServer) kindOf(resource string) (listedKind, bool) {
	more := 0
	if s.busy {
		more = 2 * busyPods
	}
	kind, ok := map[string]listedKind{
		"nodes": {&v1.NodeList{}, largestCluster + 1, func(i int) runtime.Object {
			if i == largestCluster {
				return sandbox.GenericVirtualNode("virtual")
			}
			return realisticNode(i)
		}},
		"pods": {&v1.PodList{}, largestCluster*podsOnEachNode + more, func(i int) runtime.Object {
			extra, size := i-largestCluster*podsOnEachNode, i
			if extra >= 0 && s.alike {
				size = i / 10
			}
			pod := realisticPod(i, nameOfNode(i%largestCluster), 200+int64(size%300), 300+int64(size%1000))
			if i%10 == 0 { // as each node's agents have; it puts them in the ledger
				pod.Spec.PriorityClassName = "system-node-critical"
			}
			if extra >= 0 {
				pod = withOwnToken(pod, i)
			}
			switch {
			case extra >= busyPods:
				pod.Spec.NodeName, pod.Annotations = "virtual", map[string]string{names.Target: "generic"}
			case extra >= 0:
				failed := v1.PodCondition{Type: v1.PodScheduled, Status: v1.ConditionFalse, Reason: v1.PodReasonUnschedulable}
				pod.Spec.NodeName, pod.Status = "", v1.PodStatus{Phase: v1.PodPending, Conditions: []v1.PodCondition{failed}}
			}
			return pod
		}},
		"namespaces": {&v1.NamespaceList{}, 250, func(i int) runtime.Object {
			return sandbox.BurstNamespace("team-" + strconv.Itoa(i))
		}},
		"resourcequotas": {&v1.ResourceQuotaList{}, 250, func(i int) runtime.Object {
			return sandbox.Grant("team-"+strconv.Itoa(i), "high", "pods=10")
		}},
		"persistentvolumes": {&v1.PersistentVolumeList{}, 0, func(int) runtime.Object { return &v1.PersistentVolume{} }},
		"persistentvolumeclaims": {&v1.PersistentVolumeClaimList{}, 0, func(int) runtime.Object {
			return &v1.PersistentVolumeClaim{}
		}},
		"storageclasses": {&storagev1.StorageClassList{}, 0, func(int) runtime.Object { return &storagev1.StorageClass{} }},
		"priorityclasses": {&schedulingv1.PriorityClassList{}, 1, func(int) runtime.Object {
			return sandbox.PriorityClass("high", 1000)
		}},
		"networkpolicies": {&networkingv1.NetworkPolicyList{}, 250, func(i int) runtime.Object {
			return &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "team-" + strconv.Itoa(i), Name: "deny"}}
		}},
	}[resource]
	return kind, ok
}

// withOwnToken names the token's volume as the API server does, differently in each pod.
func withOwnToken(pod *v1.Pod, i int) *v1.Pod {
	pod = pod.DeepCopy()
	name := provider.TokenPrefix + strconv.Itoa(i)
	pod.Spec.Volumes[len(pod.Spec.Volumes)-1].Name = name
	for _, c := range pod.Spec.Containers {
		c.VolumeMounts[len(c.VolumeMounts)-1].Name = name
	}
	return pod
}

func (s listServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	kind, ok := s.kindOf(path.Base(r.URL.Path))
	query := r.URL.Query()
	if !ok || query.Has("sendInitialEvents") && !s.streams {
		http.NotFound(w, r)
		return
	}
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	versions := schema.GroupVersions{
		v1.SchemeGroupVersion, schedulingv1.SchemeGroupVersion, networkingv1.SchemeGroupVersion, storagev1.SchemeGroupVersion,
	}
	codec := scheme.Codecs.WithoutConversion().EncoderForVersion(info.Serializer, versions)
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	var err error
	if query.Has("watch") {
		frames := info.StreamSerializer.NewFrameWriter(w)
		events := restwatch.NewEncoder(streaming.NewEncoder(frames, info.StreamSerializer), codec)
		if query.Has("sendInitialEvents") {
			err = kind.stream(events)
		}
		if err == nil && http.NewResponseController(w).Flush() == nil {
			<-r.Context().Done()
		}
	} else {
		err = kind.page(query.Get("continue"), query.Get("limit"))
		if err == nil {
			err = codec.Encode(kind.list, w)
		}
	}
	if err != nil && r.Context().Err() == nil {
		panic(err)
	}
}

func (k *listedKind) stream(events *restwatch.Encoder) error {
	for i := range k.count {
		if err := events.Encode(&watch.Event{Type: watch.Added, Object: k.item(i)}); err != nil {
			return err
		}
	}
	bookmark := k.item(0).DeepCopyObject()
	header, err := meta.Accessor(bookmark)
	if err != nil {
		return err
	}
	header.SetResourceVersion("90000000")
	header.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	return events.Encode(&watch.Event{Type: watch.Bookmark, Object: bookmark})
}

func (k *listedKind) page(token, limit string) error {
	from, _ := strconv.Atoi(token) // none means the start
	to := k.count
	if n, err := strconv.Atoi(limit); err == nil {
		to = min(from+n, to)
	}
	var items []runtime.Object
	for i := from; i < to; i++ {
		items = append(items, k.item(i))
	}
	header, err := meta.ListAccessor(k.list)
	if err != nil {
		return err
	}
	header.SetResourceVersion("90000000")
	if to < k.count {
		header.SetContinue(strconv.Itoa(to))
	}
	return meta.SetList(k.list, items)
}
