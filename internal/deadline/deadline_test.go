package deadline_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/spillway-k8s/spillway/internal/deadline"
	"github.com/spillway-k8s/spillway/internal/timing"
)

func TestQueueAgreesWithAMap(t *testing.T) {
	for seed := range uint64(20) {
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(1000, 0)
		var queue deadline.Queue[int]
		var timers [16]deadline.Timer[int]
		model := map[int]time.Time{}
		for step := range 500 {
			i := random.IntN(len(timers))
			switch random.IntN(4) {
			case 0, 1:
				model[i] = now.Add(time.Duration(random.IntN(12)-2) * time.Second)
				queue.Set(&timers[i], i, model[i])
			case 2:
				delete(model, i)
				queue.Stop(&timers[i])
			case 3:
				now = now.Add(time.Duration(random.IntN(2)) * time.Second)
				got, due := queue.Pop(now)
				first := now.Add(time.Hour)
				for _, at := range model {
					first = timing.Sooner(first, at)
				}
				if due == first.After(now) || due && !model[got].Equal(first) {
					t.Fatalf("seed %d, step %d, at %v: got %d and %t of %v", seed, step, now, got, due, model)
				}
				if due {
					delete(model, got)
				}
			}
		}
	}
}

func TestAFarTimeIsNotDue(t *testing.T) {
	var queue deadline.Queue[string]
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	queue.Set(&deadline.Timer[string]{}, "far", now.Add(math.MaxInt64))
	if got, due := queue.Pop(now); due {
		t.Errorf("%q is due", got)
	}
}
