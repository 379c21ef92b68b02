package socket

import (
	"os"
	"path/filepath"
)

// PrivateAncestor returns a folder on the way to a socket that only its owner may enter, or "".
func PrivateAncestor(path string) string {
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && info.Mode().Perm()&0o011 == 0 {
			return dir
		}
	}
	return ""
}
