package sim

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// Backup is a part of another cluster's etcd.
type Backup struct {
	// RestoredAt is the date at which the clock starts, since the objects hold deadlines and certificates.
	RestoredAt time.Time
	// Objects must name their kinds. A node with sandbox.VirtualTaint is a virtual one.
	Objects []client.Object
}

// restore must come before any controller starts, or that would act on half of a backup.
func (c *Cluster) restore() {
	if c.opts.Backup == nil {
		return
	}
	for _, object := range c.opts.Backup.Objects {
		node, isNode := object.(*v1.Node)
		if isNode && slices.Contains(node.Spec.Taints, sandbox.VirtualTaint) {
			c.MarkVirtual(node.Name)
		}
		c.must(c.api.Restore(c.life, object))
	}
}
