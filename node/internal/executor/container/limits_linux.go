package container

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ownLimits keeps root's Podman to the peer's limits. It would raise them, and fail where even root may not.
func ownLimits() []string {
	var files, processes unix.Rlimit
	text, _ := os.ReadFile("/proc/sys/kernel/pid_max") // Podman lowers its own limit to this
	pids, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	if os.Geteuid() != 0 || err != nil || unix.Getrlimit(unix.RLIMIT_NOFILE, &files) != nil || unix.Getrlimit(unix.RLIMIT_NPROC, &processes) != nil {
		return nil
	}
	return []string{fmt.Sprint("--ulimit=nofile=", files.Max), fmt.Sprint("--ulimit=nproc=", min(processes.Max, pids))}
}
