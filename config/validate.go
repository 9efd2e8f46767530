package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/quantity"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// problems collects every bad value, so that one run names them all.
type problems []error

func (p *problems) add(key, format string, args ...any) {
	*p = append(*p, fmt.Errorf(key+": "+format, args...))
}

func (p *problems) check(key, value string, complaints []string) {
	if len(complaints) > 0 {
		p.add(key, "%.100q: %s", value, complaints[0])
	}
}

func (p *problems) mode(key string, m Mode) {
	if m != Enforce && m != Warn && m != Disabled {
		p.add(key, "%.64q is not enforce, warn or disabled", m)
	}
}

func (p *problems) cap(key, text string) {
	if _, err := quantity.ParseCap(text); text != "" && err != nil {
		p.add(key, "%w", err)
	}
}

func (p *problems) price(key, text string) {
	if _, err := quantity.ParsePrice(text); text != "" && err != nil {
		p.add(key, "%w", err)
	}
}

// Validate returns an error that names each bad value by its key.
func (s *Settings) Validate() error {
	var p problems
	p.mode("burst.mode", s.Burst.Mode)
	p.mode("drain.mode", cmp.Or(s.Drain.Mode, Disabled))
	p.mode("priority.mode", s.Priority.Mode)
	p.mode("guards.replicaSets", s.Guards.ReplicaSets)
	p.mode("guards.clusterRoles", s.Guards.ClusterRoles)
	p.mode("guards.secrets", s.Guards.Secrets)
	p.cap("burst.defaultLimit", s.Burst.DefaultLimit)
	p.mode("burst.scaleUp.mode", cmp.Or(s.Burst.ScaleUp.Mode, Disabled))
	p.cap("burst.scaleUp.limit", s.Burst.ScaleUp.Limit)
	if name := s.Burst.SchedulerName; name != "" {
		p.check("burst.schedulerName", name, validation.IsDNS1123Subdomain(name))
	}
	if key := s.Burst.TeamLabel; key != "" {
		p.check("burst.teamLabel", key, validation.IsQualifiedName(key))
	}
	if s.Priority.Threshold < 0 {
		p.add("priority.threshold", "%d is negative: pods with no class have priority 0, and no grant can name them",
			s.Priority.Threshold)
	}
	for i, name := range s.Priority.ExemptNamespaces {
		p.check(fmt.Sprintf("priority.exemptNamespaces[%d]", i), name, validation.IsDNS1123Label(name))
	}
	p.pools(&s.Burst)
	for i, t := range s.Burst.Targets {
		key := fmt.Sprintf("burst.targets[%d]", i)
		if slices.ContainsFunc(s.Burst.Targets[:i], func(o Target) bool { return o.Name == t.Name }) {
			p.add(key+".name", "%.64q is used twice", t.Name)
		}
		p.target(key, &t)
	}
	return errors.Join(p...)
}

func (p *problems) target(key string, t *Target) {
	p.check(key+".name", t.Name, validation.IsDNS1123Label(t.Name))
	if t.Preset != "" && provider.Named(t.Preset) == nil {
		p.add(key+".preset", "%.64q is not one of %s", t.Preset, strings.Join(provider.Names(), ", "))
	}
	switch selector, err := labels.Parse(t.NodeSelector); {
	case err != nil:
		p.add(key+".nodeSelector", "%.100q is not a label selector such as type=virtual-kubelet", t.NodeSelector)
	case t.Preset == "" && selector.Empty():
		p.add(key, "needs a preset or a nodeSelector")
	case t.NodeSelector != "" && selector.Matches(labels.Set{}):
		p.add(key+".nodeSelector", "%.100q requires no label, so it would take real nodes for virtual ones", t.NodeSelector)
	}
	for i := range t.Tolerations {
		p.toleration(fmt.Sprintf("%s.tolerations[%d]", key, i), &t.Tolerations[i])
	}
	p.cap(key+".limit", t.Limit)
	p.price(key+".price", t.Price)
	p.rounding(key+".rounding", t.Rounding)
	p.features(key+".allow", t.Allow)
	p.features(key+".deny", t.Deny)
	for _, name := range t.Allow {
		if slices.Contains(t.Deny, name) {
			p.add(key, "%.64q is both allowed and denied", name)
		}
	}
	p.size(key+".maxCPU", t.MaxCPU)
	p.size(key+".maxMemory", t.MaxMemory)
	p.count(key+".maxContainers", t.MaxContainers)
	p.count(key+".maxVolumes", t.MaxVolumes)
	p.pairs(key+".labels", t.Labels, validation.IsValidLabelValue)
	p.pairs(key+".annotations", t.Annotations, func(string) []string { return nil })
}

