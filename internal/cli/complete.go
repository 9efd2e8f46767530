package cli

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
)

// completionTimeout keeps a cluster that does not answer from hanging the shell.
const completionTimeout = 5 * time.Second

func (in *inspector) addCompletions() {
	namespaces := in.completeNames(func(ctx context.Context, client kubernetes.Interface) (runtime.Object, error) {
		return client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	})
	for flag, complete := range map[string]cobra.CompletionFunc{
		"output":             cobra.FixedCompletions(in.output.choices, cobra.ShellCompDirectiveNoFileComp),
		"context":            in.completeContexts,
		"namespace":          namespaces,
		"spillway-namespace": namespaces,
	} {
		cobra.CheckErr(in.cmd.RegisterFlagCompletionFunc(flag, complete)) // Fails only for a flag that does not exist.
	}
}

func (in *inspector) completeContexts(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	raw, err := in.kube.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return slices.Sorted(maps.Keys(raw.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (in *inspector) completePods(ctx context.Context, client kubernetes.Interface) (runtime.Object, error) {
	namespace, _, err := in.kube.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return nil, err
	}
	return client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
}

// completeNames offers the names in a list from the live cluster.
func (in *inspector) completeNames(
	list func(context.Context, kubernetes.Interface) (runtime.Object, error),
) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		client, err := in.client()
		if err != nil || cmd.Flags().Changed("snapshot") {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		var names []cobra.Completion
		objects, err := list(ctx, client)
		if err == nil {
			err = meta.EachListItem(objects, func(item runtime.Object) error {
				name, err := meta.NewAccessor().Name(item)
				names = append(names, name)
				return err
			})
		}
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
