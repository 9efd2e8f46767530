package events

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spillway-k8s/spillway/internal/testing/reference"
)

const ownSource = "internal/events/events.go"

func TestTheDocsListEveryEvent(t *testing.T) {
	sources := reference.Sources(t)
	constructors := map[string]func(string) Kind{"normal": normal, "warning": warning}
	var inCode, inPage []string
	for _, m := range regexp.MustCompile(`(\w+) += (\w+)\("(\w+)"\)`).FindAllStringSubmatch(sources[ownSource], -1) {
		name, kind := m[1], constructors[m[2]](m[3])
		inCode = append(inCode, kind.reason+", of the type "+kind.eventType)

		use, used := regexp.MustCompile(`\bevents\.`+name+`\b`), false
		for _, text := range sources {
			used = used || strings.Contains(text, "events."+name) && use.MatchString(text)
		}
		if !used {
			t.Errorf("nothing records %s", name)
		}
	}
	for _, row := range reference.Rows(t, "events.md", "Event") {
		inPage = append(inPage, strings.Trim(row.Cells["Event"], "`")+", of the type "+row.Cells["Type"])
	}
	reference.Agree(t, "events.md", inCode, inPage)
}

func TestNoEventBypassesTheList(t *testing.T) {
	direct := regexp.MustCompile(`\.(Annotated)?Eventf\(.*`)
	for path, text := range reference.Sources(t) {
		for _, call := range direct.FindAllString(text, -1) {
			// The plugin names its events after a blocker's reason, and docs/reasons.md lists those.
			ofPlugin := strings.HasPrefix(path, "scheduler/") && strings.Contains(call, ".Kind.Reason()")
			if path != ownSource && !ofPlugin {
				t.Errorf("%s records an event that is no Kind: %s", path, call)
			}
		}
	}
}
