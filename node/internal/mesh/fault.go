package mesh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multistream"

	"github.com/orthant/orthant/node/internal/files"
)

// ErrRefused matches a dial that shows the peer's process to be gone, and not
// merely slow or cut off. An address refuses if its host answers that nothing
// listens, or another peer answers. That is proof at the address where the peer
// was last reached, or at all of its addresses together. An address that leads
// back to the dialling machine is left out, unless the peer runs there.
var ErrRefused = errors.New("the peer is not there")

// FixDescriptors is the remedy for a process that runs out of file descriptors.
const FixDescriptors = "raise the limit with `ulimit -n`, or LimitNOFILE in a systemd unit"

// A Fault is the reason why a dial failed. The order matters: of the faults at several addresses, the greatest is
// reported.
type Fault int

// The faults that a dial tells apart.
const (
	NoAddress     Fault = iota // no usable address is known
	NoAnswer                   // no route, or silence
	Mute                       // the host accepted the connection, but no program spoke
	NotListening               // the host refused the connection
	WrongSwarmKey              // something spoke, but no handshake followed
	WrongPeer                  // a peer with another ID answered
	Denied                     // the swarm keys agree, but one end does not take the other for a member
	NoDescriptors              // this process could not open a socket
)

// A DialError explains a failed dial.
type DialError struct {
	Fault Fault
	// Addr is the address at which the fault showed, if any.
	Addr ma.Multiaddr
	// Actual is the peer that answered, for WrongPeer.
	Actual  peer.ID
	reason  string // for Denied
	refused bool
	silent  []ma.Multiaddr // the addresses that gave no answer
	cause   error
}

func (e *DialError) Error() string {
	switch e.Fault {
	case NoAddress:
		if e.Addr != nil {
			return fmt.Sprintf("%s leads back to this machine, and no other address is known for the peer", e.Addr)
		}
		return "no usable address is known for the peer"
	case Mute:
		return fmt.Sprintf("%s accepts connections but says nothing: the peer is frozen or out of file descriptors, or another program has the port", e.Addr)
	case NotListening:
		return fmt.Sprintf("nothing is listening at %s", e.Addr)
	case WrongPeer:
		return fmt.Sprintf("the peer at %s has another ID, %s", e.Addr, e.Actual)
	case WrongSwarmKey:
		return fmt.Sprintf("%s accepts connections but fails the handshake: most likely the swarm keys differ, or only one side has one", e.Addr)
	case Denied:
		return e.reason
	case NoDescriptors:
		return "the process that dials is out of file descriptors; " + FixDescriptors
	}
	if e.Addr == nil {
		return "no answer from the peer"
	}
	return fmt.Sprintf("no answer from %s", e.Addr)
}

// Is makes errors.Is find ErrRefused.
func (e *DialError) Is(target error) bool { return target == ErrRefused && e.refused }

func (e *DialError) Unwrap() error { return e.cause }

// A failure is how the dial of one address ended.
type failure struct {
	addr   ma.Multiaddr
	fault  Fault
	actual peer.ID // for WrongPeer
	reason string  // for Denied
}

func failureOf(addr ma.Multiaddr, err error) failure {
	const refusedOnWindows = syscall.Errno(10061)
	f := failure{addr: addr, fault: NoAnswer}
	var mismatch sec.ErrPeerIDMismatch
	var denial *Denial
	switch {
	case files.Exhausted(err):
		f.fault = NoDescriptors
	case errors.As(err, &denial):
		f.fault, f.reason = Denied, denial.Reason
	case IsRelayed(addr): // what went wrong may be the relay's fault
	case errors.As(err, &mismatch):
		f.fault, f.actual = WrongPeer, mismatch.Actual
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, refusedOnWindows):
		f.fault = NotListening
	case isTimeout(err):
	case errors.Is(err, multistream.ErrNotSupported[protocol.ID]{}):
		f.fault = Denied
		f.reason = fmt.Sprintf("the peer at %s has the same swarm key, but only one of the two has a certificate; the other must join with a token from an admin's `orthant invite`", addr)
	case strings.Contains(err.Error(), "failed to negotiate security protocol"): // libp2p has no type for it
		f.fault = WrongSwarmKey
	}
	return f
}