// toleration repeats the API server's rules: a toleration that it refuses would refuse the whole pod.
func (p *problems) toleration(key string, t *v1.Toleration) {
	if t.Key == "" {
		p.add(key+".key", "is empty, which would tolerate every taint of the real nodes too")
	} else {
		p.check(key+".key", t.Key, validation.IsQualifiedName(t.Key))
	}
	p.check(key+".value", t.Value, validation.IsValidLabelValue(t.Value))
	if !slices.Contains([]v1.TolerationOperator{"", v1.TolerationOpEqual, v1.TolerationOpExists}, t.Operator) {
		p.add(key+".operator", "%.64q is not Equal or Exists", t.Operator)
	}
	if t.Operator == v1.TolerationOpExists && t.Value != "" {
		p.add(key+".value", "must be empty when the operator is Exists")
	}
	effects := []v1.TaintEffect{"", v1.TaintEffectNoSchedule, v1.TaintEffectPreferNoSchedule, v1.TaintEffectNoExecute}
	if !slices.Contains(effects, t.Effect) {
		p.add(key+".effect", "%.64q is not NoSchedule, PreferNoSchedule or NoExecute", t.Effect)
	}
	if t.TolerationSeconds != nil && t.Effect != v1.TaintEffectNoExecute {
		p.add(key+".tolerationSeconds", "needs the effect NoExecute")
	}
}

func (p *problems) rounding(key, text string) {
	steps, err := quantity.ParseCap(text)
	otherResource := func(b quantity.Bound) bool { return b.Name != v1.ResourceCPU && b.Name != v1.ResourceMemory }
	if text != "" && (err != nil || slices.ContainsFunc(steps, otherResource)) {
		p.add(key, "%.100q is not steps of cpu and memory, such as cpu=1,memory=1Gi", text)
	}
}

func (p *problems) features(key string, list []string) {
	for i, name := range list {
		if !slices.Contains(provider.Features(), name) {
			p.add(fmt.Sprintf("%s[%d]", key, i), "%.64q is not one of %s", name, strings.Join(provider.Features(), ", "))
		}
	}
}

func (p *problems) size(key string, text Quantity) {
	if text == "" {
		return
	}
	if q, err := quantity.Parse(string(text)); err != nil {
		p.add(key, "%w", err)
	} else if q.Sign() < 0 {
		p.add(key, "%s is negative", text)
	}
}

func (p *problems) count(key string, n *int32) {
	if n != nil && *n < 0 {
		p.add(key, "%d is negative", *n)
	}
}

func (p *problems) pairs(key string, list []string, checkValue func(string) []string) {
	for i, pair := range list {
		key := fmt.Sprintf("%s[%d]", key, i)
		name, value, ok := strings.Cut(pair, "=")
		switch {
		case !ok:
			p.add(key, "%.100q is not key=value", pair)
		case strings.HasPrefix(name, names.Prefix):
			p.add(key, "names under %s are Spillway's own", names.Prefix)
		default:
			p.check(key, name, validation.IsQualifiedName(name))
			p.check(key, value, checkValue(value))
		}
	}
}
