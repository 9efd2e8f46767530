package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/cli/builtin"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// use is one workload's use of one class. In a rollout it may use two.
type use struct {
	workload.Workload
	class string
}

// user is a use, and the pods that it stands for.
type user struct {
	use
	// pod is one of them, with only what the guard reads.
	pod *v1.Pod
	// pods is how many run or are asked for, and surge how many a rollout adds.
	pods, surge int
	// idle is set if it has no pod and asks for none.
	idle bool
	// ungranted is set if no grant covers it.
	ungranted bool
}

func (u *user) critical() bool { return *u.pod.Spec.Priority >= policy.CriticalPriority }

// neededByNodes reports whether a node may be of no use without one of its pods.
func (u *user) neededByNodes() bool { return u.Kind == template.DaemonSet && u.critical() }

func (u *user) replica(i int) *policy.Pod {
	pod := *u.pod
	pod.UID = types.UID(fmt.Sprint(u.Qualified(), " ", u.class, " ", i))
	return policy.NewPod(&pod)
}

// census counts the pods and templates that have a priority class, by workload.
type census struct {
	threshold          int32
	running, templates map[use]*user
	// parents leads from a ReplicaSet to its Deployment, and from a Job to its CronJob. workload.Of cannot
	// tell that from a pod if the object was named by hand, as with "kubectl create job --from".
	parents map[workload.Workload]workload.Workload
	// known holds the workloads whose own object was read.
	known sets.Set[workload.Workload]
}

func newCensus(threshold int32) census {
	return census{
		threshold: threshold, running: map[use]*user{}, templates: map[use]*user{},
		parents: map[workload.Workload]workload.Workload{}, known: sets.New[workload.Workload](),
	}
}

func (c *census) addPod(pod *v1.Pod) {
	// A grant counts every pod of its classes, whether or not the pod can preempt.
	classed := pod.Spec.PriorityClassName != "" && pod.Spec.Priority != nil
	if !classed && !policy.Capable(pod, c.threshold) || fit.Finished(pod) || pod.DeletionTimestamp != nil {
		return
	}
	key := use{workload.Of(pod), pod.Spec.PriorityClassName}
	if workload.IsMirror(pod) { // Its owner is the node, which may have several.
		key.Workload = workload.Workload{Kind: template.Pod, Namespace: pod.Namespace, Name: pod.Name}
	}
	if c.running[key] == nil {
		c.running[key] = &user{use: key, pod: strip(pod)}
	}
	c.running[key].pods++
}

func (c *census) addWorkload(obj manifest.Object) {
	w := template.Of(obj)
	if job, ok := obj.(*batchv1.Job); w == nil || ok && slices.ContainsFunc(job.Status.Conditions, endsJob) {
		return
	}
	owners := workload.Owners(obj)
	owned := len(owners) > 0
	if owned && (owners[0].Kind == template.Deployment || owners[0].Kind == template.CronJob) {
		c.parents[w.Workload] = owners[0]
		return
	}
	c.known.Insert(w.Workload)
	// A ReplicaSet of a controller that is not known here is an old revision, or is judged by its pods.
	pod := w.NewPod()
	if pod.Spec.PriorityClassName == "" || owned && w.Kind == template.ReplicaSet {
		return
	}
	builtin.SetDefaults(pod)
	key, pods := use{w.Workload, pod.Spec.PriorityClassName}, min(max(w.Replicas, 1), template.MaxReplicas)
	surge := min(w.Surge(pods), template.MaxReplicas)
	c.templates[key] = &user{use: key, pod: strip(pod), pods: pods, idle: w.Replicas == 0, surge: surge}
}

func endsJob(c batchv1.JobCondition) bool {
	return (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == v1.ConditionTrue
}

// users joins the pods to their workloads' templates. A running pod is preferred,
// since it has been through LimitRanges and other webhooks.
func (c *census) users(admission *builtin.Admission) []*user {
	all := map[use]*user{}
	for _, u := range slices.SortedFunc(maps.Values(c.running), compareUsers) {
		if parent, ok := c.parents[u.Workload]; ok {
			u.Workload = parent
		}
		if same := all[u.use]; same != nil {
			same.pods += u.pods
		} else {
			all[u.use] = u
		}
	}
	for _, u := range all {
		if u.Kind == template.Deployment && !c.known.Has(u.Workload) {
			u.surge = template.Of(&appsv1.Deployment{}).Surge(u.pods) // The default strategy.
		}
	}
	for key, t := range c.templates {
		if u := all[key]; u != nil {
			u.pods, u.surge = max(u.pods, t.pods), t.surge
			// The class may have been created again, with a higher value than its running pods have.
			if !policy.Capable(u.pod, c.threshold) && admission.SetPriority(t.pod) == nil && policy.Capable(t.pod, c.threshold) {
				u.pod = t.pod
			}
		} else if admission.SetPriority(t.pod) == nil { // Otherwise the API server refuses it, guard or no guard.
			all[key] = t
		}
	}
	return slices.SortedFunc(maps.Values(all), compareUsers)
}

func compareUsers(a, b *user) int {
	return cmp.Or(a.Compare(b.Workload), cmp.Compare(a.class, b.class))
}

// strip keeps what the guard and a quota's scopes read.
func strip(pod *v1.Pod) *v1.Pod {
	containers := func(list []v1.Container) []v1.Container {
		stripped := make([]v1.Container, len(list))
		for i := range list {
			stripped[i] = v1.Container{Resources: list[i].Resources, RestartPolicy: list[i].RestartPolicy}
		}
		return stripped
	}
	s := &pod.Spec
	slim := &v1.Pod{Spec: v1.PodSpec{
		PriorityClassName: s.PriorityClassName, Priority: s.Priority, PreemptionPolicy: s.PreemptionPolicy,
		Containers: containers(s.Containers), InitContainers: containers(s.InitContainers),
		Resources: s.Resources, Overhead: s.Overhead,
		ActiveDeadlineSeconds: s.ActiveDeadlineSeconds, Affinity: s.Affinity,
	}}
	slim.Namespace = pod.Namespace
	if workload.IsMirror(pod) {
		slim.Annotations = pod.Annotations
	}
	return slim
}
