package socket

import "golang.org/x/sys/unix"

var errNoCredentials error

func peerUID(fd uintptr) (uint32, error) {
	credentials, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return credentials.Uid, nil
}
