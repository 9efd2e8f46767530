package test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spillway-k8s/spillway/internal/cli/savings"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// startTutorial runs what "make tutorial" runs, and returns a terminal in which its export line has been pasted.
func startTutorial(t *testing.T) *shell {
	t.Helper()
	binary, err := sandbox.Binary(t.Context(), "demo")
	must(t, err)
	cmd := exec.CommandContext(t.Context(), binary, "-tutorial")
	var stderr strings.Builder
	cmd.Stderr, cmd.Cancel = &stderr, func() error { return cmd.Process.Signal(os.Interrupt) }
	stdout, err := cmd.StdoutPipe()
	must(t, errors.Join(err, cmd.Start()))
	t.Cleanup(func() {
		_ = cmd.Wait() // it reports the interruption
		if !cmd.ProcessState.Success() {
			t.Errorf("the tutorial's cluster ended with %v:\n%s", cmd.ProcessState, &stderr)
		}
	})
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if line := strings.TrimSpace(lines.Text()); strings.HasPrefix(line, "export ") {
			s := newShell(t, nil)
			s.run(t, line)
			return s
		}
	}
	t.Fatal("it printed no line that begins with export")
	return nil
}

// followTutorial runs a page's sh blocks. A text block shows output of the command before it.
func followTutorial(t *testing.T, page string) *shell {
	s, last := startTutorial(t), ""
	for _, block := range readBlocks(t, page) {
		for _, command := range block.commands(t) {
			if excuse(command) == "" {
				last = s.run(t, command)
			}
		}
		if block.language == "text" && !showsOutput(block.text, last) {
			t.Errorf("%s is stale. The command prints:\n%s", block.where, last)
		}
	}
	return s
}

func (s *shell) savings(t *testing.T) (report savings.Report) {
	t.Helper()
	must(t, json.Unmarshal([]byte(s.run(t, "spillway savings -o json 2>/dev/null")), &report))
	return report
}

func TestTheReadmeLeadsToAnInstallThatOnlyWarns(t *testing.T) {
	t.Parallel()
	s := followTutorial(t, "README.md")
	page, err := os.ReadFile(filepath.Join(s.dir, "savings.html"))
	must(t, errors.Join(err, equal("the page has a saving", strings.Contains(string(page), "would save"), true)))
	eventually(t, func() error {
		out, err := s.try(t, "kubectl -n spillway-system get lease spillway -o jsonpath={.spec.holderIdentity}")
		return errors.Join(err, equal("a replica leads", out != "", true))
	})
	report := s.savings(t)
	must(t, errors.Join(
		equal("the installed mode", strings.Contains(fmt.Sprint(report.Assumptions), "burst.mode is warn"), true),
		equal("the installed pools have a saving", report.Priced && report.Total.Saving.PerHour > 0, true)))
}

func TestTheTutorialEndsAsForecast(t *testing.T) {
	t.Parallel()
	s := followTutorial(t, "docs/tutorial.md")
	// It takes over a minute in all, so each node gets a wait of its own.
	for most := 5; most >= 3; most-- {
		eventually(t, func() error {
			nodes := s.savings(t).Pools[1].Now.Nodes
			return equal(fmt.Sprint(nodes, " on-demand nodes are at most ", most), nodes <= most, true)
		})
	}
	r := s.savings(t)
	must(t, errors.Join(equal("spot nodes", r.Pools[0].Now.Nodes, 3), equal("left to save", r.Total.Saving.PerHour, 0)))
}
