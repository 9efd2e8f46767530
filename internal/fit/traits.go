package fit

import (
	"slices"
	"strings"
	"unique"
)

// traits is all that the constraints of other pods see of a pod. It is interned, so replicas share one.
type traits = unique.Handle[traitsText]

type traitsText struct {
	namespace    string
	labels       packedLabels
	antiAffinity termList
}

func traitsOf(namespace string, labels map[string]string, antiAffinity termList) traits {
	keys, text := make([]string, 0, 16), make([]byte, 0, 512)
	for key := range labels {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	for _, key := range keys {
		text = append(append(append(append(text, key...), 0), labels[key]...), 0)
	}
	return unique.Make(traitsText{namespace, packedLabels(text), antiAffinity})
}

// packedLabels has each key and each value before a zero byte, which no label holds. It is a labels.Labels.
type packedLabels string

func (p *packedLabels) Lookup(key string) (string, bool) {
	for rest := string(*p); rest != ""; {
		var name, value string
		name, rest, _ = strings.Cut(rest, "\x00")
		value, rest, _ = strings.Cut(rest, "\x00")
		if name == key {
			return value, true
		}
	}
	return "", false
}

func (p *packedLabels) Has(key string) bool   { _, ok := p.Lookup(key); return ok }
func (p *packedLabels) Get(key string) string { value, _ := p.Lookup(key); return value }
