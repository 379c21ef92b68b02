//go:build !linux

package files

import "os"

func copyInKernel(_, _ *os.File, _, _ int64) (copied int64) { return 0 }
