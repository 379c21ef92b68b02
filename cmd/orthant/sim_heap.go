package main

import (
	"runtime/debug"

	"github.com/shirou/gopsutil/v4/mem"
)

const (
	// simGarbageRoom over the number of peers is the collector's percentage.
	simGarbageRoom = 10_000_000
	// roomiestHeap is the most that percentage may be. A joining fleet makes so much garbage that it always has this.
	roomiestHeap = 400
	// simHeapPerPeer is about the most that a simulation uses, garbage included.
	simHeapPerPeer = 200 << 10
)

// tuneHeap suits the collector to a simulation of so many peers, until restore.
// Nearly all that one allocates is garbage at once, so a roomy heap saves much of its time.
func tuneHeap(peers int, joining bool) (restore func()) {
	percent := debug.SetGCPercent(roomiestHeap)
	if !joining {
		debug.SetGCPercent(min(max(simGarbageRoom/max(peers, 1), 10), roomiestHeap))
	}
	limit := debug.SetMemoryLimit(-1)
	if memory, err := mem.VirtualMemory(); err == nil && peers > largeSim {
		room := min(limit, int64(memory.Available/5*4))
		debug.SetMemoryLimit(room)
		preferHugePages(min(room, int64(peers)*simHeapPerPeer))
	}
	return func() {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
	}
}
