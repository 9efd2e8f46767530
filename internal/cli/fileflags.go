package cli

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
)

// fileFlags are flags that take several files, as in "--snapshot dump/*.json".
// The shell makes all but the first file arguments, so each flag notes how
// many arguments came before it, and claims the files that follow.
type fileFlags struct {
	flags *pflag.FlagSet
	uses  []fileFlagUse
}

type fileFlagUse struct {
	paths *[]string
	path  string
	// at is the number of arguments before the flag.
	at int
}

type fileFlag struct {
	all   *fileFlags
	paths *[]string
}

func (fileFlag) String() string { return "" }

// Type names a repeatable flag, so that completion offers it again.
func (fileFlag) Type() string { return "stringArray" }

func (f fileFlag) Set(path string) error {
	if path == "" {
		return errors.New("the file name is empty")
	}
	f.all.uses = append(f.all.uses, fileFlagUse{f.paths, path, f.all.flags.NArg()})
	return nil
}

func (f *fileFlags) add(paths *[]string, name, shorthand, usage string) {
	flag := f.flags.VarPF(fileFlag{f, paths}, name, shorthand, strings.Replace(usage, "files", "`files`", 1))
	flag.Annotations = map[string][]string{cobra.BashCompFilenameExt: {"json", "yaml", "yml", "gz"}}
}

// claim fills the flags' lists, and returns the arguments that are not files.
func (f *fileFlags) claim(args []string) (rest []string, err error) {
	next, stdin := 0, 0
	for i, use := range f.uses {
		rest, next = append(rest, args[next:use.at]...), use.at
		end := len(args)
		if i+1 < len(f.uses) {
			end = f.uses[i+1].at
		}
		paths := splitPaths(use.path)
		for ; next < end && isFile(args[next]); next++ {
			paths = append(paths, args[next])
		}
		for _, path := range paths {
			if path == "-" {
				stdin++
			}
		}
		*use.paths = append(*use.paths, paths...)
	}
	if stdin > 1 {
		return nil, errors.New(`standard input ("-") can be read only once`)
	}
	return append(rest, args[next:]...), nil
}

// splitPaths reads "a.yaml,b.yaml" as kubectl does, unless a file has that very name.
func splitPaths(path string) []string {
	if _, err := os.Stat(path); err == nil {
		return []string{path}
	}
	return strings.Split(path, ",")
}

func isFile(arg string) bool {
	_, err := os.Stat(arg)
	return err == nil || arg == "-" || manifest.HasExtension(arg)
}
