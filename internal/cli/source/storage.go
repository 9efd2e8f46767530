package source

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spillway-k8s/spillway/internal/fit"
)

// StorageWants are the kinds that pods' volumes depend on.
var StorageWants = []Want{
	{Kind: "PersistentVolume", Optional: true}, {Kind: "PersistentVolumeClaim", Optional: true},
	{Kind: "StorageClass", Optional: true}, {Kind: "CSINode", Optional: true},
	{Kind: "CSIDriver", Optional: true}, {Kind: "VolumeAttachment", Optional: true},
}

// NoteStorageRead takes the kinds of which every object has been fed.
func NoteStorageRead(index *fit.Index, known sets.Set[string]) {
	if known.Has("PersistentVolume") {
		index.StorageListed(fit.PersistentVolumes)
	}
	if known.Has("CSINode") {
		index.StorageListed(fit.CSINodes)
	}
}
