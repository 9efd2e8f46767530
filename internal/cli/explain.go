package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/spillway-k8s/spillway/internal/cli/explain"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/workload"
	"github.com/spillway-k8s/spillway/internal/policy"
)

// shortNames are kubectl's.
var shortNames = map[string]string{
	workload.Pod: "po", workload.Deployment: "deploy", workload.ReplicaSet: "rs", workload.ReplicationController: "rc",
	workload.StatefulSet: "sts", workload.DaemonSet: "ds", workload.Job: "job", workload.CronJob: "cj",
}

type explainer struct {
	*inspector
	paths     []string
	recursive bool
	replicas  int
}

func newExplain(streams genericiooptions.IOStreams) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain (-f FILE | POD | TYPE/NAME)",
		Short: "Say how many replicas land on real nodes, spill, stay pending or are refused, and why",
		Long: `Say how many replicas land on real nodes, spill, stay pending or are refused, and why.

With -f it predicts what applying the files gives; their workloads share the room, in order.
With a pod's name it says where that pod is, and why. It changes nothing, and needs no
Spillway in the cluster.`,
		Example: `  spillway explain -f web.yaml --replicas 100
  helm template shop ./chart | spillway explain -f - -n shop
  spillway explain web-7d9c6b5f48-x2k4p -n shop
  spillway explain deployment/web -n shop --replicas 100
  spillway explain -f web.yaml --snapshot cluster.json -o json`,
	}
	e := &explainer{inspector: newInspector(cmd, streams)}
	e.files.add(&e.paths, "filename", "f", "the manifests: files or directories (- is standard input)")
	cmd.Flags().BoolVarP(&e.recursive, "recursive", "R", false, "with -f, also read the directories within a directory")
	cmd.Flags().IntVar(&e.replicas, "replicas", 0, "the number of replicas of each workload but a DaemonSet, in place of its own")
	cmd.Flags().Lookup("namespace").Usage = "the namespace of the pod, or of manifests that name none"
	cmd.ValidArgsFunction = e.completeNames(e.completePods)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		results, err := e.run(cmd.Context(), args)
		if err != nil {
			return err
		}
		return write(e.inspector, results, explain.Print)
	}
	return cmd
}

func (e *explainer) run(ctx context.Context, args []string) ([]explain.Result, error) {
	args, err := e.files.claim(args)
	if err != nil {
		return nil, err
	}
	if (len(e.paths) > 0) == (len(args) > 0) {
		return nil, errors.New("give either manifests, with -f FILE, or the name of a pod")
	}
	var replicas *int
	if e.cmd.Flags().Changed("replicas") {
		replicas = &e.replicas
	}
	cluster, err := e.open()
	if err != nil {
		return nil, err
	}
	// A snapshot needs no kubeconfig, and open has reported a broken one otherwise.
	namespace, _, _ := e.kube.ToRawKubeConfigLoader().Namespace()
	namespace = cmp.Or(*e.kube.Namespace, namespace, v1.NamespaceDefault)

	if len(args) == 0 {
		objects, err := e.readManifests(ctx, namespace)
		if err != nil {
			return nil, err
		}
		return explain.Manifests(ctx, cluster, objects, replicas)
	}
	key, err := parseName(args)
	if err != nil {
		return nil, err
	}
	if key.Namespace = namespace; key.Kind == workload.Pod && replicas != nil {
		return nil, errors.New("--replicas needs a workload, such as deployment/NAME, or manifests")
	}
	return explain.Existing(ctx, cluster, key, replicas)
}

func (e *explainer) readManifests(ctx context.Context, namespace string) (objects []manifest.Object, err error) {
	defer e.notices.Done()
	reader := e.reader()
	reader.Recursive, reader.Lint = e.recursive, true
	workloads := 0
	err = reader.Read(ctx, e.paths, func(obj manifest.Object) error {
		kind := obj.GetObjectKind().GroupVersionKind().Kind
		if obj.GetName() == "" && obj.GetGenerateName() == "" {
			return fmt.Errorf("a %s has no metadata.name", kind)
		}
		source.DefaultNamespace(obj, namespace)
		if own := obj.GetNamespace(); *e.kube.Namespace != "" && own != "" && own != namespace {
			return fmt.Errorf("%s %s is in the namespace %q, but --namespace is %q", kind, obj.GetName(), own, namespace)
		}
		if w := workload.Of(obj); w != nil {
			if workloads++; w.Replicas < 0 {
				return fmt.Errorf("%s %s has a negative number of replicas", kind, obj.GetName())
			}
		}
		objects = append(objects, obj)
		return nil
	})
	if err == nil && workloads == 0 {
		err = fmt.Errorf("%s: there is no Pod, Deployment, StatefulSet, ReplicaSet, Job, CronJob or DaemonSet", strings.Join(e.paths, ", "))
	}
	return objects, err
}

// parseName reads NAME, TYPE/NAME or TYPE NAME.
func parseName(args []string) (policy.Workload, error) {
	given, name, typed := strings.Cut(strings.Join(args, "/"), "/")
	if manifest.HasExtension(args[0]) {
		return policy.Workload{}, fmt.Errorf("%s looks like a file: give it with -f", args[0])
	}
	if !typed {
		return policy.Workload{Kind: workload.Pod, Name: given}, nil
	}
	given, _, _ = strings.Cut(strings.ToLower(given), ".") // As in "deployment.apps".
	for kind, short := range shortNames {
		if lower := strings.ToLower(kind); slices.Contains([]string{lower, lower + "s", short}, given) && !strings.Contains(name, "/") {
			return policy.Workload{Kind: kind, Name: name}, nil
		}
	}
	return policy.Workload{}, fmt.Errorf("%q is not the name of one pod or workload, such as web-0 or deployment/web", strings.Join(args, " "))
}
