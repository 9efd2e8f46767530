package scheduler

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/spillway-k8s/spillway/config"
)

// parseArgs takes out the one key that the settings file lacks, and leaves the rest to that file's parser.
func parseArgs(args runtime.Object) (settings *config.Settings, namespace string, err error) {
	if args == nil {
		return config.Default(), "", nil
	}
	raw, ok := args.(*runtime.Unknown)
	if !ok {
		return nil, "", fmt.Errorf("got a %T, want a *runtime.Unknown", args)
	}
	var keys map[string]json.RawMessage
	if err := yaml.UnmarshalStrict(raw.Raw, &keys); err != nil {
		return nil, "", fmt.Errorf("want a mapping with the keys burst, priority and namespace: %w", err)
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if key != "burst" && key != "priority" && key != "namespace" {
			return nil, "", fmt.Errorf("unknown key %.200q: the keys are burst, priority and namespace", key)
		}
	}
	if text, ok := keys["namespace"]; ok {
		if err := json.Unmarshal(text, &namespace); err != nil {
			return nil, "", fmt.Errorf("namespace: want a string, not %.64s", text)
		}
		if problems := validation.IsDNS1123Label(namespace); namespace != "" && len(problems) > 0 {
			return nil, "", fmt.Errorf("namespace: %.64q: %s", namespace, strings.Join(problems, "; "))
		}
		delete(keys, "namespace")
	}
	rest, err := json.Marshal(keys)
	if err != nil {
		return nil, "", err
	}
	settings, err = config.Parse(rest)
	return settings, namespace, err
}
