// Package membership runs the overlay on a real network. It gives it a loop,
// a clock and the mesh, and turns its callbacks into calls that block.
package membership

import (
	"context"
	crand "crypto/rand"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// A Member runs an overlay.Peer, which has no lock, on one goroutine: its loop. Its methods may be called from any
// other goroutine. The hooks of its configuration run on the loop, so one that called a method which waits for a result
// would deadlock.
type Member struct {
	mesh *mesh.Mesh
	loop *loop
	// peer is used only on the loop, and Redescribe may replace it.
	peer *overlay.Peer
	// serving is true while the loop is inside Peer.Serve, so that the transport can tell the calls made for a caller.
	serving bool
}

// New returns a member that is silent until Start. It supplies Self,
// Transport, Clock, Rand, ShareAddrs and Connected. A nil pace gives it one of its own.
func New(on *mesh.Mesh, pace *Pace, config overlay.Config) (*Member, error) {
	if pace == nil {
		pace = NewPace(callsInFlight)
	}
	m := &Member{mesh: on, loop: startLoop(pace)}
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // never fails
	config.Self = Contact(peer.AddrInfo{ID: on.ID(), Addrs: on.Addrs()})
	config.Transport, config.Clock = transport{m}, m.loop
	config.Rand = rand.New(rand.NewChaCha8(seed))
	config.ShareAddrs = m.shareAddrs
	config.Connected = func(id overlay.ID) bool { return on.Connected(peer.ID(id)) }
	var err error
	if m.peer, err = overlay.New(config); err != nil {
		m.loop.stop()
		return nil, err
	}
	return m, nil
}

// Start joins the fleet and answers its calls. A visitor need not be started.
func (m *Member) Start() {
	m.Post((*overlay.Peer).Start)
	m.mesh.HandleCalls(func(from peer.ID, request []byte) ([]byte, error) {
		return await(context.Background(), m.loop, func(done func([]byte, error)) func() {
			m.serving = true
			m.peer.Serve(overlay.ID(from), request, done)
			m.serving = false
			return nil
		})
	})
}

// Close stops the member without a word to the fleet.
func (m *Member) Close() { m.loop.stop() }

// Leave tells the fleet that this peer is going.
func (m *Member) Leave(ctx context.Context) error {
	_, err := await(ctx, m.loop, func(done func(struct{}, error)) func() {
		m.peer.Leave(func() { done(struct{}{}, nil) })
		return nil
	})
	return err
}

// Redescribe runs change, after which the machine has another capacity or other labels, and tells the fleet.
// If the peer's point has moved, it joins again, with another EventJoined. No call may begin before the last has returned.
func (m *Member) Redescribe(change func()) (moved bool, err error) {
	return await(context.Background(), m.loop, func(done func(bool, error)) func() {
		change()
		m.peer.Redescribe(func(next *overlay.Peer, err error) {
			moved := next != m.peer
			m.peer = next
			done(moved, err)
		})
		return nil
	})
}

// Lookup finds machines. It returns the result's Err as its error.
func (m *Member) Lookup(ctx context.Context, query overlay.Query) (overlay.Result, error) {
	return await(ctx, m.loop, func(done func(overlay.Result, error)) func() {
		return m.peer.Lookup(query, func(result overlay.Result) { done(result, result.Err) })
	})
}

// Locate finds the addresses of a member.
func (m *Member) Locate(ctx context.Context, id peer.ID) (peer.AddrInfo, error) {
	contact, err := await(ctx, m.loop, func(done func(overlay.Contact, error)) func() {
		return m.peer.Locate(overlay.ID(id), done)
	})
	return AddrInfo(contact), err
}

// Axes returns the fleet's axes, asking for them if need be.
func (m *Member) Axes(ctx context.Context) (space.Axes, error) {
	return await(ctx, m.loop, func(done func(space.Axes, error)) func() {
		m.peer.LearnAxes(done)
		return nil
	})
}

// Table returns this peer's links and rows.
func (m *Member) Table(ctx context.Context) (overlay.Table, error) {
	return read(ctx, m.loop, func() (overlay.Table, error) { return m.peer.Table(), nil })
}

// FetchTable returns another peer's links and rows.
func (m *Member) FetchTable(ctx context.Context, of peer.AddrInfo) (overlay.Table, error) {
	return await(ctx, m.loop, func(done func(overlay.Table, error)) func() {
		m.peer.FetchTable(Contact(of), done)
		return nil
	})
}

// Book returns the peers to remember for the next start.
func (m *Member) Book(ctx context.Context) ([]peer.AddrInfo, error) {
	return read(ctx, m.loop, func() (book []peer.AddrInfo, _ error) {
		for _, contact := range m.peer.Book() {
			// The book must parse when it is read back, whatever others have claimed.
			if id, err := peer.IDFromBytes([]byte(contact.ID)); err == nil && id != "" {
				book = append(book, AddrInfo(contact))
			}
		}
		return book, nil
	})
}

// Meet introduces a peer that was found by other means.
func (m *Member) Meet(p peer.AddrInfo) { m.loop.post(func() { m.peer.Meet(Contact(p)) }) }

// SetAddrs changes the addresses that the peer gives out.
func (m *Member) SetAddrs(addrs []ma.Multiaddr) {
	m.loop.post(func() { m.peer.SetAddrs(Contact(peer.AddrInfo{Addrs: addrs}).Addrs) })
}

// shareAddrs keeps loopback addresses on this host.
func (m *Member) shareAddrs(with overlay.Contact, addrs []string) []string {
	if !slices.ContainsFunc(addrs, mesh.IsLoopbackBytes) || m.mesh.OnThisHost(peer.ID(with.ID), slices.ContainsFunc(with.Addrs, mesh.IsLoopbackBytes)) {
		return addrs
	}
	return slices.DeleteFunc(slices.Clone(addrs), mesh.IsLoopbackBytes)
}

type transport struct{ *Member }

func (t transport) Call(to overlay.Contact, request []byte, timeout time.Duration, done func([]byte, error)) {
	// A call that is made while serving another takes no turn of the pace. Its caller holds one already, and if all
	// turns were held by such callers, none would ever be given back.
	paced := !t.serving
	t.loop.tasks.Go(func() {
		if paced {
			if t.loop.pace.enter(t.loop.ctx) != nil {
				return
			}
			defer t.loop.pace.leave()
		}
		ctx, cancel := context.WithTimeout(t.loop.ctx, timeout)
		defer cancel()
		reply, err := t.mesh.Call(ctx, AddrInfo(to), request)
		t.loop.post(func() { done(reply, err) })
	})
}

// Contact converts a peer to the overlay's form.
func Contact(p peer.AddrInfo) overlay.Contact {
	contact := overlay.Contact{ID: overlay.ID(p.ID)}
	for _, addr := range p.Addrs {
		contact.Addrs = append(contact.Addrs, string(addr.Bytes()))
	}
	return contact
}

// Contacts converts each of the peers.
func Contacts(peers []peer.AddrInfo) []overlay.Contact {
	var contacts []overlay.Contact
	for _, p := range peers {
		contacts = append(contacts, Contact(p))
	}
	return contacts
}

// AddrInfo converts a contact to libp2p's form, leaving out addresses that
// Orthant cannot dial.
func AddrInfo(contact overlay.Contact) peer.AddrInfo {
	p := peer.AddrInfo{ID: peer.ID(contact.ID)}
	for _, raw := range contact.Addrs {
		if addr, err := ma.NewMultiaddrBytes([]byte(raw)); err == nil && mesh.Dialable(addr) {
			p.Addrs = append(p.Addrs, addr)
		}
	}
	return p
}

// Post runs f on the overlay's loop, where it may use the peer. f must neither block nor keep the peer.
func (m *Member) Post(f func(*overlay.Peer)) { m.loop.post(func() { f(m.peer) }) }
