package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/status"
	"github.com/spillway-k8s/spillway/internal/cli/term"
)

func newStatus(streams genericiooptions.IOStreams) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how full the real nodes are, what has spilled, and the use of caps and grants",
		Long: `Show how full the real nodes are, the largest pod that still fits, what is on each target, how far
spilled pods are on their way home, which pods a drain is waiting for, and the use of caps and grants.
Where there are prices it gives the cost, by team if burst.teamLabel is set, and in warn mode what
enforce would cost.
With -n it also says why pods are held, and needs no rights beyond that namespace.
It changes nothing, and needs no Spillway in the cluster.`,
		Example: `  spillway status
  spillway status -n shop
  spillway status --snapshot cluster.json -o json`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	in := newInspector(cmd, streams)
	namespace := in.namespaceFilter()
	allNodes := cmd.Flags().Bool("all-nodes", false,
		fmt.Sprintf("list each real node, even if there are more than %d", status.MaxRows))
	cmd.Args = in.filesOnly
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := withCluster(cmd.Context(), in, func(c *source.Cluster) (*status.Report, error) {
			if c.Limited != nil && !c.AllPods {
				return status.Collect(cmd.Context(), c, in.namespace())
			}
			return status.Collect(cmd.Context(), c, namespace())
		})
		if err != nil {
			return err
		}
		return write(in, report, func(p *term.Printer, r *status.Report) { r.Print(p, *allNodes) })
	}
	return cmd
}
