package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// scene adds real nodes and an opted-in namespace for one subtest, and waits until the replicas know of both.
func (c *cluster) scene(t *testing.T, namespace *v1.Namespace, nodes int, resources string) string {
	t.Helper()
	c.addNodes(t, sandbox.Nodes(namespace.Name, nodes, resources)...)
	name := c.addNamespace(t, namespace)
	c.waitIndexed(t)
	eventually(t, func() error { return equal("claims", c.metric(t, "spillway_claims"), 0) })
	return name
}

// admit creates a pod, and returns it as admission left it.
func (c *cluster) admit(t *testing.T, pod *v1.Pod) *v1.Pod {
	t.Helper()
	c.create(t, pod)
	return pod
}

// settle creates a pod, and waits until it is on a real node and the replicas have seen that.
func (c *cluster) settle(t *testing.T, pod *v1.Pod) {
	t.Helper()
	c.create(t, pod)
	c.waitSplit(t, pod.Namespace, pod.Labels[sandbox.App], sandbox.Split{Real: 1})
	c.waitIndexed(t)
}

func (c *cluster) reread(t *testing.T, pod *v1.Pod) *v1.Pod {
	t.Helper()
	current := &v1.Pod{}
	must(t, c.objects.Get(t.Context(), client.ObjectKeyFromObject(pod), current))
	return current
}

func (c *cluster) mergePatch(t testing.TB, object client.Object, format string, args ...any) {
	t.Helper()
	must(t, c.objects.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

func toleratesVirtual(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t v1.Toleration) bool {
		return t.Key == sandbox.VirtualTaint.Key
	})
}

// wantSpilled checks a pod as admission left it.
func wantSpilled(t *testing.T, pod *v1.Pod, because string) {
	t.Helper()
	if reason := pod.Annotations[names.Reason]; !toleratesVirtual(pod) || !strings.Contains(reason, because) {
		t.Fatalf("want %s spilled because %q; it has the reason %q and the tolerations %v",
			pod.Name, because, reason, pod.Spec.Tolerations)
	}
}

func wantKept(t *testing.T, pod *v1.Pod) {
	t.Helper()
	if toleratesVirtual(pod) {
		t.Fatalf("%s spilled: %s", pod.Name, pod.Annotations[names.Reason])
	}
}

// follow calls see with the namespace's pods after each change to one, so that no state passes unseen.
// The function that it returns waits for the changes made so far, and ends the calls.
func (c *cluster) follow(t *testing.T, namespace string, see func(map[types.UID]*v1.Pod)) (stop func()) {
	t.Helper()
	list, err := c.Client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	pods := map[types.UID]*v1.Pod{}
	for i := range list.Items {
		pods[list.Items[i].UID] = &list.Items[i]
	}
	w, err := watchtools.NewRetryWatcherWithContext(t.Context(), list.ResourceVersion,
		cache.NewListWatchFromClient(c.Client.CoreV1().RESTClient(), "pods", namespace, fields.Everything()))
	must(t, err)
	var mu sync.Mutex
	var wg sync.WaitGroup
	wg.Go(func() {
		for event := range w.ResultChan() {
			if pod, ok := event.Object.(*v1.Pod); ok {
				mu.Lock()
				if pods[pod.UID] = pod; event.Type == watch.Deleted {
					delete(pods, pod.UID)
				}
				see(pods)
				mu.Unlock()
			}
		}
	})
	return func() {
		t.Helper()
		eventually(t, func() error {
			live := c.pods(t, namespace, "")
			mu.Lock()
			defer mu.Unlock()
			if len(live) != len(pods) || slices.ContainsFunc(live, func(p v1.Pod) bool {
				return pods[p.UID] == nil || pods[p.UID].ResourceVersion != p.ResourceVersion
			}) {
				return errors.New("the watch has not caught up")
			}
			return nil
		})
		w.Stop()
		wg.Wait()
	}
}

func countPods(pods map[types.UID]*v1.Pod, matches func(*v1.Pod) bool) (n int) {
	for _, pod := range pods {
		if matches(pod) {
			n++
		}
	}
	return n
}

