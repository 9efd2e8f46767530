package manifest

import (
	"bytes"
	"errors"

	json "github.com/goccy/go-json/v2"
	lru "github.com/hashicorp/golang-lru/v2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Nearly all of a dump is pods in a list, so those have a shorter way.

var (
	podType    = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	podOptions = json.JoinOptions(lax,
		json.WithUnmarshalers(json.JoinUnmarshalers(scalars, json.UnmarshalFunc(shareResources))))

	// resourceLists are by their text. A pod has about ten, which would be a third of its memory, and few differ.
	resourceLists, _ = lru.New[string, v1.ResourceList](4096) // The size is valid.
)

// decodePod returns nil unless the text is a well-formed Pod that says so at its start. It spares the pass that learns
// an object's kind.
func decodePod(text []byte) *v1.Pod {
	if !bytes.Contains(text[:min(len(text), 128)], []byte(`"Pod"`)) {
		return nil
	}
	pod := &v1.Pod{}
	if json.Unmarshal(text, pod, podOptions) != nil || pod.TypeMeta != podType {
		return nil
	}
	return pod
}

func shareResources(text []byte, list *v1.ResourceList) error {
	const longest = 1 << 10
	if *list != nil || len(text) > longest {
		return errors.New("a list of resources is repeated, or too long to keep")
	}
	key := string(text)
	if known, ok := resourceLists.Get(key); ok {
		*list = known
		return nil
	}
	if err := json.Unmarshal(text, list, lax); err != nil {
		return err
	}
	resourceLists.Add(key, *list)
	return nil
}
