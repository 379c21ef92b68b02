package files

import (
	"os"
	"syscall"
	"time"
)

func lastUse(name string) (size int64, accessed time.Time, err error) {
	info, err := os.Lstat(name)
	if err != nil {
		return 0, accessed, err
	}
	return info.Size(), time.Unix(0, info.Sys().(*syscall.Win32FileAttributeData).LastAccessTime.Nanoseconds()), nil
}
