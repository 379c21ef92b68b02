package supervisor

import (
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// namespaceVariable tells a supervisor that it has a mount namespace of its own.
const namespaceVariable = "ORTHANT_MOUNT_NAMESPACE"

// giveNamespace has a supervisor born in its own mount namespace. An ordinary user may mount
// only in a user namespace too. There the user stays itself, and has the one capability needed.
func giveNamespace(attributes *syscall.ProcAttr) error {
	attributes.Env = append(attributes.Env, namespaceVariable+"=1")
	sys := attributes.Sys
	sys.Cloneflags = unix.CLONE_NEWNS
	if user, group := os.Geteuid(), os.Getegid(); user != 0 {
		sys.Cloneflags |= unix.CLONE_NEWUSER
		sys.UidMappings = []syscall.SysProcIDMap{{ContainerID: user, HostID: user, Size: 1}}
		sys.GidMappings = []syscall.SysProcIDMap{{ContainerID: group, HostID: group, Size: 1}}
		sys.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
	}
	return nil
}

// prepareNamespace must succeed before any mount, or the whole machine might see it.
// Capabilities belong to a thread, and a supervisor mounts and forks only on its first.
var prepareNamespace = sync.OnceValue(func() error {
	if os.Getenv(namespaceVariable) == "" {
		return syscall.EPERM
	}
	// A slave sends no mount out, and still takes in those of the machine, such as automounts.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil || os.Geteuid() == 0 {
		return err
	}
	// What is not inheritable is not ambient either, so no command gets it.
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return unix.Capset(&header, &sets[0])
})

// make mounts m, and nothing ever unmounts it. The kernel drops a mount when the peer, outside the namespace, removes
// its target. That works wherever the command has moved the folders above it.
func (m Mount) make() error {
	if err := prepareNamespace(); err != nil {
		return err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(m.Source, &disk); err != nil {
		return err
	}
	if m.Source == m.Target && disk.Flags&unix.ST_RDONLY != 0 {
		return nil // it was made for an earlier command
	}
	if err := unix.Mount(m.Source, m.Target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	// A remount clears the flags that it does not repeat, which a user namespace forbids.
	kept := uintptr(disk.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
	return unix.Mount("", m.Target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|kept, "")
}
