package explain

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/cli/manifest"
	"github.com/spillway-k8s/spillway/internal/cli/source"
	"github.com/spillway-k8s/spillway/internal/cluster"
)

// Copy is the copy of a cluster that explain predicts on, for a command that goes on from there.
type Copy struct {
	State *cluster.State
	// KnownKinds holds the kinds of which every object is known.
	KnownKinds sets.Set[string]
	world      *world
}

// NewCopy reads a cluster, but for its pending pods. It shows see each object first, which may change it.
func NewCopy(
	ctx context.Context, c *source.Cluster, opts Options, extra []source.Want, see func(manifest.Object),
) (*Copy, error) {
	w := newWorld(c, opts)
	if err := w.load(ctx, extra, see); err != nil {
		return nil, err
	}
	return &Copy{State: w.state, KnownKinds: w.knownKinds, world: w}, nil
}

// PlacePending lets the schedulers and the leader deal with the pending pods, and returns those as they end up.
func (c *Copy) PlacePending() (pods []*cluster.Pod) {
	c.world.addQueue()
	c.world.playQueue()
	for _, queued := range c.world.queued {
		if pod := c.State.Pod(queued.Key); pod != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}
