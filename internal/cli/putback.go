package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/spillway-k8s/spillway/internal/cli/putback"
	"github.com/spillway-k8s/spillway/internal/cli/term"
)

func putBackCommand() *cobra.Command {
	kube := genericclioptions.NewConfigFlags(true)
	kube.CacheDir, kube.Namespace = nil, nil
	cmd := &cobra.Command{
		Use:   "put-back",
		Short: "Return the pods that were in mid-move to their ReplicaSets, after an uninstall",
		Long: `Return each pod that Spillway had released for a move to its ReplicaSet, which then removes
the pod that it needs least. Evict each pending pod that is kept to some pools, so that its
controller makes one that is not. The chart runs this after "helm uninstall".`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	timeout := cmd.Flags().Duration("timeout", 2*time.Minute, "how long to go on trying")
	kube.AddFlags(cmd.Flags())
	groupHelp(cmd, []string{"timeout", "kubeconfig", "context"})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := newClient(kube, "give --kubeconfig or --context")
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		p := term.NewPrinter(cmd.OutOrStdout())
		err = putback.Run(ctx, client, func(did string, pod types.NamespacedName) { p.Line(term.Plain, "%s %s", did, pod) })
		if err == nil {
			p.Line(term.Green, "No pod is left released.")
		}
		return errors.Join(err, p.Err())
	}
	return cmd
}
