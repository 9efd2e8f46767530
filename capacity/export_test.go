package capacity

import "github.com/spillway-k8s/spillway/internal/room"

// Room lets tests count what the public names do not show.
func (x *Index) Room() *room.Index { return x.room }
