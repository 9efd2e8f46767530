package serve

import (
	"context"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/policy"
)

const pollPeriod = 500 * time.Millisecond

// fileText is a file's contents. A file that cannot be read differs from an empty one.
type fileText struct {
	text     string
	readable bool
}

func readOrEmpty(path string) fileText {
	data, err := os.ReadFile(path)
	return fileText{string(data), err == nil}
}

// settingsPoll returns one look at the settings file. Polling works however the file is replaced: the kubelet swaps a
// link further up its path.
func (r *replica) settingsPoll(loaded fileText) func(context.Context) {
	last := loaded
	return func(context.Context) {
		// A file must read the same twice. Half of one can be valid, and would turn settings back to their defaults.
		now := readOrEmpty(r.SettingsFile)
		settled := now == last
		if last = now; !settled || now == loaded {
			return
		}
		settings, err := r.Load()
		if readOrEmpty(r.SettingsFile) != now {
			return
		}
		loaded = now
		r.badSettings.Store(err != nil)
		if err != nil {
			r.metrics.SettingsReloads.WithLabelValues("error").Inc()
			klog.ErrorS(err, "The settings file is bad; keeping the last good settings")
			return
		}
		if r.state.SetSettings(settings) {
			r.watcher.RelistNodes()
		}
		r.metrics.SettingsReloads.WithLabelValues("success").Inc()
		klog.InfoS("Reloaded the settings")
	}
}

// reportChanges logs, once each time that it arises, what an operator must know and no request would reveal.
func (r *replica) reportChanges(ctx context.Context) {
	current, warned := true, [2]int32{}
	wait.UntilWithContext(ctx, func(context.Context) {
		if !r.watcher.Synced() {
			return
		}
		if was := current; r.watcher.Current() != was {
			if current = !was; current {
				klog.InfoS("The view of the cluster is current again")
			} else {
				klog.ErrorS(nil, "The view of the cluster is stale; not spilling until it is current", "staleness", r.watcher.Staleness())
			}
		}
		priority := &r.state.Settings().Priority
		pair := [2]int32{priority.Threshold, policy.Threshold(priority, r.state.Classes.In(""))}
		if pair != warned && pair[1] > pair[0] && priority.Mode != config.Disabled {
			klog.ErrorS(nil, "The global default priority class is above priority.threshold, so ordinary pods depend on the priority webhook",
				"threshold", pair[0], "setThresholdTo", pair[1])
		}
		warned = pair
	}, pollPeriod)
}
