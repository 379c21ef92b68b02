package trees

import (
	"io/fs"
	"syscall"
)

// inodeAndCtime returns an entry's inode, and when that last changed, which no command can set.
func inodeAndCtime(info fs.FileInfo) (inode uint64, changed int64) {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return 0, 0
	}
	return stat.Ino, stat.Ctimespec.Nano()
}
