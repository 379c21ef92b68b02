// Package supervisor is the process that stands between a peer and a command.
// It is the peer's own binary, run again. It runs one command at a time, copies
// its output to files, measures it, and ends all its descendants when the
// command ends, when its time or its lease runs out, when the peer says so, or
// when the socket to the peer closes, as it does however the peer dies. Under a
// lease that allows it, the command is paused for a time in place of being ended.
//
// A new supervisor writes one byte to show that it is up. After that the peer
// sends Notes, and gets one Reply for each Request among them.
//
// The package imports little, so that Go initialises it, and the supervisor
// takes over, before many of the binary's other packages have spent any time.
package supervisor

import (
	"encoding/binary"
	"io"
	"math"
	"strings"
	"time"
)

// Grace is the usual time between asking a command's processes to end and
// killing them, and the longest once the peer or the lease is gone.
const Grace = 2 * time.Second

// A Request is one command to run. None of its strings may hold a NUL.
type Request struct {
	Program        string // absolute, or relative to Dir
	Dir            string
	Stdin          string // a file to read; empty for no input
	Stdout, Stderr string // files to append to
	Cgroup         string // the folder below which to make a cgroup, if any
	Args, Env      []string
	CPU, Mem       float64 // the cgroup's limits; 0 is none
	Timeout        time.Duration
	Grace          time.Duration // after a timeout or a Stop
	DiskPatience   time.Duration // how long output may wait for room on a full disk
	Lease          Lease
	Mounts         []Mount // only for a supervisor that was spawned to mount
	// Bubblewrap, if set, says that Program is bwrap, and holds its options.
	Bubblewrap []string
	Container  Container
}

// Container says whether a request's Program is a container runtime, and what is first in its container.
type Container uint64

// The values of Container.
const (
	NoContainer  Container = iota
	InitFirst              // a process of the runtime's, which starts the command
	CommandFirst           // the command itself
)

// A Mount shows the file or folder Source, read-only, in place of Target, which is of
// the same kind. Both paths are absolute. The mount lasts until Target is removed.
type Mount struct{ Source, Target string }

// A Note is a message from the peer. One that arrives after its command has ended is ignored.
type Note struct {
	Kind  NoteKind
	Lease Lease // for Renew
}

// NoteKind says what a Note asks for.
type NoteKind uint64

// The kinds of Note.
const (
	Start NoteKind = iota // a Request follows
	Renew                 // the lease is replaced
	Stop                  // end the command, with its grace unless it is paused
)

// An Ending is what brought a command to its end.
type Ending uint32

// The ways in which a command ends.
const (
	Finished    Ending = iota // by itself, or by a signal from elsewhere
	TimedOut                  // the timeout passed
	Stopped                   // the peer sent Stop, or the socket closed
	LeaseOver                 // the lease was not renewed in time
	OutOfMemory               // the kernel killed it
	NoStart                   // the program could not be run; see Errno
	NoSetUp                   // its input, pipes or cgroup could not be had; see Errno
	NoMount                   // a mount could not be made; see Errno
	NoOutput                  // its output could not be stored; see Errno
	NoSandbox                 // bwrap did not get as far as running it, and has printed why
)

// A Reply says how a command ended. It is sent once no process of it is left.
type Reply struct {
	Ending  Ending
	Code    uint32 // the exit code, unless Signal is set
	Signal  uint32
	Errno   uint32
	Started bool
	CPU     time.Duration
	PeakMem int64 // bytes
	Paused  time.Duration
	Ran     time.Duration // from the program's start until no process was left
}

// Every message is a fixed number of 8-byte words. Those of a request are
// followed by its strings, with NULs between them.
const (
	noteWords    = 4
	requestWords = 13
	replyWords   = 9
	fixedStrings = 6
)

func appendWords(data []byte, words ...uint64) []byte {
	for _, word := range words {
		data = binary.LittleEndian.AppendUint64(data, word)
	}
	return data
}

func readWords(from io.Reader, words []uint64) error {
	data := make([]byte, 8*len(words))
	if _, err := io.ReadFull(from, data); err != nil {
		return err
	}
	for i := range words {
		words[i] = binary.LittleEndian.Uint64(data[8*i:])
	}
	return nil
}

