package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	schedulerv1 "k8s.io/kube-scheduler/config/v1"
	"sigs.k8s.io/yaml"
)

// SchedulerName is the profile that spillway-scheduler serves.
const SchedulerName = "spillway-scheduler"

// StartScheduler runs spillway-scheduler with the chart's arguments and ServiceAccount, and waits until it leads, which
// it does only once its caches have synced.
func (c *Cluster) StartScheduler(ctx context.Context) error {
	const name = Name + "-scheduler"
	binary, err := Binary(ctx, "spillway-scheduler")
	if err != nil {
		return err
	}
	var deployment appsv1.Deployment
	if err := c.chart.get("Deployment", name, &deployment); err != nil {
		return err
	}
	config, err := c.schedulerConfig(ctx, name)
	if err != nil {
		return err
	}
	text, err := yaml.Marshal(config)
	if err != nil {
		return err
	}
	lease := config.LeaderElection
	if err := errors.Join(os.WriteFile(c.path("scheduler.yaml"), text, 0o600),
		c.dropLease(ctx, lease.ResourceNamespace, lease.ResourceName)); err != nil {
		return err
	}
	// The last --config wins.
	args := slices.Concat(deployment.Spec.Template.Spec.Containers[0].Args,
		[]string{"--config=" + c.path("scheduler.yaml"), "--secure-port=0"})
	c.schedulerProcess, err = c.run(name, binary, nil, args...)
	if err != nil {
		return err
	}
	return until(ctx, name+" to lead", func(ctx context.Context) error {
		return errors.Join(c.schedulerProcess.exited(), c.leaseHeld(ctx, lease.ResourceNamespace, lease.ResourceName))
	})
}

// schedulerConfig returns the chart's configuration, with a way to this cluster.
func (c *Cluster) schedulerConfig(ctx context.Context, name string) (*schedulerv1.KubeSchedulerConfiguration, error) {
	text, err := c.chart.file(name, "scheduler.yaml")
	if err != nil {
		return nil, err
	}
	config := &schedulerv1.KubeSchedulerConfiguration{}
	if err := yaml.UnmarshalStrict([]byte(text), config); err != nil {
		return nil, fmt.Errorf("the chart's scheduler configuration: %w", err)
	}
	config.ClientConnection.QPS, config.ClientConnection.Burst = QPS, 2*QPS
	config.ClientConnection.Kubeconfig, err = c.KubeconfigFor(ctx, Namespace, name)
	return config, err
}

// StopScheduler kills spillway-scheduler, if it runs.
func (c *Cluster) StopScheduler() {
	if c.schedulerProcess != nil {
		c.schedulerProcess.kill()
		c.schedulerProcess = nil
	}
}
