//go:build !linux && !darwin

package trees

import "io/fs"

// inodeAndCtime returns zeros here, so a change that keeps a file's size and restores its time does not show.
func inodeAndCtime(fs.FileInfo) (inode uint64, changed int64) { return 0, 0 }
