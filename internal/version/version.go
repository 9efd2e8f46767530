// Package version says which build of Spillway this is.
package version

import "runtime/debug"

// Version is set by the linker. Left empty, Get falls back on the module's version.
var Version string

// Get returns the version to show to users.
func Get() string {
	if Version != "" {
		return Version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
