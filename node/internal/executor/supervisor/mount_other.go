//go:build unix && !linux

package supervisor

import "syscall"

func giveNamespace(*syscall.ProcAttr) error { return syscall.ENOTSUP }

func (Mount) make() error { return syscall.ENOTSUP }
