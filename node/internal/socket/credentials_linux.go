package socket

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

var errNoCredentials error

func peerUID(fd uintptr) (uint32, error) {
	credentials, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	if fmt.Sprint(credentials.Uid) == strangersUID() {
		return 0, errors.New("the peer runs in a user namespace, where all logins from outside look alike")
	}
	return credentials.Uid, nil
}

// strangersUID is what the kernel calls every uid that this process's user namespace lacks. It is empty if that lacks none.
var strangersUID = sync.OnceValue(func() string {
	mapping, err := os.ReadFile("/proc/self/uid_map")
	if err != nil || slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"}) {
		return ""
	}
	overflow, err := os.ReadFile("/proc/sys/kernel/overflowuid")
	if err != nil {
		return "65534"
	}
	return strings.TrimSpace(string(overflow))
})
