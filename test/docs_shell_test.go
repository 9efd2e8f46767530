package test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	evanphx "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// This file reads the code blocks of a page, and runs their commands as a reader would.

// docBlock is a fenced block of a page.
type docBlock struct {
	// where is the page and the line of the opening fence, such as "docs/pools.md:12".
	where    string
	language string
	text     string
}

// readBlocks takes a page's path from the top of the checkout.
func readBlocks(t *testing.T, page string) []docBlock {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", page))
	must(t, err)
	blocks, _ := splitPage(page, string(text))
	return blocks
}

// splitPage returns a page's blocks, and the prose around them. A block in a list loses the list's indentation.
func splitPage(page, text string) (blocks []docBlock, prose string) {
	inBlock, indent, number := false, "", 0
	for line := range strings.Lines(text) {
		number++
		trimmed := strings.TrimSpace(line)
		isFence := strings.HasPrefix(trimmed, "```") || strings.HasPrefix(trimmed, "~~~")
		switch {
		case isFence && inBlock:
			inBlock = false
		case isFence:
			inBlock = true
			indent, _, _ = strings.Cut(line, trimmed)
			blocks = append(blocks, docBlock{where: fmt.Sprint(page, ":", number), language: strings.Trim(trimmed, "`~ ")})
		case inBlock:
			blocks[len(blocks)-1].text += strings.TrimPrefix(line, indent)
		default:
			prose += line
		}
	}
	return blocks, prose
}

// isValues reports whether the block is an edit of values.yaml.
func (b docBlock) isValues() bool {
	return b.language == "yaml" && strings.HasPrefix(b.text, "# values.yaml")
}

// commands splits an sh block into its commands, and gives none for any other block. Bash decides where a command ends,
// so a loop or a here-document is one.
func (b docBlock) commands(t *testing.T) (commands []string) {
	t.Helper()
	if b.language != "sh" {
		return nil
	}
	command := ""
	for line := range strings.Lines(b.text) {
		if command == "" && (strings.TrimSpace(line) == "" || strings.HasPrefix(line, "#")) {
			continue
		}
		command += line
		// An open here-document is only a warning.
		complaint, err := exec.CommandContext(t.Context(), "bash", "-n", "-c", command).CombinedOutput()
		if err == nil && len(complaint) == 0 && !strings.HasSuffix(line, "\\\n") {
			commands, command = append(commands, strings.TrimSpace(command)), ""
		}
	}
	if command != "" {
		t.Fatalf("%s: bash cannot read\n%s", b.where, command)
	}
	return commands
}

// shell is a reader's terminal at the top of a checkout. Its directory is also its home, and has a copy of config/ and
// a bin/ on PATH with spillway, kubectl and helm. Variables last from one command to the next.
type shell struct {
	// cluster is nil for a reader who has none.
	cluster *sandboxCluster
	dir     string
	env     []string
	// values is values.yaml, as JSON.
	values []byte
}

// newShell takes a cluster, or nil. A command that calls any other server fails the test.
func newShell(t *testing.T, c *sandboxCluster) *shell {
	t.Helper()
	s := &shell{cluster: c, dir: t.TempDir(), values: []byte("{}")}
	bin := filepath.Join(s.dir, "bin")
	spillway, err1 := sandbox.Binary(t.Context(), "spillway")
	kubectl, err2 := sandbox.Tool(t.Context(), "kubectl")
	helm, err3 := sandbox.Tool(t.Context(), "helm")
	must(t, errors.Join(err1, err2, err3, os.Mkdir(bin, 0o700),
		os.CopyFS(filepath.Join(s.dir, "config"), os.DirFS("../config"))))
	for _, program := range []string{spillway, kubectl, helm} {
		must(t, os.Symlink(program, filepath.Join(bin, filepath.Base(program))))
	}

	// As the proxy, this server gets whatever would leave loopback. It also stands in for a cluster that is not there.
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("a command called %s%s, which is not its cluster", r.Host, r.URL.Path)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(elsewhere.Close)
	kubeconfig := fmt.Appendf(nil, "{current-context: none, contexts: [{name: none, context: {cluster: none}}], "+
		"clusters: [{name: none, cluster: {server: %q}}]}", elsewhere.URL)
	if c != nil {
		var err error
		kubeconfig, err = os.ReadFile(c.Kubeconfig)
		must(t, err)
	}
	must(t, os.WriteFile(filepath.Join(s.dir, ".kubeconfig"), kubeconfig, 0o600))
	s.env = []string{"HOME=" + s.dir, "PATH=" + bin + ":" + os.Getenv("PATH"), "KUBECONFIG=" + s.dir + "/.kubeconfig",
		"http_proxy=" + elsewhere.URL, "https_proxy=" + elsewhere.URL}
	return s
}

// run runs a command, which must succeed, and returns its standard error followed by its standard output.
func (s *shell) run(t *testing.T, command string) string {
	t.Helper()
	out, err := s.try(t, command)
	must(t, err)
	return out
}

// try is run for a command that may fail. Any hook that Helm starts is played meanwhile.
func (s *shell) try(t *testing.T, command string) (string, error) {
	t.Helper()
	const script = `
[ ! -f ~/.variables ] || . ~/.variables
trap 'export -p >~/.variables' EXIT
set -aeuo pipefail
`
	cmd := exec.CommandContext(t.Context(), "bash", "-c", script+command)
	var stdout, stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = s.dir, s.env, &stdout, &stderr, time.Second
	var err error
	if s.cluster == nil {
		err = cmd.Run()
	} else {
		_, err = s.cluster.runPlayingHooks(t, cmd)
	}
	out := stderr.String() + stdout.String()
	if err != nil {
		return out, fmt.Errorf("%s\n%s%w", command, out, err)
	}
	return out, nil
}

// editValues merges YAML into values.yaml.
func (s *shell) editValues(t *testing.T, text string) {
	t.Helper()
	s.values = mergedYAML(t, s.values, text)
	must(t, os.WriteFile(filepath.Join(s.dir, "values.yaml"), s.values, 0o600))
}

func mergedYAML(t *testing.T, base []byte, text string) []byte {
	t.Helper()
	patch, err := yaml.YAMLToJSON([]byte(text))
	must(t, err)
	merged, err := evanphx.MergePatch(base, patch)
	must(t, err)
	return merged
}
