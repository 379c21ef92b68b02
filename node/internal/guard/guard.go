// Package guard holds a peer's register, and lets only members in good standing connect. It asks for the
// certificate in the handshake, so that no protocol can be reached without one.
package guard

import (
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
)

// Config describes a guard.
type Config struct {
	// Key is the state folder's.
	Key      crypto.PrivKey
	Register *authority.Register
	// Save stores all entries, in the order given, which has each after its issuer's certificate.
	Save func(entries [][]byte) error
	// Desk is where an admin's peer keeps its invitations.
	Desk Desk
	Log  *slog.Logger
}

// A Guard checks handshakes against a register, and keeps that register stored and spread. It is safe for concurrent
// use. It may do the handshakes of several meshes, but serves only one.
//
// Its locks are taken in the order inviting, writing, mu. The register has no lock of its own, and is under mu.
type Guard struct {
	config Config
	// changed wakes Serve.
	changed chan struct{}

	// writing orders the writes to disk, which take too long to be made under mu.
	writing sync.Mutex
	saved   int
	// inviting is held from reading the invitations until the changed list is stored and any certificate made.
	// Otherwise two joiners could both take a token's last use.
	inviting sync.Mutex
	// disagreed keeps a warning from coming with each handshake.
	disagreed sync.Once

	mu sync.Mutex
	// mesh is the one that is served, if any.
	mesh   *mesh.Mesh
	issuer authority.Issuer
	met    map[peer.ID]*admittedPeer
}

// An admittedPeer is a peer that has passed the handshake.
type admittedPeer struct {
	// key is the member's key in whose name it connects: its own, unless it is a deputy.
	key peer.ID
	at  time.Time
	// told is a position in this peer's register: the other peer has been given every entry before it.
	told int
	// telling is closed when the update that is on its way has arrived or failed.
	telling chan struct{}
}

// New returns a guard for a register that is on disk as it is.
func New(config Config) (*Guard, error) {
	self, err := peer.IDFromPrivateKey(config.Key)
	return &Guard{
		config: config, changed: make(chan struct{}, 1), saved: config.Register.Len(),
		issuer: authority.Issuer{Register: config.Register, Key: config.Key, Self: self}, met: map[peer.ID]*admittedPeer{},
	}, err
}

// Fleet returns the fleet's ID. That never changes, so it needs no lock.
func (g *Guard) Fleet() authority.ID { return g.issuer.Fleet() }

// Self describes the state folder's own key.
func (g *Guard) Self() authority.Member { return g.Member(g.issuer.Self) }

// Member describes a key. A deputy is a stranger here: it may carry its member's jobs, but never sign its own.
func (g *Guard) Member(key peer.ID) authority.Member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.issuer.Member(key)
}

// memberBehind is Member for a peer that may be a deputy.
func (g *Guard) memberBehind(id peer.ID) authority.Member {
	g.mu.Lock()
	defer g.mu.Unlock()
	if met := g.met[id]; met != nil {
		id = met.key
	}
	return g.issuer.Member(id)
}

// Members lists every key that has had a certificate.
func (g *Guard) Members() []authority.Member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.issuer.Members()
}

// UserOf returns a peer's user, or "" for a stranger. Like IsAdmin and IsHost, it answers for a deputy's member.
func (g *Guard) UserOf(id peer.ID) string { return g.memberBehind(id).User }

// IsAdmin is false of a key that has been revoked.
func (g *Guard) IsAdmin(id peer.ID) bool { return g.memberBehind(id).IsAdmin() }

// IsHost is true of the machines and admins in good standing.
func (g *Guard) IsHost(id peer.ID) bool { return g.memberBehind(id).IsHost() }

// Check says why a key may do nothing in the fleet, if that is so.
func (g *Guard) Check(key peer.ID) error { return g.Member(key).Check() }

// change adds to the register. What is new takes effect at once, even if it cannot be stored.
func (g *Guard) change(add func(authority.Issuer) error) error {
	g.mu.Lock()
	before := g.issuer.Len()
	err := add(g.issuer)
	events := g.issuer.Events(before)
	g.mu.Unlock()
	if len(events) == 0 {
		return err
	}
	for _, event := range events {
		g.audit(event)
	}
	g.wake()
	if err := g.Save(); err != nil {
		g.config.Log.Warn("cannot save the list of members; it holds until the peer stops, and is then learned again from others", "cause", err)
	}
	return err
}

func (g *Guard) learn(source authority.Source, entries [][]byte) error {
	return g.change(func(i authority.Issuer) error { return i.Add(source, entries...) })
}

func (g *Guard) wake() {
	routine.Wake(g.changed)
}

// Save stores the register, if it has grown since it was last stored.
func (g *Guard) Save() error {
	g.writing.Lock()
	defer g.writing.Unlock()
	g.mu.Lock()
	entries := g.issuer.Since(0)
	g.mu.Unlock()
	if len(entries) == g.saved {
		return nil
	}
	err := g.config.Save(entries)
	if err == nil {
		g.saved = len(entries)
	}
	return err
}

func (g *Guard) audit(event authority.Event) {
	m := event.Member
	message, kind := "a member has joined", "joined"
	if event.Revokes {
		message, kind = "a member has been revoked", "revoked"
	}
	log := g.config.Log.With("event", kind, "user", m.User, "by", event.By)
	if m.Key != "" {
		log = log.With("role", m.Role.Word(), "peer", m.Key.String())
	}
	log.Info(message)
}
