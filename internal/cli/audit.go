package cli

import (
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/spillway-k8s/spillway/internal/cli/audit"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cli/term"
)

// auditFailedError has no message, because the report has said it all.
type auditFailedError struct{}

func (auditFailedError) Error() string { return "" }
func (auditFailedError) ExitCode() int { return 1 }

func newAudit(streams genericiooptions.IOStreams) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Find what the priority guard would refuse, before it is turned on",
		Long: `Find the pods and workloads that the priority guard would refuse, the webhooks that can
mutate ReplicaSets, the Deployments with a high collisionCount, the workloads whose
topology spread a virtual node distorts, and the disruption budgets that block drains
although Spillway runs. It changes nothing.

It exits 1 if priority.mode is enforce and the settings would refuse something, keep a
critical DaemonSet from starting while Spillway is down, or put the threshold below the
global default class. It prints the settings that fix the last two, and --grants fixes the first.`,
		Example: `  spillway audit --config settings.yaml
  spillway audit --config settings.yaml --grants > grants.yaml
  spillway audit --snapshot cluster.json -o json`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	in := newInspector(cmd, streams)
	namespace := in.namespaceFilter()
	grants := cmd.Flags().Bool("grants", false,
		"print ResourceQuotas that allow today's use, for kubectl apply, and exit 0")
	cmd.Args = in.filesOnly
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := withCluster(cmd.Context(), in, func(c *source.Cluster) (*audit.Report, error) {
			return audit.Run(cmd.Context(), c, namespace())
		})
		switch {
		case err != nil:
			return err
		case *grants && in.output.chosen == "json":
			return write(in, grantList{"v1", "List", report.Grants}, nil)
		case *grants:
			return audit.PrintGrants(term.NewPrinter(streams.Out), report)
		}
		if err := write(in, report, audit.Print); err != nil || report.Passed {
			return err
		}
		return auditFailedError{}
	}
	return cmd
}

type grantList struct {
	APIVersion string        `json:"apiVersion"`
	Kind       string        `json:"kind"`
	Items      []audit.Grant `json:"items"`
}
