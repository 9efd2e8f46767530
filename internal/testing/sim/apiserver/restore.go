package apiserver

import (
	"context"
	"fmt"
	"path"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/kubernetes/pkg/api/legacyscheme"

	"github.com/spillway-k8s/spillway/internal/testing/sim/history"
)

// Restore stores an object as a restore of etcd does: with its UID, dates and status, and with no admission.
func (s *Server) Restore(ctx context.Context, object history.Object) error {
	kind := object.GetObjectKind().GroupVersionKind()
	name, _ := meta.UnsafeGuessKindToResource(kind)
	resource := s.resources[name]
	if resource == nil {
		return fmt.Errorf("the kind %q is not served", kind)
	}
	internal := newInternal(kind)
	if err := legacyscheme.Scheme.Convert(object.DeepCopyObject(), internal, nil); err != nil {
		return err
	}
	ctx = apirequest.WithUser(ctx, &user.DefaultInfo{Name: history.Administrator})
	ctx = apirequest.WithRequestInfo(ctx, &apirequest.RequestInfo{Verb: "create", Resource: name.Resource})
	key := path.Join("/", name.Resource, object.GetNamespace(), object.GetName())
	return resource.Create(ctx, key, internal, newInternal(kind), 0)
}