func appendLease(data []byte, l Lease) []byte {
	return appendWords(data, uint64(l.End), uint64(l.Clock), uint64(l.PauseFor))
}

func leaseFrom(w []uint64) Lease {
	return Lease{End: time.Duration(w[0]), Clock: Clock(w[1]), PauseFor: time.Duration(w[2])}
}

// Encode returns the note as a supervisor reads it.
func (n Note) Encode() []byte {
	return appendLease(appendWords(make([]byte, 0, 8*noteWords), uint64(n.Kind)), n.Lease)
}

// ReadNote is the inverse of Encode.
func ReadNote(from io.Reader) (Note, error) {
	var w [noteWords]uint64
	err := readWords(from, w[:])
	return Note{Kind: NoteKind(w[0]), Lease: leaseFrom(w[1:])}, err
}

// Encode returns a Start note and the request.
func (r *Request) Encode() []byte {
	all := append([]string{r.Program, r.Dir, r.Stdin, r.Stdout, r.Stderr, r.Cgroup}, r.Args...)
	for _, m := range r.Mounts {
		all = append(all, m.Source, m.Target)
	}
	body := strings.Join(append(append(all, r.Bubblewrap...), r.Env...), "\x00")
	data := append(make([]byte, 0, 8*(noteWords+requestWords)+len(body)), Note{Kind: Start}.Encode()...)
	data = appendWords(data, uint64(len(body)), uint64(len(r.Args)), math.Float64bits(r.CPU), math.Float64bits(r.Mem),
		uint64(r.Timeout), uint64(r.Grace), uint64(r.DiskPatience), uint64(len(r.Mounts)), uint64(len(r.Bubblewrap)), uint64(r.Container))
	return append(appendLease(data, r.Lease), body...)
}

// ReadRequest reads what follows a Start note. It trusts its input, which only
// the parent process can write.
func ReadRequest(from io.Reader) (*Request, error) {
	var w [requestWords]uint64
	if err := readWords(from, w[:]); err != nil {
		return nil, err
	}
	body := make([]byte, w[0])
	if _, err := io.ReadFull(from, body); err != nil {
		return nil, err
	}
	s := strings.Split(string(body), "\x00")
	args, rest := s[fixedStrings:][:w[1]], s[fixedStrings+w[1]:]
	mounts := make([]Mount, w[7])
	for i := range mounts {
		mounts[i], rest = Mount{Source: rest[0], Target: rest[1]}, rest[2:]
	}
	return &Request{
		Program: s[0], Dir: s[1], Stdin: s[2], Stdout: s[3], Stderr: s[4], Cgroup: s[5],
		Args: args, Bubblewrap: rest[:w[8]:w[8]], Env: rest[w[8]:], Mounts: mounts,
		CPU: math.Float64frombits(w[2]), Mem: math.Float64frombits(w[3]),
		Timeout: time.Duration(w[4]), Grace: time.Duration(w[5]), DiskPatience: time.Duration(w[6]),
		Container: Container(w[9]), Lease: leaseFrom(w[10:]),
	}, nil
}

// Encode returns the reply as the peer reads it.
func (r Reply) Encode() []byte {
	var started uint64
	if r.Started {
		started = 1
	}
	return appendWords(make([]byte, 0, 8*replyWords),
		uint64(r.Ending), uint64(r.Code), uint64(r.Signal), uint64(r.Errno), started, uint64(r.CPU), uint64(r.PeakMem), uint64(r.Paused), uint64(r.Ran))
}

// ReadReply is the inverse of Encode.
func ReadReply(from io.Reader) (Reply, error) {
	var w [replyWords]uint64
	err := readWords(from, w[:])
	return Reply{
		Ending: Ending(w[0]), Code: uint32(w[1]), Signal: uint32(w[2]), Errno: uint32(w[3]),
		Started: w[4] != 0, CPU: time.Duration(w[5]), PeakMem: int64(w[6]), Paused: time.Duration(w[7]), Ran: time.Duration(w[8]),
	}, err
}
