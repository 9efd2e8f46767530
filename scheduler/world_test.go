package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	configv1 "k8s.io/kube-scheduler/config/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/spillway-k8s/spillway/internal/testing/schedtest"
)

const (
	namespace                 = "tenant"
	gpu       v1.ResourceName = "example.com/gpu"
)

var (
	virtualTaint      = v1.Taint{Key: "virtual-kubelet.io/provider", Value: "test", Effect: v1.TaintEffectNoSchedule}
	virtualToleration = v1.Toleration{Key: virtualTaint.Key, Operator: v1.TolerationOpExists}
	quiet             = logr.Discard()
)

func TestMain(m *testing.M) {
	// Preemption goes on to write to pods that only the cache holds, and complains of each.
	klog.SetLogger(quiet)
	utilruntime.ErrorHandlers = nil
	os.Exit(m.Run())
}

// world is a scheduler that is fed by hand.
type world struct {
	*schedtest.Scheduler
	t    *testing.T
	ctx  context.Context
	made int
}

type configure func(*configv1.KubeSchedulerConfiguration)

func withArgs(json string) configure {
	return func(c *configv1.KubeSchedulerConfiguration) {
		c.Profiles[0].PluginConfig[0].Args = runtime.RawExtension{Raw: []byte(json)}
	}
}

// inBoth gives a stock plugin the same arguments in both profiles.
func inBoth(plugin, json string) configure {
	return func(c *configv1.KubeSchedulerConfiguration) {
		for i := range c.Profiles {
			c.Profiles[i].PluginConfig = append(c.Profiles[i].PluginConfig, configv1.PluginConfig{
				Name: plugin, Args: runtime.RawExtension{Raw: []byte(json)},
			})
		}
	}
}

func without(plugin string) configure {
	return func(c *configv1.KubeSchedulerConfiguration) {
		for i := range c.Profiles {
			c.Profiles[i].Plugins.MultiPoint.Disabled = []configv1.Plugin{{Name: plugin}}
		}
	}
}

func tryWorld(t *testing.T, objects []runtime.Object, changes ...configure) (*world, error) {
	t.Helper()
	c, err := schedtest.Config("..")
	must(t, err)
	for _, change := range changes {
		change(c)
	}
	w := &world{t: t, ctx: klog.NewContext(t.Context(), quiet)}
	w.Scheduler, err = schedtest.New(w.ctx, c, append(objects, &v1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: namespace},
	})...)
	return w, err
}

func newWorld(t *testing.T, objects []runtime.Object, changes ...configure) *world {
	t.Helper()
	w, err := tryWorld(t, objects, changes...)
	must(t, err)
	return w
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func count(n int) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }

func realNode(name string, cpu int) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelHostname: name}},
		Status: v1.NodeStatus{
			Allocatable: v1.ResourceList{
				v1.ResourceCPU: count(cpu), v1.ResourceMemory: count(1 << 34), v1.ResourcePods: count(110),
			},
			Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
		},
	}
}

func virtualNode(name string) *v1.Node {
	node := realNode(name, 1000)
	node.Labels["type"], node.Spec.Taints = "virtual-kubelet", []v1.Taint{virtualTaint}
	return node
}

func (w *world) pod(cpu int, priority int32, tolerations ...v1.Toleration) *v1.Pod {
	w.made++
	name := fmt.Sprint("pod-", w.made)
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name), Labels: map[string]string{}},
		Spec: v1.PodSpec{SchedulerName: v1.DefaultSchedulerName, Priority: &priority, Tolerations: tolerations,
			Containers: []v1.Container{
				{Name: "app", Resources: v1.ResourceRequirements{Requests: v1.ResourceList{v1.ResourceCPU: count(cpu)}}},
			}},
	}
}

// place adds a node with pods on it.
func (w *world) place(node *v1.Node, pods ...*v1.Pod) {
	w.Cache.AddNode(quiet, node)
	for _, pod := range pods {
		pod.Spec.NodeName = node.Name
		must(w.t, w.Cache.AddPod(quiet, pod))
	}
}

// submit lets preemption find a pending pod, without putting it in the queue.
func (w *world) submit(pod *v1.Pod) {
	must(w.t, w.Informers.Core().V1().Pods().Informer().GetStore().Add(pod))
	must(w.t, w.Refresh(w.ctx))
}

// outcome is all that a profile makes of a pod.
type outcome struct {
	// feasible holds the nodes that pass every filter, and evaluated counts those that PreFilter left in.
	feasible  sets.Set[string]
	evaluated int
	// Either a node is chosen, or one may be nominated from among those where preemption is tried.
	chosen, nominated string
	tried             sets.Set[string]
	message           string
}

func (w *world) feasible(profile framework.Framework, pod *v1.Pod) (feasible sets.Set[string], evaluated int) {
	w.t.Helper()
	nodes, err := w.Snapshot.List()
	must(w.t, err)
	feasible, state := sets.New[string](), framework.NewCycleState()
	kept, status, _ := profile.RunPreFilterPlugins(w.ctx, state, pod)
	for _, node := range nodes {
		if name := node.Node().Name; status.IsSuccess() && (kept.AllNodes() || kept.NodeNames.Has(name)) {
			evaluated++
			if profile.RunFilterPluginsWithNominatedPods(w.ctx, state, pod, node).IsSuccess() {
				feasible.Insert(name)
			}
		}
	}
	return feasible, evaluated
}

func (w *world) attempt(profile framework.Framework, pod *v1.Pod) outcome {
	w.t.Helper()
	o := outcome{tried: sets.New[string]()}
	o.feasible, o.evaluated = w.feasible(profile, pod)
	result, used, err := w.Choose(w.ctx, profile, pod)
	var unfit *framework.FitError
	if !errors.As(err, &unfit) {
		must(w.t, err)
		o.chosen = result.SuggestedHost
		return o
	}
	nomination, status := profile.RunPostFilterPlugins(w.ctx, used, pod, unfit.Diagnosis.NodeToStatus)
	if status.IsError() {
		w.t.Fatal(status.AsError())
	}
	if status.IsSuccess() && nomination != nil {
		o.nominated = nomination.NominatedNodeName
	}
	nodes, err := w.Snapshot.List()
	must(w.t, err)
	for _, node := range nodes {
		for _, p := range node.GetPods() {
			name := node.Node().Name
			if *p.GetPod().Spec.Priority < *pod.Spec.Priority &&
				unfit.Diagnosis.NodeToStatus.Get(name).Code() == fwk.Unschedulable {
				o.tried.Insert(name)
			}
		}
	}
	unfit.Diagnosis.PostFilterMsg = status.Message()
	o.message = unfit.Error()
	return o
}
