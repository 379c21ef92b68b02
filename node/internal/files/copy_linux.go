package files

import (
	"os"

	"golang.org/x/sys/unix"
)

// copyInKernel appends as much of a range as the kernel will copy by itself. The caller
// copies the rest, and so meets any real error. The offset of from does not move.
func copyInKernel(to, from *os.File, start, size int64) (copied int64) {
	for copied < size {
		offset := start + copied
		n, err := unix.CopyFileRange(int(from.Fd()), &offset, int(to.Fd()), nil, int(min(size-copied, 1<<30)), 0)
		if err != nil || n == 0 {
			break
		}
		copied += int64(n)
	}
	return copied
}
