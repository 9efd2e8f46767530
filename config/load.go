package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"
)

// override is a setting that a flag or a variable can replace.
type override struct {
	key, flag, usage string
	set              func(s *Settings, text string) error
}

var overrides = []override{
	{"burst.mode", "burst-mode", "enforce, warn or disabled",
		text(func(s *Settings) *Mode { return &s.Burst.Mode })},
	{"burst.grace", "burst-grace", "how long a pod stays pending before it spills",
		duration(func(s *Settings) *Duration { return &s.Burst.Grace })},
	{"burst.schedulerName", "burst-scheduler-name", "scheduler profile for opted-in pods",
		text(func(s *Settings) *string { return &s.Burst.SchedulerName })},
	{"burst.defaultLimit", "burst-default-limit", "cap for namespaces that set none",
		text(func(s *Settings) *string { return &s.Burst.DefaultLimit })},
	{"burst.moveBack", "burst-move-back", "evict spilled pods when real room is free", setMoveBack},
	{"burst.moveBackAfter", "burst-move-back-after", "how long real room must stay free first",
		duration(func(s *Settings) *Duration { return &s.Burst.MoveBackAfter })},
	{"burst.failureTimeout", "burst-failure-timeout", "how long a pod may fail at its provider",
		duration(func(s *Settings) *Duration { return &s.Burst.FailureTimeout })},
	{"priority.mode", "priority-mode", "enforce, warn or disabled",
		text(func(s *Settings) *Mode { return &s.Priority.Mode })},
	{"priority.threshold", "priority-threshold", "highest priority that needs no grant", setThreshold},
	{"priority.exemptNamespaces", "priority-exempt-namespaces", "namespaces that need no grant, with commas between", setExempt},
	{"guards.replicaSets", "guards-replica-sets", "enforce, warn or disabled",
		text(func(s *Settings) *Mode { return &s.Guards.ReplicaSets })},
	{"guards.clusterRoles", "guards-cluster-roles", "enforce, warn or disabled",
		text(func(s *Settings) *Mode { return &s.Guards.ClusterRoles })},
	{"guards.secrets", "guards-secrets", "enforce, warn or disabled",
		text(func(s *Settings) *Mode { return &s.Guards.Secrets })},
}

func text[T ~string](field func(*Settings) *T) func(*Settings, string) error {
	return func(s *Settings, text string) error { *field(s) = T(text); return nil }
}

func duration(field func(*Settings) *Duration) func(*Settings, string) error {
	return func(s *Settings, text string) error { return field(s).UnmarshalText([]byte(text)) }
}

func setMoveBack(s *Settings, text string) (err error) {
	if s.Burst.MoveBack, err = strconv.ParseBool(text); err != nil {
		return fmt.Errorf("%q is not true or false", text)
	}
	return nil
}

func setThreshold(s *Settings, text string) error {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return fmt.Errorf("%q is not a whole number of at most 32 bits", text)
	}
	s.Priority.Threshold = int32(n)
	return nil
}

func setExempt(s *Settings, text string) error {
	s.Priority.ExemptNamespaces = strings.Fields(strings.ReplaceAll(text, ",", " "))
	return nil
}

// variables returns the names of the setting in the environment: after its flag, and after its key.
func (o override) variables() []string {
	name := strings.NewReplacer("-", "_", ".", "_")
	return []string{"SPILLWAY_" + strings.ToUpper(name.Replace(o.flag)), "SPILLWAY_" + strings.ToUpper(name.Replace(o.key))}
}

// AddFlags adds a flag for each setting but burst.targets.
func AddFlags(flags *pflag.FlagSet) {
	for _, o := range overrides {
		flags.String(o.flag, "", "overrides "+o.key+": "+o.usage)
	}
	flags.Lookup("burst-move-back").NoOptDefVal = "true"
}

// Load returns validated settings. Flags from AddFlags beat SPILLWAY_* variables, which beat the file at path.
// The path may be empty, and flags may be nil.
func Load(path string, flags *pflag.FlagSet) (*Settings, error) {
	s, err := readFile(path)
	if err != nil {
		return nil, err
	}
	if err := checkVariables(); err != nil {
		return nil, err
	}
	layers := viper.New()
	for _, o := range overrides {
		err := layers.BindEnv(append([]string{o.key}, o.variables()...)...)
		if flags != nil && flags.Lookup(o.flag) != nil {
			err = errors.Join(err, layers.BindPFlag(o.key, flags.Lookup(o.flag)))
		}
		if err == nil && layers.IsSet(o.key) {
			err = o.set(s, layers.GetString(o.key))
		}
		if err != nil {
			return nil, fmt.Errorf("%s (from --%s or %s): %w", o.key, o.flag, o.variables()[0], err)
		}
	}
	if err := s.Validate(); err != nil {
		return nil, fmt.Errorf("%s: %w", strings.TrimSpace("settings "+path), err)
	}
	return s, nil
}

func readFile(path string) (*Settings, error) {
	if path == "" {
		return Default(), nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("settings: %w", err)
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err = errors.Join(err, f.Close()); err != nil {
		return nil, fmt.Errorf("settings: %w", err)
	}
	s, err := decode(data)
	if err != nil {
		return nil, fmt.Errorf("settings %s: %w", path, err)
	}
	return s, nil
}

// checkVariables finds misspelt settings. It looks only under the three sections, because the kubelet sets
// variables such as SPILLWAY_PORT for our own Service.
func checkVariables() error {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		section, _, _ := strings.Cut(strings.TrimPrefix(name, "SPILLWAY_"), "_")
		if !strings.HasPrefix(name, "SPILLWAY_") || !slices.Contains([]string{"BURST", "PRIORITY", "GUARDS"}, section) ||
			strings.Contains(name, "_SERVICE_") || strings.Contains(name, "_PORT") {
			continue
		}
		if !slices.ContainsFunc(overrides, func(o override) bool { return slices.Contains(o.variables(), name) }) {
			return fmt.Errorf("the variable %q names no setting", name)
		}
	}
	return nil
}
