package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const settingsKey = "config.yaml"

// SettingsFile returns the path of the replicas' settings.
func (c *Cluster) SettingsFile() string { return c.path("settings/" + settingsKey) }

// WriteSettings replaces the replicas' settings, in their ConfigMap and their file. The text may be invalid. RBAC and
// the webhook configurations stay as they are.
func (c *Cluster) WriteSettings(text string) error {
	patch, err := json.Marshal(v1.ConfigMap{Data: map[string]string{settingsKey: text}})
	if err == nil {
		_, err = c.Client.CoreV1().ConfigMaps(Namespace).Patch(c.life, Name, types.MergePatchType, patch,
			metav1.PatchOptions{})
	}
	return errors.Join(err, c.writeSettingsFile(text))
}

// replicaEnvironment returns the variables that the Deployment sets outright. Under Options.Uninstalled it also mounts
// the settings.
func (c *Cluster) replicaEnvironment(ctx context.Context) (env []string, err error) {
	deployment := &appsv1.Deployment{}
	if c.opts.Uninstalled {
		settings, err1 := c.Client.CoreV1().ConfigMaps(Namespace).Get(ctx, Name, metav1.GetOptions{})
		deployment, err = c.Client.AppsV1().Deployments(Namespace).Get(ctx, Name, metav1.GetOptions{})
		err = errors.Join(err, err1, c.writeSettingsFile(settings.Data[settingsKey]))
	} else {
		err = c.chart.get("Deployment", Name, deployment)
	}
	if err != nil {
		return nil, err
	}
	for _, v := range deployment.Spec.Template.Spec.Containers[0].Env {
		if v.ValueFrom == nil {
			env = append(env, v.Name+"="+v.Value)
		}
	}
	return env, nil
}

// writeSettingsFile does as the kubelet does to refresh a ConfigMap: it swaps a symbolic link.
func (c *Cluster) writeSettingsFile(text string) error {
	dir, file := filepath.Split(c.SettingsFile())
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	data, err := os.MkdirTemp(dir, "..")
	if err != nil {
		return err
	}
	old, missing := filepath.EvalSymlinks(dir + "..data")
	if err := errors.Join(
		os.WriteFile(filepath.Join(data, file), []byte(text), 0o600),
		os.Symlink(filepath.Base(data), dir+"..data_tmp"),
		os.Rename(dir+"..data_tmp", dir+"..data")); err != nil {
		return err
	}
	if missing != nil {
		return os.Symlink(filepath.Join("..data", file), dir+file)
	}
	return os.RemoveAll(old)
}
