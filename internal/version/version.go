// Package version names the running build.
package version

import "runtime/debug"

// Version is stamped by the linker in release builds.
var Version string

// String returns the stamped version, else the module's, else "devel".
func String() string {
	if Version != "" {
		return Version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
