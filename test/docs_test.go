package test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	evanphx "github.com/evanphx/json-patch/v5"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// This file runs every command that the manual shows. "Writing docs" in docs/development.md has the rules.

// notRun gives the commands that cannot run inside a test, by how they begin. TestTheDocsNameRealTargetsAndTests checks
// the first two kinds as far as it can.
var notRun = map[string]string{
	"make ":                 "it builds, tests or measures for minutes, and may be what runs this test",
	"go test ":              "it would run tests inside a test",
	"go run ./bench/report": "it reads the results of make bench",
	"micromamba create ":    "it downloads from a registry",
	"buildah manifest push": "it uploads to a registry",
}

// tutorialPages start from no cluster, so tutorial_test.go runs their sh blocks.
var tutorialPages = []string{"README.md", "docs/tutorial.md"}

// manualPages returns their paths from the top of the checkout.
func manualPages(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob("../docs/*.md")
	must(t, errors.Join(err, equal("docs/ has pages", len(paths) > 0, true)))
	pages := []string{"README.md", "CHANGELOG.md", "CONTRIBUTING.md"}
	for _, path := range paths {
		pages = append(pages, strings.TrimPrefix(path, "../"))
	}
	return pages
}

var leadingVariables = regexp.MustCompile(`^(\w+=\S+ +)+`)

// excuse returns the key of notRun that covers a command, or "".
func excuse(command string) string {
	for prefix := range notRun {
		if strings.HasPrefix(leadingVariables.ReplaceAllString(command, ""), prefix) {
			return prefix
		}
	}
	return ""
}

