package cli

import (
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

// inspectCommands returns the read-only commands.
func inspectCommands(genericiooptions.IOStreams) []*cobra.Command { return nil }
