// Package hint rewrites the errors of the JSON and YAML libraries for whoever wrote the settings or the manifest.
// docs/cli.md promises the line and the field at fault, and the libraries give neither in a form that a user can read.
package hint

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/goccy/go-json/jsontext"
	json "github.com/goccy/go-json/v2"
)

// Template is the remark on YAML that has "{{" in it.
const Template = " (if this is a template, render it first)"

var yamlPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// YAML returns the line at fault in a text on which parse gave err, and the cause. The libraries name the line where
// the enclosing block began, or none, so it searches on from there for the fewest lines that fail in the same way.
func YAML(text []byte, err error, parse func([]byte) error) (line int, cause string) {
	lines := bytes.SplitAfter(text, []byte{'\n'})
	match := yamlPrefix.FindStringSubmatch(err.Error())
	if match != nil {
		line, _ = strconv.Atoi(match[1]) // 0 if it names none.
	}
	first := min(max(line, 1), len(lines))
	line = first + sort.Search(len(lines)-first, func(i int) bool {
		again := parse(bytes.Join(lines[:first+i], nil))
		return again != nil && again.Error() == err.Error()
	})
	suspects := slices.Concat(lines[:1], lines[max(line-2, 0):line])
	return line, yamlPrefix.ReplaceAllString(err.Error(), "") + likelyMistake(suspects)
}

// likelyMistake names a mistake in these lines that a reader cannot see, or would not suspect.
func likelyMistake(lines [][]byte) string {
	for _, line := range slices.Backward(lines) {
		content := bytes.TrimLeft(line, " \t")
		switch {
		case bytes.ContainsRune(line, 0):
			return " (save the file as UTF-8)"
		case bytes.Contains(line, []byte("{{")):
			return Template
		case bytes.ContainsRune(line[:len(line)-len(content)], '\t'):
			return " (indent with spaces, not tabs)"
		case bytes.HasPrefix(content, []byte("```")):
			return " (remove the Markdown fence)"
		case bytes.HasPrefix(content, []byte("//")):
			return ` (neither JSON nor YAML has "//" comments)`
		case bytes.ContainsRune(line, '\u00a0'):
			return " (this line or one before has a no-break space)"
		}
	}
	return ""
}

// Path writes /spec/containers/0/name as spec.containers[0].name. Of a very deep path it gives the start.
func Path(at jsontext.Pointer) string {
	const deepest = 30
	var path strings.Builder
	depth := 0
	for token := range at.Tokens() {
		depth++
		if depth > deepest {
			path.WriteString("...")
			break
		}
		if _, err := strconv.Atoi(token); err == nil {
			path.WriteString("[" + token + "]")
		} else {
			path.WriteString("." + token)
		}
	}
	return strings.TrimPrefix(path.String(), ".")
}

var (
	wanted = map[reflect.Kind]string{reflect.String: "text", reflect.Bool: "true or false", reflect.Slice: "a list",
		reflect.Int32: "a whole number of at most 32 bits", reflect.Int64: "a whole number of at most 64 bits",
		reflect.Map: "a mapping", reflect.Struct: "a mapping"}
	found = map[jsontext.Kind]string{'"': "text", '0': "a number", 't': "a boolean", 'f': "a boolean",
		'{': "a mapping", '[': "a list"}
)

// Field reports a decoding error by the file's fields, not by Go's types, as in
// "spec.ports: <verb> a list, found text".
func Field(err error, verb string) error {
	e, ok := errors.AsType[*json.SemanticError](err)
	if !ok || e.GoType == nil {
		return err
	}
	path, want := Path(e.JSONPointer), wanted[e.GoType.Kind()]
	switch {
	case want == "" || e.Err != nil && e.GoType.Kind() == reflect.Struct: // A type that decodes itself has said why.
		return fmt.Errorf("%s: %w", path, cmp.Or(e.Err, err))
	case len(e.JSONValue) > 0:
		return fmt.Errorf("%s: %s %s, found %.40s", path, verb, want, e.JSONValue)
	case want == "text" && e.JSONKind != '{' && e.JSONKind != '[':
		return fmt.Errorf("%s: %s text, found %s: put it in quotes", path, verb, found[e.JSONKind])
	}
	return fmt.Errorf("%s: %s %s, found %s", path, verb, want, found[e.JSONKind])
}
