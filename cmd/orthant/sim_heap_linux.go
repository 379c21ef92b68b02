package main

import (
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// preferHugePages marks so much of the heap's address space, and leaves it unused.
// A large simulation touches memory at random, and much of its time would go on page tables.
func preferHugePages(size int64) {
	_ = unix.Madvise(make([]byte, size), unix.MADV_HUGEPAGE) // only a hint
	debug.FreeOSMemory()
}
