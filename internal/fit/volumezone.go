package fit

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// This file mirrors the scheduler's VolumeZone filter. A node with any label for a zone or a region must agree with
// each such label of a volume. Where it lacks the old form of one, today's stands in.

var zoneLabels = [...]struct{ key, today string }{
	{v1.LabelTopologyZone, v1.LabelTopologyZone}, {v1.LabelTopologyRegion, v1.LabelTopologyRegion},
	{v1.LabelFailureDomainBetaZone, v1.LabelTopologyZone}, {v1.LabelFailureDomainBetaRegion, v1.LabelTopologyRegion},
}

// volumeZones is a volume's labels as node affinity. plain is what a new node needs of it.
type volumeZones struct{ exact, plain selection }

// zonesOf returns nil for a volume with no such label.
func zonesOf(pv *v1.PersistentVolume) *volumeZones {
	var plain, unlabelled v1.NodeSelectorTerm
	terms := []v1.NodeSelectorTerm{{}}
	for _, label := range zoneLabels {
		lacks := v1.NodeSelectorRequirement{Key: label.key, Operator: v1.NodeSelectorOpDoesNotExist}
		unlabelled = withRequirements(unlabelled, lacks)
		zones := strings.Split(pv.Labels[label.key], "__")
		if slices.Contains(zones, "") { // the scheduler ignores it
			continue
		}
		zones = slices.DeleteFunc(zones, func(zone string) bool { return validation.IsValidLabelValue(zone) != nil })
		agrees := v1.NodeSelectorRequirement{Key: label.key, Operator: v1.NodeSelectorOpIn, Values: zones}
		agreesToday := v1.NodeSelectorRequirement{Key: label.today, Operator: v1.NodeSelectorOpIn, Values: zones}
		plain = withRequirements(plain, agreesToday)
		var longer []v1.NodeSelectorTerm
		for _, term := range terms {
			longer = append(longer, withRequirements(term, agrees))
			if label.key != label.today {
				longer = append(longer, withRequirements(term, lacks, agreesToday))
			}
		}
		terms = longer
	}
	if plain.MatchExpressions == nil {
		return nil
	}
	return &volumeZones{exact: anyOf(append(terms, unlabelled)...), plain: anyOf(plain)}
}

func withRequirements(term v1.NodeSelectorTerm, more ...v1.NodeSelectorRequirement) v1.NodeSelectorTerm {
	return v1.NodeSelectorTerm{MatchExpressions: slices.Concat(term.MatchExpressions, more)}
}

func anyOf(terms ...v1.NodeSelectorTerm) selection {
	return newSelection("", nil, &v1.NodeSelector{NodeSelectorTerms: terms})
}
