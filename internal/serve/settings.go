package serve

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster/watch"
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

// loadedSettings is the last text that was tried, good or bad.
type loadedSettings struct {
	mu   sync.Mutex
	text fileText
	// watched is set once the ConfigMap has been read. The file then only lags behind it.
	watched bool
}

// settingsPoll returns one look at the settings file. Polling works however the file is replaced: the kubelet swaps a
// link further up its path.
func (r *replica) settingsPoll() func(context.Context) {
	var last fileText
	return func(context.Context) {
		// A file must read the same twice. Half of one can be valid, and would turn settings back to their defaults.
		now := readOrEmpty(r.SettingsFile)
		if now == last {
			r.reload(r.SettingsFile, now, false)
		}
		last = now
	}
}

// followConfigMap makes a change hold by the time that Helm returns. The kubelet takes a minute to refresh the file.
func (r *replica) followConfigMap(ctx context.Context) {
	if r.ConfigMap == "" {
		return
	}
	key := types.NamespacedName{Namespace: r.Certs.Namespace, Name: r.ConfigMap}
	watch.One(ctx, r.clients.watch.CoreV1().RESTClient(), "configmaps", key, &v1.ConfigMap{}, func(object *v1.ConfigMap) {
		if object != nil {
			text, ok := object.Data[filepath.Base(r.SettingsFile)]
			r.reload("in the ConfigMap "+key.String(), fileText{text, ok}, true)
		}
	})
}

func (r *replica) reload(name string, text fileText, watched bool) {
	l := &r.loaded
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watched = l.watched || watched
	if l.watched != watched || text == l.text {
		return
	}
	l.text = text
	settings, err := config.LoadData(name, []byte(text.text), r.Flags)
	if !text.readable {
		err = fmt.Errorf("settings %s: %s cannot be read", name, filepath.Base(r.SettingsFile))
	}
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

// reportChanges logs, once each time that it arises, what an operator must know and no request would reveal.
func (r *replica) reportChanges(ctx context.Context) {
	current, warned := true, [2]int32{}
	wait.UntilWithContext(ctx, func(context.Context) {
		if !r.watcher.Synced() {
			return
		}
		if was := current; r.watcher.Current() != was {
			current = !was
			if current {
				klog.InfoS("The view of the cluster is current again")
			} else {
				klog.ErrorS(nil, "The view of the cluster is stale; not spilling until it is current", "staleness",
					r.watcher.Staleness())
			}
		}
		priority := &r.state.Settings().Priority
		pair := [2]int32{priority.Threshold, policy.Threshold(priority, r.state.Classes.In(""))}
		if pair != warned && pair[1] > pair[0] && priority.Mode != config.Disabled {
			klog.ErrorS(nil,
				"The global default priority class is above priority.threshold, so ordinary pods depend on the priority webhook",
				"threshold", pair[0], "setThresholdTo", pair[1])
		}
		warned = pair
	}, pollPeriod)
}
