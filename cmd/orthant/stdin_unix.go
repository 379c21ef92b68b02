//go:build unix

package main

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// isSpent reports, without reading it, whether a pipe is empty and has no writer. `make -j` gives such a one to all its jobs but the first.
func isSpent(pipe io.Reader) bool {
	file, isFile := pipe.(*os.File)
	if !isFile {
		return false
	}
	polled := []unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLIN}}
	_, err := unix.Poll(polled, 0)
	return err == nil && polled[0].Revents == unix.POLLHUP
}
