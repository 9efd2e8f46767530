package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

// No container runs on a simulated node. This file runs processes in place of those of a release that Helm installs.

// PlayRelease plays the chart's hooks, and keeps a replica running for as long as the release has its Deployment. It
// needs Options.Uninstalled, and returns when ctx ends.
func (c *Cluster) PlayRelease(ctx context.Context) error {
	err := wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		if _, err := c.PlayHooks(ctx); err != nil {
			return false, err
		}
		_, err := c.Client.AppsV1().Deployments(Namespace).Get(ctx, Name, metav1.GetOptions{})
		switch replicas := c.Replicas(); {
		case apierrors.IsNotFound(err) && len(replicas) > 0:
			replicas[0].Kill()
			return false, nil
		case apierrors.IsNotFound(err):
			return false, nil
		case err == nil && len(replicas) == 0:
			_, err = c.StartReplica(ctx)
		}
		return false, err
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// PlayHooks runs the command of each of the chart's hooks that has started on a simulated node, and ends its pod
// accordingly. It returns what the last one printed, or "".
func (c *Cluster) PlayHooks(ctx context.Context) (report string, _ error) {
	pods, err := c.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{
		LabelSelector: "app.kubernetes.io/component in (audit,put-back)", FieldSelector: "status.phase=Running",
	})
	if err != nil {
		return "", err
	}
	for _, pod := range pods.Items {
		if pod.Spec.NodeName == GuestNode {
			continue
		}
		var phase v1.PodPhase
		report, phase, err = c.runHook(ctx, &pod)
		if err == nil {
			_, err = c.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType,
				fmt.Appendf(nil, `{"status": {"phase": %q}}`, phase), metav1.PatchOptions{}, "status")
		}
		if err != nil {
			return report, fmt.Errorf("the hook %s could not run: %w\n%s", pod.Name, err, report)
		}
	}
	return report, nil
}

// runHook runs a pod's command with its ServiceAccount and any ConfigMap.
func (c *Cluster) runHook(ctx context.Context, pod *v1.Pod) (report string, _ v1.PodPhase, _ error) {
	container := pod.Spec.Containers[0]
	volume, err1 := os.MkdirTemp(c.Dir, "hook-")
	kubeconfig, err2 := c.KubeconfigFor(ctx, pod.Namespace, pod.Spec.ServiceAccountName)
	binary, err3 := Binary(ctx, strings.TrimPrefix(container.Command[0], "/"))
	if err := errors.Join(err1, err2, err3); err != nil {
		return "", "", err
	}
	args := slices.Concat(container.Command[1:], container.Args, []string{"--kubeconfig", kubeconfig})
	if source := pod.Spec.Volumes[0].ConfigMap; source != nil {
		settings, err := c.Client.CoreV1().ConfigMaps(pod.Namespace).Get(ctx, source.Name, metav1.GetOptions{})
		for file, text := range settings.Data {
			err = errors.Join(err, os.WriteFile(filepath.Join(volume, file), []byte(text), 0o600))
		}
		if err != nil {
			return "", "", err
		}
		for i := range args {
			args[i] = strings.Replace(args[i], container.VolumeMounts[0].MountPath, volume, 1)
		}
	}
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = []string{"HOME=" + volume}
	out, err := cmd.CombinedOutput()
	switch {
	case strings.Contains(string(out), "forbidden"):
		return string(out), "", errors.New("it lacks a right")
	case cmd.ProcessState.ExitCode() == 1: // a failed audit
		return string(out), v1.PodFailed, nil
	}
	return string(out), v1.PodSucceeded, err
}
