// Package cli is the spillway command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/version"
)

// exitCoder is an error that chooses the exit status.
type exitCoder interface {
	error
	ExitCode() int
}

// Run runs the command line in args, whose first item is the program, and returns the exit status.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	root := newRoot(streams)
	switch program := filepath.Base(args[0]); {
	case strings.HasPrefix(program, "kubectl-"):
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl spillway"}
	case strings.HasPrefix(program, "kubectl_complete-"): // how kubectl asks a plugin for completions
		args = append([]string{program, cobra.ShellCompRequestCmd}, args[1:]...)
	}
	root.SetArgs(args[1:])
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if message := printable(err); message != "" {
		_, _ = fmt.Fprintln(streams.ErrOut, "error:", message) // nowhere is left to report a failure
	}
	if coder, ok := errors.AsType[exitCoder](err); ok {
		return coder.ExitCode()
	}
	return 2
}

func newRoot(streams genericiooptions.IOStreams) *cobra.Command {
	root := &cobra.Command{
		Use:           "spillway",
		Short:         "Run each pod on the cheapest capacity that has room, and move it back when cheaper room comes",
		Version:       version.Get(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	root.AddCommand(serveCommand(), shadowCommand(), putBackCommand())
	root.AddCommand(inspectCommands(streams)...)
	root.AddCommand(&cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprintln(streams.Out, "spillway", version.Get())
			return err
		},
	})
	return root
}

// printable keeps text that an error quotes from a file from acting on the terminal.
func printable(err error) string {
	// These lines are cobra's own. It has quoted the command.
	if strings.HasPrefix(err.Error(), `unknown command "`) && errors.Unwrap(err) == nil {
		return err.Error()
	}
	return term.Error(err)
}
