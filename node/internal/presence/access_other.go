//go:build !linux

package presence

import (
	"io/fs"
	"time"
)

// accessTime is never reached, since NewSensor refuses this system.
func accessTime(info fs.FileInfo) time.Time { return info.ModTime() }
