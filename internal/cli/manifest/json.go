package manifest

import (
	"bytes"
	"errors"
	"time"

	commonjson "github.com/go-json-experiment/json"
	commontext "github.com/go-json-experiment/json/jsontext"
	"github.com/goccy/go-json/jsontext"
	json "github.com/goccy/go-json/v2"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/jsonpatch/hint"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// This JSON library has the API of the one that the rest of Spillway uses, and decodes a pod in half the time.

var (
	scalars = json.JoinUnmarshalers(json.UnmarshalFunc(decodeQuantity), json.UnmarshalFunc(decodeTime))
	// lax accepts what the API server accepts. The scheme's own decoder would not name the field of a bad quantity.
	lax = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true),
		json.WithUnmarshalers(scalars))
)

func decodeQuantity(value []byte, q *resource.Quantity) (err error) {
	*q, err = quantity.FromJSON(byte(jsontext.Value(value).Kind()), unquoted(value))
	return err
}

// decodeTime spares the decoder that a Time's own method starts for each value.
func decodeTime(value []byte, t *metav1.Time) error {
	switch jsontext.Value(value).Kind() {
	case 'n':
		*t = metav1.Time{}
		return nil
	case '"':
		parsed, err := time.Parse(time.RFC3339, unquoted(value))
		t.Time = parsed.Local()
		return err
	}
	return t.UnmarshalJSON(value)
}

// unquoted returns a value that is no string as it is.
func unquoted(value []byte) string {
	if bytes.HasPrefix(value, []byte{'"'}) {
		value, _ = jsontext.AppendUnquote(make([]byte, 0, 32), value) // It writes invalid UTF-8 as U+FFFD.
	}
	return string(value)
}

func fieldPath(at jsontext.Pointer) string { return hint.Path(commontext.Pointer(at)) }

// fieldError puts a decoding error in terms of the file.
func fieldError(err error) error {
	e, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	return hint.Field(&commonjson.SemanticError{
		JSONPointer: commontext.Pointer(e.JSONPointer), JSONKind: commontext.Kind(e.JSONKind),
		JSONValue: commontext.Value(e.JSONValue), GoType: e.GoType, Err: e.Err,
	}, "expected")
}