var (
	// shownCommand is a command of a console block, with any continuation lines.
	shownCommand = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*)\n`)
	leftOut      = regexp.MustCompile(`(?m)^ *\\\.\\\.\\\.\n`)
)

// showsOutput takes a line of three dots for lines that a page leaves out.
func showsOutput(shown, output string) bool {
	return regexp.MustCompile("(?s)^" + leftOut.ReplaceAllString(regexp.QuoteMeta(shown), ".*") + "$").MatchString(output)
}

func TestTheDocsShowRealOutput(t *testing.T) {
	t.Parallel()
	compared := 0
	for _, page := range manualPages(t) {
		for _, block := range readBlocks(t, page) {
			if block.language != "console" {
				continue
			}
			compared++
			t.Run(block.where, func(t *testing.T) {
				s, outputs := newShell(t, nil), shownCommand.Split(block.text, -1)
				must(t, equal("the text before the first command", outputs[0], ""))
				for i, command := range shownCommand.FindAllStringSubmatch(block.text, -1) {
					if got := s.run(t, command[1]); !showsOutput(outputs[i+1], got) {
						t.Errorf("the page is stale. %s prints:\n%s", command[1], got)
					}
				}
			})
		}
	}
	must(t, equal("some blocks were found", compared > 0, true))
}

// installedValues are in the values.yaml that each page begins with. No Helm command may lose them.
const installedValues = "image: {repository: example.com/spillway}"

// startForTheDocs starts the cluster that the pages assume. The release's pods are simulated, and one real replica
// answers for them.
func startForTheDocs(t *testing.T) *sandboxCluster {
	t.Helper()
	c := start(t, sandbox.Options{Uninstalled: true})
	c.addNodes(t, sandbox.Nodes("node", 3, "cpu=4")...)
	c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
	c.installChart(t, "../config/chart", installedValues)
	c.startReplica(t)
	shop := c.addNamespace(t, sandbox.BurstNamespace("shop"))
	c.create(t, sandbox.Deployment(shop, "web", 3, "cpu=400m"), autoscalerOf(shop, "web", 3, 40),
		sandbox.PriorityClass("high", 1000), &v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: "web-tls"}})
	c.waitReady(t, shop, "web", 3)
	return c
}

func TestTheDocsCommandsRun(t *testing.T) {
	t.Parallel()
	const uninstalls = "docs/install.md"
	namesAnImage := func(b docBlock) bool { return b.isValues() && strings.Contains(b.text, "repository") }
	must(t, equal("the pages named an image", slices.ContainsFunc(readBlocks(t, uninstalls), namesAnImage), true))
	c := startForTheDocs(t)
	for _, page := range manualPages(t) {
		if page != uninstalls && !slices.Contains(tutorialPages, page) {
			t.Run(page, func(t *testing.T) { c.followPage(t, page) })
		}
	}
	c.run(t, "the runbook's switch to warn works when Helm returns", runbookSwitchesToWarn)
	t.Run("the notes say what hostNetwork needs", func(t *testing.T) {
		const cause = "With fewer such nodes than replicas"
		must(t, equal("with it",
			strings.Contains(c.installChart(t, "../config/chart", "hostNetwork: true", "--dry-run=client"), cause), true))
		must(t, equal("without",
			strings.Contains(c.installChart(t, "../config/chart", "", "--dry-run=client"), cause), false))
	})
	t.Run(uninstalls, func(t *testing.T) { c.followPage(t, uninstalls) })
}

// followPage runs a page's sh blocks, and edits values.yaml as the page says. The cluster stays as earlier pages left
// it. If the page ends with values that it does not install, the chart must still accept them.
func (c *sandboxCluster) followPage(t *testing.T, page string) {
	s := newShell(t, c)
	s.editValues(t, installedValues)
	installed := true
	for _, block := range readBlocks(t, page) {
		if block.isValues() {
			s.editValues(t, block.text)
			installed = false
		}
		for _, command := range block.commands(t) {
			if excuse(command) == "" {
				t.Logf("%s: %s\n%s", block.where, command, s.runKeepingValues(t, command))
				installed = installed || changesTheRelease.MatchString(command)
			}
		}
	}
	if !installed {
		c.installChart(t, "../config/chart", string(s.values), "--dry-run=client")
	}
}

func (c *sandboxCluster) releaseValues(t *testing.T) []byte {
	t.Helper()
	values, _, err := c.helm(t, "", "get", "values", sandbox.Name, "--namespace", sandbox.Namespace, "--output=json")
	must(t, err)
	return []byte(values)
}

var changesTheRelease = regexp.MustCompile(`^helm (install|upgrade|rollback) `)

// runKeepingValues is run. A command that changes the release must leave it with the values of values.yaml, or those
// that it reuses, and with any that it sets.
func (s *shell) runKeepingValues(t *testing.T, command string) string {
	t.Helper()
	if !changesTheRelease.MatchString(command) {
		return s.run(t, command)
	}
	want := s.values
	if strings.Contains(command, "--reuse-values") {
		want = s.cluster.releaseValues(t)
	}
	out := s.run(t, command)
	for _, assignment := range groups(`--set (\S+)`, command) {
		path, value, _ := strings.Cut(assignment, "=")
		want = mergedYAML(t, want,
			"{"+strings.ReplaceAll(path, ".", ": {")+": "+value+strings.Repeat("}", strings.Count(path, ".")+1))
	}
	if got := s.cluster.releaseValues(t); !evanphx.Equal(got, want) {
		t.Fatalf("%s\nleft the values %s, want %s", command, got, want)
	}
	return out
}

func runbookSwitchesToWarn(t *testing.T, c *sandboxCluster) {
	c.installChart(t, "../config/chart", installedValues, "--force-conflicts")
	tenant := c.addNamespace(t, sandbox.PlainNamespace("tenant"))
	c.create(t, sandbox.Grant(c.addNamespace(t, sandbox.PlainNamespace("granted")), nodeCritical, ""))
	c.waitInTable(t, "granted:"+nodeCritical, true)
	must(t, c.SyncWebhooks(t.Context()))
	wantRefusal(t, c.tryCritical(t, tenant), "no grant")
	newShell(t, c).runKeepingValues(t, docCommand(t, "docs/runbook.md", "config.priority.mode=warn"))
	must(t, c.tryCritical(t, tenant))

	c.killAll()
	c.installChart(t, "../config/chart", installedValues)
	must(t, errors.Join(c.SyncWebhooks(t.Context()), c.tryCritical(t, "granted")))
	failedClosed(t, c.tryCritical(t, tenant))
}

// shCommands returns the commands of a page's sh blocks.
func shCommands(t *testing.T, page string) (commands []string) {
	t.Helper()
	for _, block := range readBlocks(t, page) {
		commands = append(commands, block.commands(t)...)
	}
	return commands
}

// docCommand returns the first command of a page that has some text, for a test of what that command achieves.
func docCommand(t *testing.T, page, text string) string {
	t.Helper()
	commands := shCommands(t, page)
	i := slices.IndexFunc(commands, func(command string) bool { return strings.Contains(command, text) })
	if i < 0 {
		t.Fatalf("%s has no command with %q", page, text)
	}
	return commands[i]
}

// runFromRunbook runs the runbook's first command that has some text, and waits until its change to webhooks holds.
func (c *sandboxCluster) runFromRunbook(t *testing.T, text string) {
	t.Helper()
	newShell(t, c).run(t, docCommand(t, "docs/runbook.md", text))
	must(t, c.SyncWebhooks(t.Context()))
}

var (
	// commandLine is a line that a reader would type.
	commandLine = regexp.MustCompile(`(?m)^ *(\$ |(bin/)?spillway |kubectl |helm |make |go (test|run|build) ).*`)
	// bareCommand names a command and its flags, and gives them no values.
	bareCommand = regexp.MustCompile(`^(spillway [a-z-]+|helm [a-z]+|kubectl [a-z-]+( [a-z]+)?|make [a-z-]+|go [a-z]+)` +
		`( --?[a-zA-Z-]+)*$`)
)

func TestTheDocsHideNoCommand(t *testing.T) {
	excused := map[string]bool{}
	for _, page := range manualPages(t) {
		text, err := os.ReadFile("../" + page)
		must(t, err)
		blocks, prose := splitPage(page, string(text))
		for _, block := range blocks {
			switch block.language {
			case "sh", "console":
			case "", "text", "yaml", "json", "go", "promql":
				if line := commandLine.FindString(block.text); line != "" {
					t.Errorf("%s has %q in a block that no test runs", block.where, line)
				}
			default:
				t.Errorf("%s: no test knows what to do with a block of %s", block.where, block.language)
			}
		}
		for _, code := range groups("`([^`]+)`", strings.Join(strings.Fields(prose), " ")) {
			if strings.Contains(code, "--set ") || commandLine.MatchString(code) && !bareCommand.MatchString(code) {
				t.Errorf("%s has `%s` outside a block, where it is not run", page, code)
			}
		}
		for _, command := range shCommands(t, page) {
			excused[excuse(command)] = true
		}
	}
	for prefix, reason := range notRun {
		if !excused[prefix] {
			t.Errorf("no page has a command %q any more, which is excused because %s", prefix, reason)
		}
	}
}

