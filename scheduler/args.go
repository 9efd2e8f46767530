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

type arguments struct {
	settings    *config.Settings
	namespace   string
	scoreSpread bool
}

const argumentKeys = "burst, priority, namespace and scoreSpread"

// parseArgs takes out the keys that the settings file lacks, and leaves the rest to that file's parser.
func parseArgs(args runtime.Object) (parsed arguments, err error) {
	if args == nil {
		return arguments{settings: config.Default()}, nil
	}
	raw, ok := args.(*runtime.Unknown)
	if !ok {
		return parsed, fmt.Errorf("got a %T, want a *runtime.Unknown", args)
	}
	var keys map[string]json.RawMessage
	if err := yaml.UnmarshalStrict(raw.Raw, &keys); err != nil {
		return parsed, fmt.Errorf("want a mapping with the keys %s: %w", argumentKeys, err)
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		switch text := keys[key]; key {
		case "burst", "priority":
			continue
		case "namespace":
			parsed.namespace, err = parseNamespace(text)
		case "scoreSpread":
			if json.Unmarshal(text, &parsed.scoreSpread) != nil {
				err = fmt.Errorf("scoreSpread: want true or false, not %.64s", text)
			}
		default:
			err = fmt.Errorf("unknown key %.200q: the keys are %s", key, argumentKeys)
		}
		if err != nil {
			return parsed, err
		}
		delete(keys, key)
	}
	rest, err := json.Marshal(keys)
	if err != nil {
		return parsed, err
	}
	parsed.settings, err = config.Parse(rest)
	return parsed, err
}

func parseNamespace(text json.RawMessage) (namespace string, _ error) {
	if err := json.Unmarshal(text, &namespace); err != nil {
		return "", fmt.Errorf("namespace: want a string, not %.64s", text)
	}
	if problems := validation.IsDNS1123Label(namespace); namespace != "" && len(problems) > 0 {
		return "", fmt.Errorf("namespace: %.64q: %s", namespace, strings.Join(problems, "; "))
	}
	return namespace, nil
}
