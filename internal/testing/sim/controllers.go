package sim

import (
	"cmp"
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/apiserver/pkg/quota/v1/generic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/kubernetes/pkg/controller/deployment"
	"k8s.io/kubernetes/pkg/controller/disruption"
	"k8s.io/kubernetes/pkg/controller/job"
	"k8s.io/kubernetes/pkg/controller/podgc"
	"k8s.io/kubernetes/pkg/controller/replicaset"
	"k8s.io/kubernetes/pkg/controller/resourcequota"
	"k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/kubernetes/pkg/controller/statefulset"
	"k8s.io/kubernetes/pkg/controller/tainteviction"
	"k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	quotainstall "k8s.io/kubernetes/pkg/quota/v1/install"
	"k8s.io/utils/clock"

	"github.com/spillway-k8s/spillway/internal/testing/sim/apiserver"
)

// These are kube-controller-manager's defaults.
const (
	controllerQPS, controllerWorkers = 20, 5
	finishedPodsKept                 = 12500
	quotaResync                      = 5 * time.Minute
)

func (c *Cluster) controllerClient(name string) kubernetes.Interface {
	return c.client(name+"-controller", cmp.Or(c.opts.QPS, controllerQPS))
}

// startControllers runs Kubernetes' own controllers.
func (c *Cluster) startControllers() {
	ctx, api := c.life, c.controllerClient
	factory := informers.NewSharedInformerFactory(api("shared-informers"), 0)
	apps, objects := factory.Apps().V1(), factory.Core().V1()
	pods, nodes := objects.Pods(), objects.Nodes()
	type workerPool interface {
		Run(ctx context.Context, workers int)
	}
	run := func(pool workerPool, err error) {
		c.must(err)
		c.running.Go(func() { pool.Run(ctx, controllerWorkers) })
	}

	run(deployment.NewDeploymentController(ctx, apps.Deployments(), apps.ReplicaSets(), pods, api("deployment")))
	run(replicaset.NewReplicaSetController(ctx, apps.ReplicaSets(), pods, api("replicaset"),
		replicaset.BurstReplicas), nil)
	run(statefulset.NewStatefulSetController(ctx, pods, apps.StatefulSets(), objects.PersistentVolumeClaims(),
		apps.ControllerRevisions(), api("statefulset")), nil)
	run(daemon.NewDaemonSetsController(ctx, apps.DaemonSets(), apps.ControllerRevisions(), pods, nodes, api("daemonset"),
		flowcontrol.NewBackOff(time.Second, 15*time.Minute)))
	run(job.NewController(ctx, api("job"), pods, factory.Batch().V1().Jobs(), nil, nil))
	budgets := api("disruption")
	scales := deploymentScales{deployments: apps.Deployments().Lister()}
	run(disruption.NewDisruptionController(ctx, pods, factory.Policy().V1().PodDisruptionBudgets(),
		objects.ReplicationControllers(), apps.ReplicaSets(), apps.Deployments(), apps.StatefulSets(),
		budgets, apiserver.Mapper, scales, budgets.Discovery()), nil)
	run(serviceaccount.NewServiceAccountsController(klog.Background(), objects.ServiceAccounts(), objects.Namespaces(),
		api("serviceaccount"), serviceaccount.DefaultServiceAccountsControllerOptions()))
	if !c.opts.NoQuotaController {
		run(c.newQuotaController(factory))
	}

	orphans := podgc.NewPodGC(ctx, api("podgc"), pods, nodes, finishedPodsKept)
	taints, err := tainteviction.New(ctx, api("tainteviction"), pods, nodes, "taint-eviction-controller")
	c.must(err)
	c.running.Go(func() { orphans.Run(ctx) })
	c.running.Go(func() { taints.Run(ctx) })
	factory.Start(ctx.Done())
}

// newQuotaController counts pods alone, as the API server's admission does.
func (c *Cluster) newQuotaController(factory informers.SharedInformerFactory) (*resourcequota.Controller, error) {
	started := make(chan struct{})
	close(started)
	pods := core.NewPodEvaluator(generic.ListerFuncForResourceFunc(factory.ForResource), clock.RealClock{})
	return resourcequota.NewController(c.life, &resourcequota.ControllerOptions{
		QuotaClient:           c.controllerClient("resourcequota").CoreV1(),
		ResourceQuotaInformer: factory.Core().V1().ResourceQuotas(),
		ResyncPeriod:          controller.StaticResyncPeriodFunc(quotaResync),
		Registry:              generic.NewRegistry([]quota.Evaluator{pods}),
		DiscoveryFunc: func() ([]*metav1.APIResourceList, error) {
			served := metav1.APIResource{Name: "pods", Namespaced: true, Verbs: []string{"create", "list", "watch", "delete"}}
			return []*metav1.APIResourceList{{GroupVersion: "v1", APIResources: []metav1.APIResource{served}}}, nil
		},
		IgnoredResourcesFunc:      quotainstall.DefaultIgnoredResources,
		InformersStarted:          started,
		InformerFactory:           factory,
		ReplenishmentResyncPeriod: controller.NoResyncPeriodFunc,
		UpdateFilter:              quotainstall.DefaultUpdateFilter(),
	})
}
