package apiserver

import (
	"bytes"
	"context"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/kubernetes/pkg/api/legacyscheme"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// table stands in for etcd, for one resource.
type table struct {
	// Interface is nil: lists and watches do not go through a registry, which calls only the methods below.
	storage.Interface
	server  *Server
	kind    schema.GroupVersionKind
	attrs   storage.AttrFunc
	rows    map[string]*row
	journal journal
}

// row is one version of an object, and never changes.
type row struct {
	data []byte
	// object is decoded from data, so that its times are cut to seconds as a client's are.
	object history.Object
	fields fields.Set
}

func (r *row) matches(s *selection) bool {
	return r != nil && (s.namespace == "" || s.namespace == r.object.GetNamespace()) &&
		s.labels.Matches(labels.Set(r.object.GetLabels())) && s.fields.Matches(r.fields)
}

func (*table) Versioner() storage.Versioner { return storage.APIObjectVersioner{} }
func (*table) ReadinessCheck() error        { return nil }

func (t *table) row(key string) *row {
	t.server.mu.Lock()
	defer t.server.mu.Unlock()
	return t.rows[key]
}

// load gives a registry its own copy of a row, in the internal version.
func (r *row) load(into runtime.Object) error {
	return legacyscheme.Scheme.Convert(r.object.DeepCopyObject(), into, nil)
}

func (t *table) Get(_ context.Context, key string, _ storage.GetOptions, out runtime.Object) error {
	current := t.row(key)
	if current == nil {
		return storage.NewKeyNotFoundError(key, 0)
	}
	return current.load(out)
}

func (t *table) Create(ctx context.Context, key string, object, out runtime.Object, _ uint64) error {
	stored, err := t.swap(ctx, key, nil, object, false)
	if err != nil {
		return err
	}
	if stored == nil {
		return storage.NewKeyExistsError(key, 0)
	}
	return stored.load(out)
}

func (t *table) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, _ runtime.Object) error {
	for {
		current, object := t.row(key), newInternal(t.kind)
		if current == nil && !ignoreNotFound {
			return storage.NewKeyNotFoundError(key, 0)
		}
		if current != nil {
			if err := current.load(object); err != nil {
				return err
			}
		}
		if err := preconditions.Check(key, object); err != nil {
			return err
		}
		version, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64) // none is zero
		updated, _, err := update(object, storage.ResponseMeta{ResourceVersion: version})
		if err != nil {
			return err
		}
		stored, err := t.swap(ctx, key, current, updated, false)
		if err != nil {
			return err
		}
		if stored != nil {
			return stored.load(out)
		}
	}
}

func (t *table) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, _ runtime.Object, _ storage.DeleteOptions) error {
	for {
		current := t.row(key)
		if current == nil {
			return storage.NewKeyNotFoundError(key, 0)
		}
		if err := current.load(out); err != nil {
			return err
		}
		if err := preconditions.Check(key, out); err != nil {
			return err
		}
		if err := validate(ctx, out); err != nil {
			return err
		}
		if last, err := t.swap(ctx, key, current, out, true); last != nil || err != nil {
			return err
		}
	}
}

// swap stores or removes an object, and returns its last row. It returns nil if the key's row is no longer current.
func (t *table) swap(
	ctx context.Context, key string, current *row, internal runtime.Object, remove bool,
) (*row, error) {
	_, fieldSet, err := t.attrs(internal)
	if err != nil {
		return nil, err
	}
	object, err := toVersioned(internal, t.kind)
	if err != nil {
		return nil, err
	}
	s := t.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.rows[key] != current {
		return nil, nil
	}
	if current != nil && !remove {
		object.SetResourceVersion(current.object.GetResourceVersion())
		if data, err := runtime.Encode(protobuf.Serializer, object); err != nil || bytes.Equal(data, current.data) {
			return current, err
		}
	}
	object.SetResourceVersion(strconv.FormatUint(s.version+1, 10))
	next := &row{fields: fieldSet}
	next.data, err = runtime.Encode(protobuf.Serializer, object)
	if err != nil {
		return nil, err
	}
	next.object, err = decode(next.data, t.kind)
	if err != nil {
		return nil, err
	}
	s.version++
	e := &entry{
		Change: history.Change{At: time.Now(), Call: callOf(ctx)}, version: s.version, before: current, data: next.data,
	}
	if current != nil {
		e.Old = current.object
	}
	if remove {
		delete(t.rows, key)
	} else {
		t.rows[key], e.after, e.New = next, next, next.object
	}
	t.journal.add(e)
	s.journal.add(e)
	return next, nil
}
