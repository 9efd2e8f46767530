package main

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestADayFollowsItsSeed(t *testing.T) {
	for seed := range uint64(50) {
		d := newDay(seed, 3)
		if !slices.Equal(d.steps, newDay(seed, 3).steps) || slices.Equal(d.steps, newDay(seed+1, 3).steps) {
			t.Fatalf("seed %d does not decide the day", seed)
		}
		counts, spiking := map[happening]int{}, ""
		for _, s := range d.steps {
			counts[s.what]++
			if s.what != scale {
				continue
			}
			if spiking != "" && spiking != s.name {
				t.Errorf("seed %d: spikes of %s and %s overlap", seed, spiking, s.name)
			}
			spiking = strings.TrimPrefix(s.name, spiking) // empty once it ends
		}
		if counts[scale] != 18 || counts[rollout] != 6 || counts[drain] != 1 || d.steps[len(d.steps)-1].at > d.length-lull {
			t.Errorf("seed %d: a day of %s has %v", seed, d.length, counts)
		}
	}
}

func TestADaysTotals(t *testing.T) {
	steady := func(setup string, s sample, bought int) dayResult {
		end := sample{at: 10 * time.Second, waiting: 99}
		return dayResult{setup, []sample{s, end}, bought}
	}
	results := []dayResult{
		steady("alone", sample{waiting: 20, nodes: 2}, 2),
		steady("always", sample{virtualCores: 8}, 0),
		steady("<loop>", sample{waiting: 1, virtualCores: 2}, 0),
	}
	var out strings.Builder
	if err := printDay(&out, results); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(out.String()), " ") + drawDay(results, 10*time.Second)
	for _, want := range []string{
		"| alone | 200 (100.0%) | 0 (0.0%) | 60 | 2 |", "| <loop> | 10 (5.0%) | 20 (25.0%) | 0 | 0 |", "&lt;loop&gt;",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in\n%s", want, got)
		}
	}
}