func spreadByHost(app string) v1.PodAffinityTerm {
	return v1.PodAffinityTerm{
		TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{sandbox.App: app}},
	}
}

func claimVolume(claim string) v1.Volume {
	return v1.Volume{
		Name:         "data",
		VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim}},
	}
}

// roomFor60 is a scene of six nodes, which hold 60 pods of 400m.
func (c *cluster) roomFor60(t *testing.T, namespace *v1.Namespace) string {
	t.Helper()
	return c.scene(t, namespace, 6, "cpu=4")
}

// deploy creates a Deployment that fits the real nodes, and waits until it is ready and the replicas have seen that.
func (c *cluster) deploy(t *testing.T, d *appsv1.Deployment) {
	t.Helper()
	c.create(t, d)
	c.waitRolledOut(t, d)
	c.waitSplit(t, d.Namespace, d.Name, sandbox.Split{Real: int(*d.Spec.Replicas)})
	c.waitIndexed(t)
}

func (c *cluster) waitRolledOut(t *testing.T, d *appsv1.Deployment) {
	t.Helper()
	eventually(t, func() error { return c.RolledOut(t.Context(), d.Namespace, d.Name) })
}

// everSeen follows a namespace. The function that it returns ends that, and gives the pods that ever matched.
func (c *cluster) everSeen(t *testing.T, namespace string, matches func(*v1.Pod) bool) func() sets.Set[types.UID] {
	t.Helper()
	seen := sets.New[types.UID]()
	stop := c.follow(t, namespace, func(pods map[types.UID]*v1.Pod) {
		for uid, pod := range pods {
			if matches(pod) {
				seen.Insert(uid)
			}
		}
	})
	return func() sets.Set[types.UID] { stop(); return seen }
}

func failedScheduling(pod *v1.Pod) bool { return fit.Unschedulable(pod) != nil }
func isTerminating(pod *v1.Pod) bool    { return pod.DeletionTimestamp != nil }

// atMost is a check that logs the figure too.
func atMost(t *testing.T, what string, got, most int) {
	t.Helper()
	if t.Logf("%s: %d", what, got); got > most {
		t.Errorf("%s: got %d, want at most %d", what, got, most)
	}
}

// grant lets a namespace use the class "high", and waits until the API server admits pods under it.
func (c *cluster) grant(t *testing.T, namespace string) {
	t.Helper()
	must(t, client.IgnoreAlreadyExists(c.objects.Create(t.Context(), sandbox.PriorityClass("high", 1000))))
	c.create(t, sandbox.Grant(namespace, "high", "pods=1000"))
	c.waitQuotasCounted(t, namespace)
}

// addInjector adds a sidecar to each new pod of a namespace, after Spillway's first look at it.
func (c *cluster) addInjector(t *testing.T, namespace, requests string) {
	t.Helper()
	c.addWebhook(t, sandbox.Webhook{Name: "zz-injector", Rule: sandbox.OnCreate("", "pods"), Namespace: namespace,
		Review: func(*admissionv1.AdmissionRequest) (string, error) {
			sidecar, err := json.Marshal(sandbox.Container("proxy", requests))
			return `[{"op":"add","path":"/spec/containers/-","value":` + string(sidecar) + `}]`, err
		}})
}

// uncap lets every replica decide a namespace's pods by itself.
func (c *cluster) uncap(t *testing.T, namespace string) {
	t.Helper()
	c.mergePatch(t, sandbox.PlainNamespace(namespace), `{"metadata":{"annotations":{%q:null}}}`, names.BurstLimit)
}

// leaderAndFollower needs two replicas.
func leaderAndFollower[R replica](t *testing.T, c *cluster) (leader, follower R) {
	t.Helper()
	must(t, c.WaitForCaps(t.Context()))
	replicas := c.replicas()
	i := slices.Index(replicas, c.leader(t))
	return replicas[i].(R), replicas[1-i].(R)
}

func (c *cluster) killAll() {
	for _, r := range c.replicas() {
		r.Kill()
	}
}
