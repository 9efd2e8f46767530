package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cli/source"
)

// withCluster calls use with the cluster, and the settings that apply to it. Those in a snapshot are found as it is
// read, and then use is called again.
func withCluster[T any](
	ctx context.Context, in *inspector, use func(*source.Cluster) (T, error),
) (result T, err error) {
	c := &source.Cluster{SpillwayNamespace: in.spillwayNamespace, Now: time.Now(), Notices: in.notices}
	c.Settings, err = in.givenSettings()
	if err != nil {
		return result, err
	}
	var finder *source.Finder
	if in.settingsPath == "" {
		finder = &source.Finder{Namespace: in.spillwayNamespace, Only: in.cmd.Flags().Changed("spillway-namespace")}
	}
	if len(in.snapshots) > 0 {
		snapshot := &source.Snapshot{Paths: in.snapshots, Reader: in.reader(), Notices: in.notices, Finder: finder}
		snapshot.Reader.Recursive, c.Source = true, snapshot
		result, err = use(c)
		if !errors.Is(err, source.ErrFound) {
			if err == nil {
				err = in.adopt(c, finder)
			}
			return result, err
		}
		snapshot.Finder = nil
	} else {
		client, err := in.client()
		if err != nil {
			return result, err
		}
		live := &source.Live{Client: client, Notices: in.notices}
		nodes, pods := live.Forbidden(ctx)
		c.Source, c.Limited, c.AllPods = live, cmp.Or(nodes, pods), pods == nil
		if finder != nil {
			if err := live.Find(ctx, finder); err != nil {
				return result, err
			}
		}
	}
	if err := in.adopt(c, finder); err != nil {
		return result, err
	}
	return use(c)
}

var yamlComment = regexp.MustCompile(`#.*`)

// givenSettings returns those of --config, or else the defaults, with the flags and variables over them.
func (in *inspector) givenSettings() (*config.Settings, error) {
	if in.settingsPath == "" {
		return config.Load("", in.cmd.Flags())
	}
	f, err := os.Open(in.settingsPath) // It may be a pipe, and so is read once.
	if err != nil {
		return nil, fmt.Errorf("settings: %w", err)
	}
	data, err := io.ReadAll(io.LimitReader(f, 2*v1.MaxSecretSize))
	err = errors.Join(err, f.Close())
	if err != nil {
		return nil, fmt.Errorf("settings: %w", err)
	}
	settings, err := config.LoadData(in.settingsPath, data, in.cmd.Flags())
	if err == nil && !bytes.ContainsRune(yamlComment.ReplaceAll(data, nil), ':') {
		in.notices.Note("the settings file " + in.settingsPath +
			" is empty: using the default settings. Without --config, those of the installed Spillway apply")
	}
	return settings, err
}

// adopt takes the settings that were found, and says which apply. The finder is nil if --config gave them.
func (in *inspector) adopt(c *source.Cluster, finder *source.Finder) (err error) {
	if finder == nil {
		return nil
	}
	switch found := finder.Found(); {
	case found != nil:
		name := "the ConfigMap " + found.Namespace + "/" + found.Name
		c.Settings, err = config.LoadData("in "+name, []byte(found.Data[source.SettingsKey]), in.cmd.Flags())
		if err != nil {
			return fmt.Errorf("%w (use the command of the installed version, or give other settings with --config)", err)
		}
		c.SpillwayNamespace, c.Installed = found.Namespace, true
		in.notices.Note("using the installed settings, from " + name)
	case finder.Forbidden && c.Limited != nil: // the command says what it could not see
	case finder.Forbidden:
		in.notices.Note("you may not read Spillway's ConfigMap: using the default settings, " +
			"which may not be the installed ones. Give those with --config")
	case finder.Elsewhere() != "":
		in.notices.Note("using the default settings. For those in the namespace " + finder.Elsewhere() +
			", give it as --spillway-namespace")
	default:
		in.notices.Note("found no installed settings: using the defaults")
	}
	return nil
}