func TestTheDocsNameRealTargetsAndTests(t *testing.T) {
	makefile, err := os.ReadFile("../Makefile")
	must(t, err)
	tests := filesEndingIn(t, "_test.go")
	for _, page := range manualPages(t) {
		text, err := os.ReadFile("../" + page)
		must(t, err)
		for _, command := range slices.Concat(shCommands(t, page), groups("`(make [^`]+)`", string(text))) {
			command, _, _ = strings.Cut(leadingVariables.ReplaceAllString(command, ""), " #")
			command, _, _ = strings.Cut(command, " >")
			var err error
			if arguments, ok := strings.CutPrefix(command, "make "); ok {
				err = checkMake(string(makefile), tests, strings.Fields(arguments))
			} else if arguments, ok := strings.CutPrefix(command, "go test "); ok {
				err = checkGoTest(tests, strings.Fields(arguments))
			}
			if err != nil {
				t.Errorf("%s: %s: %v", page, command, err)
			}
		}
	}
}

// checkMake looks for each target and variable in the Makefile, and for each benchmark in the tests.
func checkMake(makefile string, tests map[string]string, arguments []string) (err error) {
	for _, argument := range arguments {
		name, value, isVariable := strings.Cut(argument, "=")
		known := regexp.MustCompile(`(?m)^([\w/-]+ )*` + regexp.QuoteMeta(name) + `( [\w/-]+)*:`).MatchString(makefile)
		if isVariable {
			known = strings.Contains(makefile, "$("+name+")")
		}
		err = errors.Join(err, equal("the Makefile has "+name, known, true))
		if name == "BENCH" {
			err = errors.Join(err, findFunctions(tests, "..", "Benchmark", value))
		}
	}
	return err
}

// checkGoTest looks for the tests that -run selects, and for each flag among this package's.
func checkGoTest(tests map[string]string, arguments []string) (err error) {
	directory, pattern := ".", "."
	for i, argument := range arguments {
		name, _, _ := strings.Cut(strings.TrimPrefix(argument, "-"), "=")
		switch {
		case strings.HasPrefix(argument, "./"):
			directory = argument
		case argument == "-run":
			pattern = arguments[i+1]
		case strings.HasPrefix(argument, "-") && flag.Lookup(name) == nil && flag.Lookup("test."+name) == nil:
			err = errors.Join(err, fmt.Errorf("there is no flag %s", argument))
		}
	}
	return errors.Join(err, findFunctions(tests, filepath.Join("..", directory), "Test", pattern))
}

// findFunctions checks that each alternative of a pattern selects a test or a benchmark under a directory.
func findFunctions(tests map[string]string, directory, kind, pattern string) (err error) {
	var functions []string
	for path, text := range tests {
		if strings.HasPrefix(path, directory+"/") {
			functions = append(functions, groups(`\nfunc (`+kind+`\w+)\(`, text)...)
		}
	}
	for alternative := range strings.SplitSeq(strings.Trim(pattern, `'"`), "|") {
		if !slices.ContainsFunc(functions, regexp.MustCompile(alternative).MatchString) {
			err = errors.Join(err, fmt.Errorf("no %s function matches %s", kind, alternative))
		}
	}
	return err
}
