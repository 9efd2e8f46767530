package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-viper/mapstructure/v2"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"
)

// override is a setting that a flag or a variable can replace.
type override struct{ key, flag, usage string }

var overrides = []override{
	{"burst.mode", "burst-mode", "enforce, warn or disabled"},
	{"burst.grace", "burst-grace", "how long a pod stays pending before it spills"},
	{"burst.waitForRoom", "burst-wait-for-room", "how long a pod waits for real room that is on its way"},
	{"burst.schedulerName", "burst-scheduler-name", "scheduler profile for opted-in pods"},
	{"burst.defaultLimit", "burst-default-limit", "cap for namespaces that set none"},
	{"burst.moveBack", "burst-move-back", "evict spilled pods when real room is free"},
	{"burst.moveBackAfter", "burst-move-back-after", "how long real room must stay free first"},
	{"burst.moveBackSurge", "burst-move-back-surge", "start a Deployment's replacement before its pod is evicted"},
	{"burst.scaleUp.mode", "burst-scale-up-mode", "enforce, warn or disabled"},
	{"burst.scaleUp.after", "burst-scale-up-after", "how long a pod runs on a virtual node before it asks for a real one"},
	{"burst.scaleUp.limit", "burst-scale-up-limit", "cap on all shadows together"},
	{"burst.failureTimeout", "burst-failure-timeout", "how long a pod may fail at its provider"},
	{"burst.stableReplicas", "burst-stable-replicas", "pods of each workload that stay off interruptible pools"},
	{"burst.teamLabel", "burst-team-label", "label of a namespace that names the team whose cost it is"},
	{"drain.mode", "drain-mode", "enforce, warn or disabled"},
	{"drain.maxWait", "drain-max-wait", "the longest that an eviction is held for the pod's replacement"},
	{"priority.mode", "priority-mode", "enforce, warn or disabled"},
	{"priority.threshold", "priority-threshold", "highest priority that needs no grant"},
	{"priority.exemptNamespaces", "priority-exempt-namespaces", "namespaces that need no grant, with commas between"},
	{"priority.grantsWhenDown", "priority-grants-when-down", "keep known grants working while no replica answers"},
	{"guards.replicaSets", "guards-replica-sets", "enforce, warn or disabled"},
	{"guards.clusterRoles", "guards-cluster-roles", "enforce, warn or disabled"},
	{"guards.secrets", "guards-secrets", "enforce, warn or disabled"},
}

// variables returns the names of the setting in the environment: after its flag, and after its key.
func (o override) variables() []string {
	name := strings.NewReplacer("-", "_", ".", "_")
	byFlag, byKey := strings.ToUpper(name.Replace(o.flag)), strings.ToUpper(name.Replace(o.key))
	return []string{"SPILLWAY_" + byFlag, "SPILLWAY_" + byKey}
}

// AddFlags adds a flag for each setting but burst.pools and burst.targets.
func AddFlags(flags *pflag.FlagSet) {
	for _, o := range overrides {
		flags.String(o.flag, "", "overrides "+o.key+": "+o.usage)
	}
	for _, name := range []string{"burst-move-back", "burst-move-back-surge", "priority-grants-when-down"} {
		flags.Lookup(name).NoOptDefVal = "true"
	}
}

// Load returns validated settings. Flags from AddFlags beat SPILLWAY_* variables, which beat the file at path.
// The path may be empty, and flags may be nil.
func Load(path string, flags *pflag.FlagSet) (*Settings, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("settings: %w", err)
	}
	return LoadData(path, data, flags)
}

// LoadData is Load for a file's contents. Errors call it by the name.
func LoadData(name string, data []byte, flags *pflag.FlagSet) (*Settings, error) {
	name = strings.TrimSpace("settings " + name)
	s, err := decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if err := checkVariables(); err != nil {
		return nil, err
	}
	s, err = layer(s, flags)
	if err != nil {
		return nil, err
	}
	if err := s.Validate(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return s, nil
}

// layer has viper put the variables and the flags over the settings of the file.
func layer(file *Settings, flags *pflag.FlagSet) (*Settings, error) {
	layers := viper.New()
	var fromFile map[string]any
	err := mapstructure.Decode(file, &fromFile)
	err = errors.Join(err, layers.MergeConfigMap(fromFile))
	for _, o := range overrides {
		err = errors.Join(err, layers.BindEnv(append([]string{o.key}, o.variables()...)...))
		if flags != nil && flags.Lookup(o.flag) != nil {
			err = errors.Join(err, layers.BindPFlag(o.key, flags.Lookup(o.flag)))
		}
	}
	var s Settings
	err = errors.Join(err, layers.Unmarshal(&s, viper.DecodeHook(fromText)))
	if bad, ok := errors.AsType[*mapstructure.DecodeError](err); ok {
		for _, o := range overrides {
			if strings.EqualFold(o.key, bad.Name()) {
				return nil, fmt.Errorf("%s (from --%s or %s): %w", o.key, o.flag, o.variables()[0], bad.Unwrap())
			}
		}
	}
	return &s, err
}

// fromText reads a flag or a variable. Viper's own hooks would read "010" as 8, and keep the spaces in "a, b".
func fromText(_, to reflect.Type, value any) (any, error) {
	text, ok := value.(string)
	switch {
	case !ok:
	case to == reflect.TypeFor[Duration]():
		var d Duration
		return &d, d.UnmarshalText([]byte(text))
	case to.Kind() == reflect.Bool:
		if b, err := strconv.ParseBool(text); err == nil {
			return b, nil
		}
		return nil, fmt.Errorf("%q is not true or false", text)
	case to.Kind() == reflect.Int32:
		if n, err := strconv.ParseInt(text, 10, 32); err == nil {
			return n, nil
		}
		return nil, fmt.Errorf("%q is not a whole number of at most 32 bits", text)
	case to.Kind() == reflect.Slice:
		return strings.Fields(strings.ReplaceAll(text, ",", " ")), nil
	}
	return value, nil
}

func readFile(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	return data, errors.Join(err, f.Close())
}

// checkVariables finds misspelt settings. It looks only under the sections, because the kubelet sets
// variables such as SPILLWAY_PORT for our own Service.
func checkVariables() error {
	sections := []string{"BURST", "DRAIN", "PRIORITY", "GUARDS"}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		section, _, _ := strings.Cut(strings.TrimPrefix(name, "SPILLWAY_"), "_")
		if !strings.HasPrefix(name, "SPILLWAY_") || !slices.Contains(sections, section) ||
			strings.Contains(name, "_SERVICE_") || strings.Contains(name, "_PORT") {
			continue
		}
		if !slices.ContainsFunc(overrides, func(o override) bool { return slices.Contains(o.variables(), name) }) {
			return fmt.Errorf("the variable %q names no setting", name)
		}
	}
	return nil
}
