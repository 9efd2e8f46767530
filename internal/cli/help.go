package cli

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func flagNames(flags *pflag.FlagSet) []string {
	var names []string
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	return names
}

// groupHelp hides the many flags for the connection and for single settings, so
// that the command's own can be seen. It leaves those named, and any added later.
func groupHelp(cmd *cobra.Command, keep []string) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) { f.Hidden = !slices.Contains(keep, f.Name) })
	cmd.Long += "\n\nkubectl's other connection flags (--as, --server, --request-timeout and so on) work too,\n" +
		"and so do the flags of \"serve\" that override one setting (--priority-mode and so on)."
}
