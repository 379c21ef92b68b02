//go:build !linux

package mesh

func delayAcks(uintptr) {}
