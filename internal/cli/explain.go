package cli

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/spillway-k8s/spillway/internal/cli/explain"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/template"
	"github.com/spillway-k8s/spillway/internal/workload"
)

// shortNames are kubectl's.
var shortNames = map[string]string{
	template.Pod: "po", template.Deployment: "deploy", template.ReplicaSet: "rs", template.ReplicationController: "rc",
	template.StatefulSet: "sts", template.DaemonSet: "ds", template.Job: "job", template.CronJob: "cj",
}

type explainer struct {
	*inspector
	paths         []string
	recursive     bool
	replicas      int
	kustomization string
	assumeOptIn   bool
	peak          bool
}

func newExplain(streams genericiooptions.IOStreams) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain (-f FILE | -k DIR | POD | TYPE/NAME | --peak)",
		Short: "Say how many replicas land on real nodes, spill, stay pending or are refused, and why",
		Long: `Say how many replicas land on real nodes, spill, stay pending or are refused, and why.

With -f it predicts what applying the files gives; their workloads share the room, in order.
With --peak alone it predicts every autoscaled workload of the cluster at its maximum.
With a pod's name it says where that pod is and why, or what evicted it. For that, rights in
the pod's namespace are enough. It changes nothing, and needs no Spillway in the cluster.`,
		Example: `  spillway explain -f web.yaml --replicas 100
  spillway explain -k overlays/prod --assume-opt-in
  helm template shop ./chart | spillway explain -f - -n shop
  spillway explain web-7d9c6b5f48-x2k4p -n shop
  spillway explain deployment/web -n shop --replicas 100
  spillway explain --peak -n shop
  spillway explain -f web.yaml --snapshot cluster.json -o json`,
	}
	e := &explainer{inspector: newInspector(cmd, streams)}
	e.files.add(&e.paths, "filename", "f", "the manifests: files or directories (- is standard input)")
	cmd.Flags().StringVarP(&e.kustomization, "kustomize", "k", "", "a `directory` with a kustomization, in place of -f")
	cmd.Flags().BoolVar(&e.assumeOptIn, "assume-opt-in", false, "treat every namespace as opted in to spilling")
	cmd.Flags().BoolVarP(&e.recursive, "recursive", "R", false, "with -f, also read the directories within a directory")
	cmd.Flags().IntVar(&e.replicas, "replicas", 0,
		"the number of replicas of each workload but a DaemonSet, in place of its own")
	cmd.Flags().BoolVar(&e.peak, "peak", false,
		"put each workload that has a HorizontalPodAutoscaler at its maxReplicas; with no input, all such workloads")
	cmd.Flags().Lookup("namespace").Usage =
		"the namespace of the pod, or of manifests that name none; with --peak alone, the only one to scale"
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
	if e.kustomization != "" {
		if len(e.paths) > 0 || e.recursive {
			return nil, errors.New("-k cannot be used with -f or -R")
		}
		e.paths = []string{e.kustomization}
		if !manifest.HasKustomization(e.kustomization) {
			return nil, fmt.Errorf("-k: %s is not a directory with a kustomization.yaml", e.kustomization)
		}
	}
	opts := explain.Options{AssumeOptIn: e.assumeOptIn, Peak: e.peak}
	if e.cmd.Flags().Changed("replicas") {
		opts.Replicas = &e.replicas
	}
	switch {
	case e.peak && opts.Replicas != nil:
		return nil, errors.New("--peak cannot be used with --replicas: both set the number of replicas")
	case e.peak && len(e.paths)+len(args) == 0:
		return withCluster(ctx, e.inspector, func(c *source.Cluster) ([]explain.Result, error) {
			return explain.Autoscaled(ctx, c, *e.kube.Namespace, opts)
		})
	case (len(e.paths) > 0) == (len(args) > 0):
		return nil, errors.New("give either manifests, with -f FILE or -k DIR, or the name of a pod")
	}
	if len(args) == 0 {
		objects, err := e.readManifests(ctx, e.namespace())
		if err != nil {
			return nil, err
		}
		return withCluster(ctx, e.inspector, func(c *source.Cluster) ([]explain.Result, error) {
			return explain.Manifests(ctx, c, objects, opts)
		})
	}
	key, err := parseName(args)
	if err != nil {
		return nil, err
	}
	key.Namespace = e.namespace()
	if key.Kind == template.Pod && opts.Replicas != nil {
		return nil, errors.New("--replicas needs a workload, such as deployment/NAME, or manifests")
	}
	if key.Kind == template.Pod && e.peak {
		return nil, errors.New("--peak needs a workload, such as deployment/NAME, or manifests, or no argument")
	}
	return withCluster(ctx, e.inspector, func(c *source.Cluster) ([]explain.Result, error) {
		return explain.Existing(ctx, c, key, opts)
	})
}

func (e *explainer) readManifests(ctx context.Context, namespace string) (objects []manifest.Object, err error) {
	defer e.notices.Done()
	reader := e.reader()
	reader.Recursive, reader.Lint, reader.Kustomize = e.recursive, true, true
	for _, dir := range e.paths {
		if e.kustomization == "" && manifest.HasKustomization(dir) {
			e.notices.Note(dir + " has a kustomization, and is read as -k would read it")
		}
	}
	workloads, seen := 0, sets.New[workload.Workload]()
	err = reader.Read(ctx, e.paths, func(obj manifest.Object) error {
		kind := obj.GetObjectKind().GroupVersionKind().Kind
		if obj.GetName() == "" && obj.GetGenerateName() == "" {
			return fmt.Errorf("a %s has no metadata.name", kind)
		}
		source.DefaultNamespace(obj, namespace)
		if own := obj.GetNamespace(); *e.kube.Namespace != "" && own != "" && own != namespace {
			return fmt.Errorf("%s %s is in the namespace %q, but --namespace is %q", kind, obj.GetName(), own, namespace)
		}
		if w := template.Of(obj); w != nil {
			workloads++
			if w.Replicas < 0 {
				return fmt.Errorf("%s %s has a negative number of replicas", kind, obj.GetName())
			}
		}
		key := workload.Workload{Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}
		if seen.Has(key) && key.Name != "" {
			e.notices.Note(kind + " " + path.Join(key.Namespace, key.Name) +
				" comes more than once, and the last counts. If one is a patch, give its kustomization with -k")
		} else {
			seen.Insert(key)
		}
		objects = append(objects, obj)
		return nil
	})
	if err == nil && workloads == 0 {
		err = fmt.Errorf("%s: there is no Pod, Deployment, StatefulSet, ReplicaSet, Job, CronJob or DaemonSet",
			strings.Join(e.paths, ", "))
	}
	return objects, err
}

// parseName reads NAME, TYPE/NAME or TYPE NAME.
func parseName(args []string) (workload.Workload, error) {
	given, name, typed := strings.Cut(strings.Join(args, "/"), "/")
	if manifest.HasExtension(args[0]) {
		return workload.Workload{}, fmt.Errorf("%s looks like a file: give it with -f", args[0])
	}
	if !typed {
		return workload.Workload{Kind: template.Pod, Name: given}, nil
	}
	given, _, _ = strings.Cut(strings.ToLower(given), ".") // As in "deployment.apps".
	for kind, short := range shortNames {
		lower := strings.ToLower(kind)
		if slices.Contains([]string{lower, lower + "s", short}, given) && !strings.Contains(name, "/") {
			return workload.Workload{Kind: kind, Name: name}, nil
		}
	}
	return workload.Workload{}, fmt.Errorf("%q is not the name of one pod or workload, such as web-0 or deployment/web",
		strings.Join(args, " "))
}