func isTimeout(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
}

func (f failure) refusal() bool { return f.fault == NotListening || f.fault == WrongPeer }

func indexAt(failures []failure, addr ma.Multiaddr) int {
	return slices.IndexFunc(failures, func(f failure) bool { return f.addr.Equal(addr) })
}

// evidence is all that bears on why a peer could not be dialled.
type evidence struct {
	self   peer.ID
	ownIPs ownIPs
	// addrs are those that the caller gave, with names resolved. libp2p may try others too.
	addrs, unresolved []ma.Multiaddr
	sighting          sighting
	failures          []failure
}

// misleads reports whether an address leads to this machine though the peer is
// on another, as 172.17.0.1 does wherever Docker runs.
func (e evidence) misleads(addr ma.Multiaddr) bool {
	if !e.ownIPs.leadHere(addr) || addr.Equal(e.sighting.reached) {
		return false
	}
	if e.sighting.place != unseen {
		return e.sighting.place == elsewhere
	}
	return len(e.unresolved) > 0 || slices.ContainsFunc(e.addrs, func(a ma.Multiaddr) bool { return !e.ownIPs.leadHere(a) })
}

// refusedWhereReached reports whether the address at which the peer last
// answered has refused. A peer that no longer gives it out may have moved.
func (e evidence) refusedWhereReached() bool {
	i := indexAt(e.failures, e.sighting.reached)
	return i >= 0 && e.failures[i].refusal() && ma.Contains(e.addrs, e.sighting.reached)
}

// explain judges a dial that ended with cause.
func (e evidence) explain(cause error) *DialError {
	failures, complete := e.allFailures(cause)
	explained := &DialError{Fault: NoAddress, cause: cause}
	note := func(f failure) {
		if f.fault > explained.Fault {
			explained.Fault, explained.Addr, explained.Actual, explained.reason = f.fault, f.addr, f.actual, f.reason
		}
	}
	nothingToDial := errors.Is(cause, swarm.ErrNoAddresses) || errors.Is(cause, swarm.ErrNoGoodAddresses)
	for _, addr := range slices.Concat(e.addrs, e.unresolved) {
		if i := indexAt(failures, addr); !nothingToDial && !e.misleads(addr) && (i < 0 && !complete || i >= 0 && failures[i].fault == NoAnswer) {
			explained.silent = append(explained.silent, addr)
			note(failure{addr: addr, fault: NoAnswer})
		}
	}
	refusals, others := 0, 0
	for _, f := range failures {
		switch {
		case f.fault != NoDescriptors && (e.misleads(f.addr) || f.fault == WrongPeer && f.actual == e.self):
			if explained.Addr == nil {
				explained.Addr = f.addr
			}
			continue
		case f.refusal():
			refusals++
		default:
			others++
		}
		note(f)
	}
	switch {
	case explained.Fault == NoDescriptors: // the peer may be alive at the address that went untried
	case e.refusedWhereReached():
		f := e.failures[indexAt(e.failures, e.sighting.reached)]
		explained.Fault, explained.Addr, explained.Actual, explained.refused = f.fault, f.addr, f.actual, true
	case explained.Addr == nil && !nothingToDial:
		explained.Fault = NoAnswer
	default:
		explained.refused = complete && refusals > 0 && others == 0
	}
	return explained
}

// allFailures adds those that only libp2p saw, and reports whether every address has been heard of.
func (e evidence) allFailures(cause error) (failures []failure, complete bool) {
	failures = slices.Clone(e.failures)
	all, ended := errors.AsType[*swarm.DialError](cause)
	if !ended {
		return failures, false
	}
	for _, one := range all.DialErrors {
		untried := errors.Is(one.Cause, swarm.ErrDialToSelf) || errors.Is(one.Cause, swarm.ErrNoTransport)
		if !untried && indexAt(failures, one.Address) < 0 {
			failures = append(failures, failureOf(one.Address, one.Cause))
		}
	}
	// libp2p keeps only the first 16 errors, and refusals come before timeouts.
	return failures, all.Skipped == 0 && len(e.unresolved) == 0
}
