// Package release says which build of Orthant this is.
package release

import "runtime/debug"

// version is set by .ci/package, with the linker's -X flag.
var version string

const module = "github.com/orthant/orthant"

// Version is that of Orthant itself, also inside another program.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "unknown"
}
