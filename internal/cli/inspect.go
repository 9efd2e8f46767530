package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/goccy/go-json/jsontext"
	json "github.com/goccy/go-json/v2"
	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/term"
	"github.com/spillway-k8s/spillway/internal/version"
)

// inspectCommands returns the read-only commands.
func inspectCommands(streams genericiooptions.IOStreams) []*cobra.Command {
	return []*cobra.Command{newSavings(streams), newExplain(streams), newStatus(streams), newAudit(streams)}
}

// inspector holds the flags and the plumbing that the read-only commands share.
type inspector struct {
	cmd     *cobra.Command
	streams genericiooptions.IOStreams
	notices *term.Notices
	kube    *genericclioptions.ConfigFlags
	files   fileFlags

	snapshots         []string
	settingsPath      string
	spillwayNamespace string
	output            outputFormat
}

// newInspector takes the values of -o that the command has besides json and yaml.
func newInspector(cmd *cobra.Command, streams genericiooptions.IOStreams, moreFormats ...string) *inspector {
	in := &inspector{
		cmd: cmd, streams: streams, notices: term.NewNotices(streams.ErrOut), kube: genericclioptions.NewConfigFlags(true),
	}
	flags := cmd.Flags()
	in.files.flags = flags
	in.files.add(&in.snapshots, "snapshot", "",
		"read the cluster from these files or directories (- is standard input), not from its API server")
	flags.StringVar(&in.settingsPath, "config", "",
		"Spillway's settings file; without it, the installed settings, or else the defaults")
	flags.StringVar(&in.spillwayNamespace, "spillway-namespace", "spillway-system",
		"the namespace that Spillway runs in, if it is not found by itself; it needs no grant")
	in.output.choices = slices.Concat(moreFormats, []string{"json", "yaml"})
	flags.VarP(&in.output, "output", "o", in.output.listed()+"; without it, text")

	own := flagNames(flags)
	in.kube.CacheDir = nil // Nothing is cached.
	in.kube.AddFlags(flags)
	config.AddFlags(flags)
	groupHelp(cmd, append(own, "kubeconfig", "context", "namespace"))
	in.addCompletions()
	return in
}

// namespace returns that of -n, or else the kubeconfig's. A snapshot needs no kubeconfig, and a broken one is reported
// otherwise.
func (in *inspector) namespace() string {
	namespace, _, _ := in.kube.ToRawKubeConfigLoader().Namespace()
	return cmp.Or(*in.kube.Namespace, namespace, v1.NamespaceDefault)
}

// namespaceFilter adds kubectl's -A to a command that covers every namespace unless -n is given.
func (in *inspector) namespaceFilter() func() string {
	all := in.cmd.Flags().BoolP("all-namespaces", "A", false,
		"cover every namespace, as is the default without --namespace")
	in.cmd.Flags().Lookup("namespace").Usage = "leave out what belongs to other namespaces"
	return func() string {
		if *all {
			return ""
		}
		return *in.kube.Namespace
	}
}

func (in *inspector) client() (kubernetes.Interface, error) {
	return newClient(in.kube, "give --kubeconfig or --context, or read a dump with --snapshot")
}

// newClient gives the cure if no cluster is configured.
func newClient(kube *genericclioptions.ConfigFlags, cure string) (kubernetes.Interface, error) {
	rest, err := kube.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	// With nothing configured, client-go falls back to a port that no API server has used for years.
	raw, err := kube.ToRawKubeConfigLoader().RawConfig()
	if err == nil && rest.Host == clientcmd.ClusterDefaults.Server &&
		cmp.Or(raw.CurrentContext, *kube.Context, *kube.APIServer, os.Getenv("KUBERNETES_MASTER")) == "" {
		return nil, errors.New("no cluster is configured: " + cure)
	}
	rest.UserAgent = "spillway/" + version.Get()
	rest.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	rest.QPS = -1 // Pages are fetched one at a time, so no rate limit is needed.
	return kubernetes.NewForConfig(rest)
}

func (in *inspector) reader() manifest.Reader {
	return manifest.Reader{Stdin: in.streams.In, Warn: in.notices.Note, Progress: func(file string, read, size int64) {
		if size > 0 {
			in.notices.Progress("%d%% of %d MiB read from %s", 100*read/size, size>>20, file)
		} else {
			in.notices.Progress("%d MiB read from %s", read>>20, file)
		}
	}}
}

// filesOnly is the check of arguments for a command that takes none of its own.
func (in *inspector) filesOnly(_ *cobra.Command, args []string) error {
	rest, err := in.files.claim(args)
	if err == nil && len(rest) > 0 {
		err = fmt.Errorf("unexpected argument %q: a dump is read with --snapshot FILE", rest[0])
	}
	return err
}

// write prints a result as -o asks, or else as text.
func write[T any](in *inspector, result T, text func(*term.Printer, T)) error {
	if in.output.chosen == "" {
		p := term.NewPrinter(in.streams.Out)
		text(p, result)
		return p.Err()
	}
	data, err := json.Marshal(result, json.Deterministic(true), jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if in.output.chosen == "json" {
		data = term.SafeJSON(data)
	} else {
		data, err = term.SafeYAML(data)
		if err != nil {
			return err
		}
	}
	_, err = in.streams.Out.Write(data)
	return err
}

type outputFormat struct {
	chosen  string
	choices []string
}

func (f *outputFormat) String() string { return f.chosen }
func (*outputFormat) Type() string     { return "format" }

func (f *outputFormat) Set(text string) error {
	if !slices.Contains(f.choices, text) {
		return errors.New("use " + f.listed())
	}
	f.chosen = text
	return nil
}

func (f *outputFormat) listed() string {
	last := len(f.choices) - 1
	return strings.Join(f.choices[:last], ", ") + " or " + f.choices[last]
}
