package mesh

import "golang.org/x/sys/unix"

// delayAcks lets acknowledgements ride on answers from the start. Linux begins a
// connection by sending each in a packet of its own, which doubles a handshake's.
func delayAcks(socket uintptr) {
	_ = unix.SetsockoptInt(int(socket), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0)
}
