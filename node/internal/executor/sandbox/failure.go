package sandbox

import (
	"errors"
	"os"
	"strings"
	"syscall"
)

// ReadFailure reads what bubblewrap printed when it did not start a command.
// ofProgram means that the sandbox was made, and the command's program could not be run in it.
func ReadFailure(stderr string) (ofProgram bool, err error) {
	const highestErrno = 133
	text := strings.TrimSpace(stderr)
	if strings.HasPrefix(text, "bwrap: execvp ") {
		for errno := syscall.Errno(1); errno <= highestErrno; errno++ {
			if strings.HasSuffix(strings.ToLower(text), ": "+strings.ToLower(errno.Error())) {
				return true, errno
			}
		}
		return true, errors.New(text)
	}
	if strings.HasPrefix(text, "bwrap: Exceeded maximum number of arguments") {
		return true, syscall.E2BIG
	}
	if text == "" {
		text = "bwrap ended without a word"
	}
	line, _, _ := strings.Cut(text, "\n")
	return false, errors.New(line)
}

// Remedy says how to mend what kept the sandbox from working.
func Remedy(failure error) string {
	return remedy(failure, func(name string) string {
		value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/")) // few kernels have them all
		return strings.TrimSpace(string(value))
	})
}

func remedy(failure error, sysctl func(name string) string) string {
	const lasting = "`, and keep the setting in a file in /etc/sysctl.d"
	// The failure may be a running peer's, which arrives as text.
	says := func(text string) bool { return strings.Contains(failure.Error(), text) }
	switch {
	case says(errNotLinux.Error()):
		return "run this peer on Linux, or with --sandbox=false if every user may have all the rights of the peer's"
	case says(errNotInstalled.Error()):
		return "install the package bubblewrap, as with `sudo apt install bubblewrap`"
	case says("cannot share"):
		return "change --share"
	case says("Unknown option"):
		return "install bubblewrap 0.8 or later; conda-forge has it for older systems"
	case says("setuid"):
		return "use a bwrap that is not setuid, and allow user namespaces"
	case sysctl("user.max_user_namespaces") == "0":
		return "user namespaces are off: run `sudo sysctl user.max_user_namespaces=15000" + lasting
	case sysctl("kernel.unprivileged_userns_clone") == "0":
		return "user namespaces are off: run `sudo sysctl kernel.unprivileged_userns_clone=1" + lasting
	case sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor forbids user namespaces: put `abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` " +
			"in /etc/apparmor.d/bwrap, and run `sudo systemctl reload apparmor`"
	}
	return "let the peer make user namespaces and mount /proc in them: a container's default profile forbids that, " +
		"as do RestrictNamespaces=, ProtectKernelTunables=, ProtectKernelLogs= and SystemCallFilter= in a systemd unit"
}
