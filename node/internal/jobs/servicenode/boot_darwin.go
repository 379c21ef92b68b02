package servicenode

import (
	"golang.org/x/sys/unix"
)

// bootID names this boot of the machine, or is empty if the system does not say.
func bootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}
