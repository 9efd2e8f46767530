package manifest

import (
	"time"

	"github.com/goccy/go-json/jsontext"
	json "github.com/goccy/go-json/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

var (
	scalars = json.JoinUnmarshalers(quantity.Unmarshaler, json.UnmarshalFunc(decodeTime))
	// lax accepts what the API server accepts. The scheme's own decoder would not name the field of a bad quantity.
	lax = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true),
		json.WithUnmarshalers(scalars))
)

// decodeTime spares the decoder that a Time's own method starts for each value.
func decodeTime(value []byte, t *metav1.Time) error {
	if jsontext.Value(value).Kind() != '"' {
		return t.UnmarshalJSON(value)
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, 32), value) // It writes invalid UTF-8 as U+FFFD.
	parsed, err := time.Parse(time.RFC3339, string(text))
	t.Time = parsed.Local()
	return err
}
