//go:build unix

package files

import (
	"time"

	"golang.org/x/sys/unix"
)

func lastUse(name string) (size int64, accessed time.Time, err error) {
	var stat unix.Stat_t
	err = unix.Lstat(name, &stat)
	return stat.Size, time.Unix(stat.Atim.Unix()), err
}
