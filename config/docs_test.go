package config

import (
	"encoding/json"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/internal/testing/reference"
)

// leaves returns the values under a struct by their keys, such as "burst.scaleUp.mode".
func leaves(prefix string, section reflect.Value, found map[string]reflect.Value) map[string]reflect.Value {
	for field, value := range section.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if value.Kind() == reflect.Struct {
			leaves(prefix+name+".", value, found)
		} else {
			found[prefix+name] = value
		}
	}
	return found
}

func leavesOf(section any) map[string]reflect.Value {
	return leaves("", reflect.ValueOf(section), map[string]reflect.Value{})
}

// withValue spells a key and its value in one way, so that "1m" and "60s" compare equal.
func withValue(t *testing.T, key string, value reflect.Value) string {
	if value.Kind() == reflect.Slice && value.Len() == 0 {
		return key + ": []"
	}
	text, err := json.Marshal(value.Interface())
	if err != nil {
		t.Fatal(err)
	}
	return key + ": " + string(text)
}

func TestTheDocsListEverySettingWithItsDefault(t *testing.T) {
	defaults := leavesOf(*Default())
	var inCode, inPage []string
	for key, value := range defaults {
		inCode = append(inCode, withValue(t, key, value))
	}
	for _, row := range reference.Rows(t, "settings.md", "Setting") {
		key := strings.Trim(row.Cells["Setting"], "`")
		if _, exists := defaults[key]; !exists {
			inPage = append(inPage, key)
			continue
		}
		stated := reflect.New(defaults[key].Type())
		if err := yaml.Unmarshal([]byte(strings.Trim(row.Cells["Default"], "`")), stated.Interface()); err != nil {
			t.Errorf("the default of %s: %v", key, err)
		}
		inPage = append(inPage, withValue(t, key, stated.Elem()))
	}
	reference.Agree(t, "settings.md", inCode, inPage)
}

func TestTheDocsListEveryKeyOfPoolsAndTargets(t *testing.T) {
	var inCode, inPage []string
	for section, entry := range map[string]any{"Pools": Pool{}, "Targets": Target{}} {
		for key := range leavesOf(entry) {
			inCode = append(inCode, section+": "+key)
		}
	}
	for _, row := range reference.Rows(t, "settings.md", "Key") {
		for _, key := range row.Names("Key") {
			inPage = append(inPage, row.Section+": "+key)
		}
	}
	reference.Agree(t, "settings.md", inCode, inPage)
}

// The page gives a rule in place of a list.
func TestEverySettingHasTheFlagThatTheDocsPromise(t *testing.T) {
	var inCode, byRule []string
	for _, o := range overrides {
		inCode = append(inCode, o.key+" has --"+o.flag)
	}
	wordStart := regexp.MustCompile(`\.|([A-Z])`)
	for key := range leavesOf(*Default()) {
		if key != "burst.pools" && key != "burst.targets" {
			byRule = append(byRule, key+" has --"+strings.ToLower(wordStart.ReplaceAllString(key, "-$1")))
		}
	}
	reference.Agree(t, "settings.md", inCode, byRule)
}

func TestTheRunbookHasASectionForEachAlert(t *testing.T) {
	rules, err := os.ReadFile("chart/files/alerts.yaml")
	if err != nil {
		t.Fatal(err)
	}
	alerts := func(pattern, text string) (names []string) {
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			names = append(names, m[1])
		}
		return names
	}
	reference.Agree(t, "runbook.md", alerts(`- alert: (\w+)`, string(rules)),
		alerts(`(?m)^### (Spillway\w+)$`, reference.Page(t, "runbook.md")))
}
