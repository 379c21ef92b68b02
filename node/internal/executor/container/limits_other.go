//go:build !linux

package container

func ownLimits() []string { return nil }
