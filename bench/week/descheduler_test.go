package week

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	nodeutil "sigs.k8s.io/descheduler/pkg/descheduler/node"
	"sigs.k8s.io/descheduler/pkg/framework/plugins/defaultevictor"
	affinity "sigs.k8s.io/descheduler/pkg/framework/plugins/removepodsviolatingnodeaffinity"
	frameworktesting "sigs.k8s.io/descheduler/pkg/framework/testing"
	frameworktypes "sigs.k8s.io/descheduler/pkg/framework/types"

	"github.com/spillway-k8s/spillway/internal/testing/sim"
)

const (
	descheduler = "descheduler"
	// deschedulingInterval is that of its chart.
	deschedulingInterval = 5 * time.Minute
)

// deschedule runs the descheduler's own plugin for preferred node affinity, until the context ends.
func deschedule(ctx context.Context, c *sim.Cluster, check func(error)) {
	client := c.DriverFor(descheduler).Client
	evictor := defaultevictor.DefaultEvictorArgs{NodeFit: true}
	handle, _, err := frameworktesting.InitFrameworkHandle(ctx, client, nil, evictor, nil)
	if check(err); err != nil {
		return
	}
	informers := handle.SharedInformerFactory()
	defer informers.Shutdown()
	lister := informers.Core().V1().Nodes().Lister()
	informers.Start(ctx.Done())

	plugin, err := affinity.New(ctx, &affinity.RemovePodsViolatingNodeAffinityArgs{
		NodeAffinityType: []string{"preferredDuringSchedulingIgnoredDuringExecution"},
	}, handle)
	if check(err); err != nil {
		return
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		nodes, err := nodeutil.ReadyNodes(ctx, client, lister, "")
		check(err)
		if status := plugin.(frameworktypes.DeschedulePlugin).Deschedule(ctx, nodes); status != nil {
			check(status.Err)
		}
	}, deschedulingInterval)
}
