package watch

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// One follows an object by its name, which RBAC can allow for that name alone, until ctx ends. It calls see with each
// version, and with nil whenever it finds that there is none.
func One[T object](
	ctx context.Context, client cache.Getter, resource string, key types.NamespacedName, example T, see func(T),
) {
	var none T
	gone, listed := func(T) { see(none) }, func(all []T) { see(append(all, none)[0]) }
	f := newFeed(time.Now, client, resource, example, sink[T, T]{see, gone, whole[T], listed})
	f.namespace, f.selector = key.Namespace, fields.OneTermEqualSelector(metav1.ObjectNameField, key.Name)
	f.run(ctx)
}
