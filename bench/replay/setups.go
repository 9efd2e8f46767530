package main

import (
	"context"
	"encoding/json"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// setup is one way to send overflow to virtual nodes.
type setup struct {
	name, title string
	cluster     sandbox.Options
	// prepare edits a pod before it is submitted.
	prepare func(*v1.Pod)
	// repair is called once for a pod, as soon as the scheduler marks it unschedulable.
	repair func(context.Context, kubernetes.Interface, *v1.Pod) error
}

// The peers are given their best case: the first pays for no webhook, and the second reacts with no delay and no rate
// limit, and repairs the pod in place.
var setups = []setup{
	{name: "always", title: "Always tolerate, prefer real nodes", prepare: tolerateAndPrefer},
	{name: "after-failure", title: "Tolerate after a failure", repair: tolerate},
	{name: "webhook", title: "Spillway webhook", cluster: sandbox.Options{Replicas: 2}},
	// The cap has room for every pod, so it costs only what deciding under one does.
	{name: "capped", title: "Spillway webhook, under a cap",
		cluster: sandbox.Options{Replicas: 2, NamespaceCap: "pods=100000"}},
	{name: "plugin", title: "Spillway webhook and plugin", cluster: sandbox.Options{
		Replicas: 2, Scheduler: true, Settings: "burst: {schedulerName: " + sandbox.SchedulerName + "}",
	}},
}

func tolerateAndPrefer(pod *v1.Pod) {
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, sandbox.VirtualToleration)
	nodeAffinity(pod).PreferredDuringSchedulingIgnoredDuringExecution = []v1.PreferredSchedulingTerm{{
		Weight: 100,
		Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{
			{Key: "type", Operator: v1.NodeSelectorOpNotIn, Values: []string{"virtual-kubelet"}},
		}},
	}}
}

func tolerate(ctx context.Context, client kubernetes.Interface, pod *v1.Pod) error {
	toleration, err := json.Marshal(sandbox.VirtualToleration)
	if err != nil {
		return err
	}
	// The list exists: the API server gives every pod two tolerations.
	patch := `[{"op":"add","path":"/spec/tolerations/-","value":` + string(toleration) + `}]`
	pods := client.CoreV1().Pods(pod.Namespace)
	_, err = pods.Patch(ctx, pod.Name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	return err
}
