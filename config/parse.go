package config

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"

	"github.com/goccy/go-json/jsontext"
	json "github.com/goccy/go-json/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/internal/jsonpatch/hint"
)

// maxFileSize is the size limit of a ConfigMap.
const maxFileSize = 1 << 20

// Parse reads and validates a settings file, in YAML or JSON. Keys that it leaves out keep their defaults.
func Parse(data []byte) (*Settings, error) {
	s, err := decode(data)
	if err != nil {
		return nil, err
	}
	if err := s.Validate(); err != nil {
		return nil, err
	}
	return s, nil
}

// decode does not go through viper, which would fold the case of keys and drop unknown ones that are empty.
func decode(data []byte) (*Settings, error) {
	if len(data) > maxFileSize {
		return nil, errors.New("the settings are larger than 1 MiB")
	}
	doc, err := onlyDocument(data)
	if err != nil {
		return nil, err
	}
	s := Default()
	if doc == nil {
		return s, nil
	}
	err = json.Unmarshal(doc, s, json.RejectUnknownMembers(true), json.WithUnmarshalers(lenient))
	if semantic := (*json.SemanticError)(nil); errors.As(err, &semantic) {
		return nil, describe(semantic)
	}
	return s, err
}

// onlyDocument returns the file's one document as JSON, or nil if the file is empty.
func onlyDocument(data []byte) ([]byte, error) {
	text := transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(transform.Nop))
	docs := utilyaml.NewYAMLReader(bufio.NewReader(text))
	var only []byte
	for {
		doc, err := docs.Read()
		if errors.Is(err, io.EOF) {
			return only, nil
		}
		if err != nil {
			return nil, err
		}
		switch converted, err := yaml.YAMLToJSONStrict(doc); {
		case err != nil:
			line, cause := hint.YAML(doc, err, func(text []byte) error { _, err := yaml.YAMLToJSONStrict(text); return err })
			return nil, fmt.Errorf("line %d: %s", line, cause)
		case string(converted) == "null":
		case only != nil:
			return nil, errors.New("the settings hold more than one YAML document")
		default:
			only = converted
		}
	}
}

var lenient = json.JoinUnmarshalers(
	keepOnNull[Burst](), keepOnNull[ScaleUp](), keepOnNull[bool](), keepOnNull[Priority](), keepOnNull[Guards](),
	keepOnNull[Mode](), keepOnNull[Replicas](), keepOnNull[Duration](), keepOnNull[[]string](),
	json.UnmarshalFromFunc(func(dec *jsontext.Decoder, q *Quantity) error {
		return fromNumber(dec, func(text string) error { *q = Quantity(text); return nil })
	}),
	json.UnmarshalFromFunc(func(dec *jsontext.Decoder, r *Replicas) error {
		return fromNumber(dec, func(text string) error { *r = Replicas(text); return nil })
	}),
	json.UnmarshalFromFunc(func(dec *jsontext.Decoder, d *Duration) error {
		return fromNumber(dec, func(text string) error { return d.UnmarshalText([]byte(text)) })
	}),
)

// keepOnNull lets a key with nothing under it, as when every line there is commented out, keep its default.
func keepOnNull[T any]() *json.Unmarshalers {
	return json.UnmarshalFromFunc(func(dec *jsontext.Decoder, _ *T) error {
		if dec.PeekKind() != 'n' {
			return errors.ErrUnsupported
		}
		return dec.SkipValue()
	})
}

// fromNumber hands set the text of a value that YAML took for a number, as in "maxCPU: 4" or "grace: 0".
func fromNumber(dec *jsontext.Decoder, set func(string) error) error {
	if dec.PeekKind() != '0' {
		return errors.ErrUnsupported
	}
	value, err := dec.ReadValue()
	if err != nil {
		return err
	}
	return set(string(value))
}

// describe reports a decoding error by its key, not by Go's types.
func describe(e *json.SemanticError) error {
	if e.GoType != nil && e.GoType.Kind() == reflect.Pointer {
		e.GoType = e.GoType.Elem()
	}
	switch path := hint.Path(e.JSONPointer); {
	case errors.Is(e.Err, json.ErrUnknownName):
		return fmt.Errorf("unknown key %.200q", path)
	case path == "":
		return errors.New("the settings must be a mapping with the keys burst, priority and guards")
	case e.GoType == reflect.TypeFor[Duration]():
		return fmt.Errorf("%s: %w", path, cmp.Or(e.Err, errors.New("want a duration such as 90s")))
	case e.GoType == reflect.TypeFor[Mode]():
		return fmt.Errorf("%s: want enforce, warn or disabled", path)
	case e.GoType != nil && e.GoType.Kind() == reflect.String:
		return fmt.Errorf("%s: want a string (quote it if it looks like a number, true or false)", path)
	}
	return hint.Field(e, "want")
}
