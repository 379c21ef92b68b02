package presence

import (
	"io/fs"
	"syscall"
	"time"
)

func accessTime(info fs.FileInfo) time.Time {
	if stat, is := info.Sys().(*syscall.Stat_t); is {
		return time.Unix(stat.Atim.Unix())
	}
	return info.ModTime()
}
