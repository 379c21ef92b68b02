package supervisor

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/orthant/orthant/node/internal/cgroup"
)

// A bubblewrap is the two files through which a supervisor talks to bwrap, which keeps both from the command.
// Options go in a file because they hold the command's environment, and every login can read a process's arguments.
type bubblewrap struct{ options, status int }

// newBubblewrap adds the files to a request's arguments. They must follow the process's first three.
func newBubblewrap(request *Request, group cgroup.Group) (b *bubblewrap, err error) {
	if err := dropRights(); err != nil {
		return nil, err
	}
	options := request.Bubblewrap
	if group != "" {
		// Runtimes size their heaps and pools by the limits that they find there.
		options = append(options, "--ro-bind", string(group), "/sys/fs/cgroup")
	}
	b = &bubblewrap{options: -1, status: -1}
	if b.options, err = unix.MemfdCreate("options", unix.MFD_CLOEXEC); err == nil {
		_, err = unix.Pwrite(b.options, []byte(strings.Join(options, "\x00")+"\x00"), 0)
	}
	if err == nil {
		b.status, err = unix.MemfdCreate("status", unix.MFD_CLOEXEC)
	}
	if err != nil {
		b.close()
		return nil, err
	}
	request.Args = slices.Insert(request.Args, 1, "--args", "3", "--json-status-fd", "4")
	return b, nil
}

func (b *bubblewrap) files() []uintptr { return []uintptr{uintptr(b.options), uintptr(b.status)} }

func (b *bubblewrap) close() {
	syscall.Close(b.options)
	syscall.Close(b.status)
}

// settle turns a reply about bwrap into one about its command. bwrap ends with an exit code even if the command was
// killed by a signal, or never started.
func (b *bubblewrap) settle(reply *Reply, buffer []byte) {
	const signalled, lastSignal = 128, 64
	switch ran := strings.Contains(b.readStatus(buffer), `"exit-code"`); {
	case reply.Signal != 0:
	case !ran && reply.Ending == Finished:
		reply.Ending, reply.Started = NoSandbox, false
	case reply.Code > signalled && reply.Code <= signalled+lastSignal:
		reply.Code, reply.Signal = 0, reply.Code-signalled
	}
}

// watchInit returns a descriptor that is readable once the sandbox's init has ended, or -1. That is the last of its processes to end.
func (b *bubblewrap) watchInit(buffer []byte) int {
	_, rest, _ := strings.Cut(b.readStatus(buffer), `"child-pid": `)
	number, _, _ := strings.Cut(rest, ",")
	pid, err := strconv.Atoi(number)
	// If bwrap has reaped it, the number may be another's, but then nothing is left to wait for.
	if err == nil {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			return fd
		}
	}
	return -1
}

func (b *bubblewrap) readStatus(buffer []byte) string {
	n, _ := unix.Pread(b.status, buffer, 0)
	return string(buffer[:max(0, n)])
}

// signal reaches the processes in the sandbox, and reports whether there are any. It spares the wrappers, which report on the command.
func (*bubblewrap) signal(wrappers int, signals ...syscall.Signal) (found bool) {
	all := tree()
	inside := all[min(wrappers, len(all)):]
	signalEach(inside, signals...)
	return len(inside) > 0
}

// dropRights gives up what a command would inherit and bubblewrap cannot take away. It holds for good, on
// the one thread from which a supervisor forks, so such a supervisor runs no command without a sandbox.
var dropRights = sync.OnceValue(func() error {
	return cmp.Or(closeInherited(), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), forbidKeyrings(), scopeAbstractSockets())
})

// closeInherited keeps from commands the descriptors that whatever started the peer left open.
func closeInherited() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	return err
}

// forbidKeyrings fails add_key, request_key and keyctl, which have consecutive numbers. No namespace
// separates the kernel's keyrings, and they may hold the Kerberos tickets of the peer's user.
func forbidKeyrings() error {
	const (
		numberAt, archAt = 0, 4
		x32              = 0x40000000
		load, equal      = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	)
	filter := []unix.SockFilter{}
	for _, calls := range [...]struct{ arch, first uint32 }{
		{unix.AUDIT_ARCH_X86_64, 248}, {unix.AUDIT_ARCH_I386, 286}, {unix.AUDIT_ARCH_AARCH64, 217}, {unix.AUDIT_ARCH_ARM, 309},
		{unix.AUDIT_ARCH_RISCV64, 217}, {unix.AUDIT_ARCH_LOONGARCH64, 217}, {unix.AUDIT_ARCH_PPC64LE, 269}, {unix.AUDIT_ARCH_S390X, 278},
	} {
		filter = append(filter,
			unix.SockFilter{Code: load, K: archAt},
			unix.SockFilter{Code: equal, K: calls.arch, Jf: 5},
			unix.SockFilter{Code: load, K: numberAt},
			unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: ^uint32(x32)},
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: calls.first, Jf: 2},
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K, K: calls.first + 2, Jt: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Without the flag, older kernels slow the command down against speculation.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&program)))
	if runtime.KeepAlive(filter); errno != 0 {
		return errno
	}
	return nil
}

// ScopesAbstractSockets reports whether the kernel can keep a command from the sockets that have a name and no file.
// They belong to the network, which a command shares with its machine.
func ScopesAbstractSockets() bool {
	const firstWithScopes = 6 // Linux 6.12
	landlock, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && landlock >= firstWithScopes
}

func scopeAbstractSockets() error {
	if !ScopesAbstractSockets() {
		return nil
	}
	rules := unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&rules)), unsafe.Sizeof(rules), 0)
	if errno == 0 {
		_, _, errno = unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0)
		syscall.Close(int(fd))
	}
	if errno != 0 {
		return errno
	}
	return nil
}
