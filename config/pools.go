package config

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spillway-k8s/spillway/internal/fit"
	"github.com/spillway-k8s/spillway/internal/tier/provider"
)

// mostPools leaves the engine one for the nodes that match none.
const mostPools = fit.MostPools - 1

func (p *problems) pools(burst *Burst) {
	if _, err := burst.StableReplicas.Of(0); err != nil {
		p.add("burst.stableReplicas", "%w", err)
	}
	if len(burst.Pools) > mostPools {
		p.add("burst.pools", "there are %d, and at most %d are allowed", len(burst.Pools), mostPools)
		return
	}
	for i := range burst.Pools {
		pool, key := &burst.Pools[i], fmt.Sprintf("burst.pools[%d]", i)
		var found problems
		found.pool(key, pool)
		if slices.ContainsFunc(burst.Pools[:i], func(o Pool) bool { return o.Name == pool.Name }) {
			found.add(key+".name", "%.64q is used twice", pool.Name)
		}
		if pool.Preset == "" && strings.TrimSpace(pool.NodeSelector) == "" && i < len(burst.Pools)-1 {
			found.add(key, "with no preset and no nodeSelector it takes every node, so it must be the last")
		}
		for _, err := range found {
			*p = append(*p, fmt.Errorf("%w (the pool %.64q)", err, pool.Name))
		}
	}
}

func (p *problems) pool(key string, pool *Pool) {
	p.check(key+".name", pool.Name, validation.IsDNS1123Label(pool.Name))
	if pool.Preset != "" && pool.Preset != provider.Spot {
		p.add(key+".preset", "%.64q is not %s", pool.Preset, provider.Spot)
	}
	requirements, err := labels.ParseToRequirements(pool.NodeSelector)
	compares := func(r labels.Requirement) bool {
		return r.Operator() == selection.GreaterThan || r.Operator() == selection.LessThan
	}
	if err != nil {
		p.add(key+".nodeSelector", "%.100q is not a label selector such as karpenter.sh/capacity-type=reserved",
			pool.NodeSelector)
	} else if slices.ContainsFunc(requirements, compares) {
		p.add(key+".nodeSelector", "%.100q compares numbers, which a pool's selector cannot", pool.NodeSelector)
	}
	for i := range pool.Tolerations {
		p.toleration(fmt.Sprintf("%s.tolerations[%d]", key, i), &pool.Tolerations[i])
	}
	p.price(key+".price", pool.Price)
}
