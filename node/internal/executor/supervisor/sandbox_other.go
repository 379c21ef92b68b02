//go:build !linux

package supervisor

// ScopesAbstractSockets is false where there is no sandbox.
func ScopesAbstractSockets() bool { return false }
