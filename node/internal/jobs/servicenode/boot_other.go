//go:build !darwin

package servicenode

import (
	"os"
	"strings"
)

// bootID names this boot of the machine, or is empty if the system does not say.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
