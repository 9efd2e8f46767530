// Command spillway-scheduler is kube-scheduler with the Spillway plugin registered.
package main

import (
	"os"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // the metrics that kube-scheduler has
	_ "k8s.io/component-base/metrics/prometheus/version"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"github.com/spillway-k8s/spillway/internal/version"
	"github.com/spillway-k8s/spillway/scheduler"
)

func main() {
	command := app.NewSchedulerCommand(app.WithPlugin(scheduler.Name, scheduler.New))
	command.Use = "spillway-scheduler"
	command.Long = "kube-scheduler with the plugin of Spillway " + version.Get() + ".\n\n" + command.Long
	os.Exit(cli.Run(command))
}
