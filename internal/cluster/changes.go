package cluster

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// mostChanges bounds what is remembered while nobody takes the changes, as on a replica that does not lead.
const mostChanges = 20_000

// Changes is what has happened since they were last taken.
type Changes struct {
	// All is set if any pod may be affected. Then the rest is empty.
	All bool
	// Pods are tracked pods that came, changed or went.
	Pods sets.Set[types.NamespacedName]
	// Namespaces have changed, or their NetworkPolicies or Services have. In those of Freed, a pod may count for less
	// against caps.
	Namespaces, Freed sets.Set[string]
}

type changeLog struct {
	signal chan struct{}
	mu     sync.Mutex
	// version counts the changes.
	version uint64
	changes Changes
}

func (l *changeLog) note(record func(*Changes)) {
	defer signal(l.signal)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.version++
	c := &l.changes
	if !c.All {
		record(c)
	}
	if c.All || len(c.Pods)+len(c.Namespaces)+len(c.Freed) > mostChanges {
		*c = Changes{All: true}
	}
}

func (l *changeLog) other()                       { l.note(func(*Changes) {}) }
func (l *changeLog) all()                         { l.note(func(c *Changes) { c.All = true }) }
func (l *changeLog) pod(key types.NamespacedName) { l.note(func(c *Changes) { c.Pods.Insert(key) }) }
func (l *changeLog) namespace(name string)        { l.note(func(c *Changes) { c.Namespaces.Insert(name) }) }
func (l *changeLog) freed(namespace string)       { l.note(func(c *Changes) { c.Freed.Insert(namespace) }) }

// Changed signals that there are changes to take.
func (t *Tracker) Changed() <-chan struct{} { return t.log.signal }

// TakeChanges returns the changes, and forgets them. It has one caller.
func (t *Tracker) TakeChanges() Changes {
	t.log.mu.Lock()
	defer t.log.mu.Unlock()
	taken := t.log.changes
	t.log.changes = Changes{
		Pods: sets.New[types.NamespacedName](), Namespaces: sets.New[string](), Freed: sets.New[string](),
	}
	return taken
}

// Generation grows whenever a verdict may have changed.
func (s *State) Generation() uint64 {
	s.Room.Expire(s.Now())
	return s.Room.Fit.Generation()
}

// Version is the same for as long as nothing has changed that bears on a pod.
func (s *State) Version() uint64 {
	generation := s.Generation()
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	return generation + s.log.version
}
