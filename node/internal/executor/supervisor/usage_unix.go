//go:build unix

package supervisor

import (
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The memory of a command's processes is added up often at first, then less.
const (
	shortestSampleGap = 100 * time.Millisecond
	longestSampleGap  = 2 * time.Second
	// sampleRest is the least pause after a sample, as a multiple of the CPU
	// time that it took: the kernel needs long to count a very large process.
	// By the wall clock, one sample held up on a busy machine would end the sampling.
	sampleRest = 50
)

// usage measures a command. The kernel reports the CPU time of every process
// that is reaped, but the memory of only the largest. So the sum over processes
// that run side by side is sampled, which a short command never lives to see.
type usage struct {
	cpu     time.Duration
	largest int64 // the peak of the largest single process

	began    time.Time
	sampleAt time.Time
	// A sample can block in the kernel, so it runs apart from the loop that keeps the deadlines.
	resting  atomic.Bool
	together atomic.Int64 // the largest sum so far
}

func (u *usage) begin(now time.Time) { u.began, u.sampleAt = now, now.Add(shortestSampleGap) }

// add counts a reaped process, with the descendants that it reaped itself.
func (u *usage) add(reaped *syscall.Rusage) {
	u.cpu += time.Duration(reaped.Utime.Nano() + reaped.Stime.Nano())
	u.largest = max(u.largest, int64(reaped.Maxrss)*maxrssUnit) //nolint:unconvert // 32 bits on some systems
}

func (u *usage) peak() int64 { return max(u.largest, u.together.Load()) }

// sample starts a measurement if one is due.
func (u *usage) sample(now time.Time, wrappers int) {
	if now.Before(u.sampleAt) {
		return
	}
	u.sampleAt = now.Add(min(max(shortestSampleGap, now.Sub(u.began)/8), longestSampleGap))
	if u.resting.Swap(true) {
		return
	}
	go func() {
		time.Sleep(sampleRest * cpuTimeOf(func() { u.addUp(wrappers) }))
		u.resting.Store(false)
	}()
}

func (u *usage) addUp(wrappers int) {
	known := u.together.Load()
	if sum := memoryTogether(known, wrappers); sum > known {
		// A child that has yet to exec shows its parent's memory as its
		// own, so a new peak counts only if it is seen twice.
		u.together.Store(max(known, min(sum, memoryTogether(known, wrappers))))
	}
}

// cpuTimeOf does the work, and returns the CPU time that it took.
func cpuTimeOf(work func()) time.Duration {
	runtime.LockOSThread() // the clock is the thread's
	defer runtime.UnlockOSThread()
	before := readClock(unix.CLOCK_THREAD_CPUTIME_ID)
	work()
	return readClock(unix.CLOCK_THREAD_CPUTIME_ID) - before
}
