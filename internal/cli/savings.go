package cli

import (
	"bufio"
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/spillway-k8s/spillway/internal/cli/savings"
	"github.com/spillway-k8s/spillway/internal/cli/source"
)

func newSavings(streams genericiooptions.IOStreams) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "savings",
		Short: "Show what the cluster costs now, and would once Spillway had settled",
		Long: `Show what the nodes and virtual pods cost now, and what they would cost once Spillway had moved every pod
that it may: by pool, by namespace and by workload. It also lists what keeps the most money where it is.
With no pools in the settings it finds them from the nodes' labels. With no prices it counts cores and memory.
It changes nothing, and needs no Spillway in the cluster.`,
		Example: `  spillway savings --all-namespaces
  spillway savings --snapshot cluster.json --config settings.yaml --fixed base
  spillway savings --config settings.yaml -o html > savings.html`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	in := newInspector(cmd, streams, "html")
	var opts savings.Options
	flags := cmd.Flags()
	flags.BoolVarP(&opts.AllNamespaces, "all-namespaces", "A", false, "suppose that every namespace has opted in")
	flags.StringSliceVar(&opts.Fixed, "fixed", nil, "`pools` of fixed size: no node is added there, or removed")
	flags.Lookup("namespace").Usage = "list only this namespace's workloads; the totals are still the cluster's"
	cmd.Args = in.filesOnly
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		opts.Namespace = *in.kube.Namespace
		report, err := withCluster(cmd.Context(), in, func(c *source.Cluster) (*savings.Report, error) {
			return savings.Collect(cmd.Context(), c, opts)
		})
		if err != nil {
			return err
		}
		if in.output.chosen == "html" {
			out := bufio.NewWriter(streams.Out)
			return errors.Join(savings.WriteHTML(out, report), out.Flush())
		}
		return write(in, report, savings.Print)
	}
	return cmd
}
