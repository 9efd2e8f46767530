package scheduler_test

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/spillway-k8s/spillway/scheduler"
)

type myPlugin struct{}

func (myPlugin) Name() string { return "Mine" }

// mine stands for the package of your own plugin.
var mine = struct {
	Name string
	New  frameworkruntime.PluginFactory
}{"Mine", func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) { return myPlugin{}, nil }}

// A scheduler of your own, with the plugin beside one of yours.
func ExampleNew() {
	command := app.NewSchedulerCommand(app.WithPlugin(scheduler.Name, scheduler.New), app.WithPlugin(mine.Name, mine.New))
	fmt.Println(command.Name(), "has the plugin", scheduler.Name)
	// Output: kube-scheduler has the plugin Spillway
}
