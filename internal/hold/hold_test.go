package hold_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/hold"
	"github.com/spillway-k8s/spillway/internal/names"
)

// modelHold is a hold in a plain list, which has the oldest first. id is what it keeps.
type modelHold struct {
	id    int
	owner hold.Owner
	until time.Time
}

type model struct {
	holds []modelHold
	ended []int
}

func (m *model) endAll(matches func(modelHold) bool) {
	m.holds = slices.DeleteFunc(m.holds, func(h modelHold) bool {
		if matches(h) {
			m.ended = append(m.ended, h.id)
		}
		return matches(h)
	})
}

// oldest returns zero for an owner with no hold.
func (m *model) oldest(owner hold.Owner) (id int) {
	if i := slices.IndexFunc(m.holds, func(h modelHold) bool { return h.owner == owner }); i >= 0 {
		return m.holds[i].id
	}
	return 0
}

func (m *model) expire(now time.Time) {
	isDue := func(h modelHold) bool { return !h.until.IsZero() && !h.until.After(now) }
	for i, h := range m.holds {
		if isDue(h) {
			m.holds[i].until = renewal(h.id, now)
		}
	}
	m.endAll(isDue)
}

// renewal prolongs some holds, and not for ever.
func renewal(id int, now time.Time) time.Time {
	if (int64(id)+now.Unix())%3 == 0 {
		return now.Add(2 * time.Second)
	}
	return now
}

func idOf(h *hold.Hold[int]) int {
	if h == nil {
		return 0
	}
	return h.Keeps
}

func TestTableAgreesWithAList(t *testing.T) {
	owners := []hold.Owner{hold.ForPod("shop", "web"), hold.ForPod("other", "web"), hold.ForNext("shop", "web")}
	for seed := range uint64(20) {
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(1000, 0)
		var want model
		var ended []int
		table := hold.Table[int]{
			Ended: func(h *hold.Hold[int]) { ended = append(ended, h.Keeps) },
			Renew: func(h *hold.Hold[int], now time.Time) time.Time { return renewal(h.Keeps, now) },
		}
		for id := 1; id < 400; id++ {
			owner := owners[random.IntN(len(owners))]
			switch random.IntN(8) {
			case 0:
				oldest := want.oldest(owner)
				want.endAll(func(h modelHold) bool { return h.id == oldest })
				got := idOf(table.End(owner))
				if got != oldest {
					t.Fatalf("seed %d, step %d: ended %d, want %d", seed, id, got, oldest)
				}
			case 1:
				want.endAll(func(h modelHold) bool { return h.id%4 == id%4 })
				table.EndAll(func(h *hold.Hold[int]) bool { return h.Keeps%4 == id%4 })
			case 2, 3:
				now = now.Add(time.Second)
				want.expire(now)
				table.Expire(now)
			default:
				until := now.Add(time.Duration(random.IntN(6)) * time.Second)
				if id%5 == 0 {
					until = hold.Never
				}
				want.holds = append(want.holds, modelHold{id, owner, until})
				table.Add(owner, hold.Everyone, id, until)
			}
			slices.Sort(ended)
			slices.Sort(want.ended)
			if !slices.Equal(ended, want.ended) {
				t.Fatalf("seed %d, step %d: %v have ended, want %v", seed, id, ended, want.ended)
			}
			if listed := len(slices.Collect(table.All)); listed != len(want.holds) || table.Len() != listed {
				t.Fatalf("seed %d, step %d: %d of %d holds, want %d", seed, id, listed, table.Len(), len(want.holds))
			}
			if got := idOf(table.Of(owner)); got != want.oldest(owner) {
				t.Fatalf("seed %d, step %d: the oldest is %d, want %d", seed, id, got, want.oldest(owner))
			}
		}
	}
}

func TestATokenNamesOnePodsHold(t *testing.T) {
	ownerOf := func(namespace, prefix, name, token string) hold.Owner {
		meta := metav1.ObjectMeta{Namespace: namespace, GenerateName: prefix, Name: name}
		meta.Annotations = map[string]string{names.Claim: token}
		return hold.ForToken(&v1.Pod{ObjectMeta: meta})
	}
	tokenless := ownerOf("shop", "web-", "", "")
	admitted := tokenless.WithToken("t")
	if stored := ownerOf("shop", "web-", "web-x7k2p", "t"); stored != admitted {
		t.Errorf("once it has a name, the pod is %v and not %v", stored, admitted)
	}
	if tokenless.HasToken() || !admitted.HasToken() {
		t.Error("HasToken is wrong")
	}
	for name, other := range map[string]hold.Owner{
		"another token":     ownerOf("shop", "web-", "", "u"),
		"another namespace": ownerOf("other", "web-", "", "t"),
		"another name":      ownerOf("shop", "api-", "", "t"),
		"a stored pod":      hold.ForPod("shop", "web-"),
		"a group":           hold.ForNext("shop", "web-"),
	} {
		if other == admitted || other == tokenless {
			t.Errorf("%s is the same owner", name)
		}
	}
	if own, all := admitted.ScopeFor(false), admitted.ScopeFor(true); own != "shop" || all != hold.Everyone {
		t.Errorf("the scopes are %q and %q", own, all)
	}
}
