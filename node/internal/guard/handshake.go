package guard

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/space"
)

const (
	// maxCall bounds what a stranger can make a peer read and check: a certificate with its chain.
	maxCall = 64 << 10
	// maxUpdate holds a full register, and only a host may send that much. Others get maxSmallUpdate, which holds a
	// register's IDs or a few entries.
	maxUpdate      = 32 << 20
	maxSmallUpdate = 4 << 20
	maxReason      = 512
)

var errOtherFleet = errors.New("the two peers belong to different fleets")

// Admit is the handshake of a member.
func (g *Guard) Admit(ctx context.Context, conn mesh.Handshake) error {
	if conn.Dialled {
		return g.call(conn, &authority.Hello{})
	}
	return g.answer(ctx, conn)
}

// Redeem returns the handshake with which a peer that dials an invitation's issuer gets its certificate.
func (g *Guard) Redeem(secret []byte, machineName string) mesh.Admitter {
	return func(_ context.Context, conn mesh.Handshake) error {
		return g.call(conn, &authority.Hello{Secret: secret, MachineName: machineName})
	}
}

func (g *Guard) call(conn mesh.Handshake, ours *authority.Hello) error {
	told, err := g.introduce(conn, ours)
	if err != nil {
		return err
	}
	theirs := &authority.Hello{}
	if err := mesh.Receive(conn, theirs, maxSmallUpdate); err != nil {
		return err
	}
	if reason := theirs.GetRefusal(); reason != "" {
		_ = g.learn(authority.FromAnyone, theirs.GetEntries()) // only a signed revocation is believed
		return &mesh.Denial{Reason: space.Printable(reason[:min(len(reason), maxReason)])}
	}
	key, err := g.principal(conn.Remote, theirs)
	if err == nil {
		err = g.examine(key, theirs)
	}
	if err != nil {
		return noMember(err)
	}
	return g.settle(conn, key, told, bytes.Equal(ours.GetDigest(), theirs.GetDigest()))
}

func noMember(why error) error {
	return &mesh.Denial{Reason: "the peer that answered is no member: " + why.Error()}
}

func (g *Guard) answer(ctx context.Context, conn mesh.Handshake) error {
	theirs, ours := &authority.Hello{}, &authority.Hello{}
	if err := mesh.Receive(conn, theirs, maxCall); err != nil {
		return err
	}
	key, err := g.principal(conn.Remote, theirs)
	joins := len(theirs.GetSecret()) > 0 && authority.IDFrom(theirs.GetFleet()) == g.Fleet()
	if err == nil && joins {
		if err = g.redeem(theirs, key); err == nil {
			// The newcomer may submit a job at once, to hosts that must know its certificate by then.
			g.Spread(ctx)
		}
	}
	if err == nil {
		err = g.examine(key, theirs)
	}
	if err != nil || joins {
		ours.Entries = g.proof(key)
	}
	if err != nil {
		g.config.Log.Debug("refused a connection", "peer", conn.Remote.String(), "reason", err)
		ours.Refusal = err.Error()
		if mesh.Send(conn, ours) == nil {
			// Closing first could reset the connection before the reason is read.
			_, _ = conn.Read(make([]byte, 1))
		}
		return err
	}
	told, err := g.introduce(conn, ours)
	if err != nil {
		return err
	}
	return g.settle(conn, key, told, bytes.Equal(ours.GetDigest(), theirs.GetDigest()))
}

// principal refuses a deputy that has a certificate of its own, since one ID would then stand for two members.
func (g *Guard) principal(remote peer.ID, hello *authority.Hello) (peer.ID, error) {
	key, err := authority.Principal(remote, hello.GetDeputy())
	if err == nil && key != remote && g.Member(remote).User != "" {
		return "", errors.New("a member's key cannot connect in another's name")
	}
	return key, err
}

func (g *Guard) proof(key peer.ID) [][]byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.issuer.Proof(key)
}

// introduce completes a hello, and sends it.
func (g *Guard) introduce(conn mesh.Handshake, hello *authority.Hello) (told int, err error) {
	if conn.Local != g.issuer.Self {
		if hello.Deputy, err = authority.Deputize(g.config.Key, conn.Local); err != nil {
			return 0, err
		}
	}
	fleet := g.Fleet()
	g.mu.Lock()
	hello.Fleet, hello.Digest, told = fleet[:], g.issuer.Digest(), g.issuer.Len()
	hello.Entries = slices.Concat(hello.GetEntries(), g.issuer.Chain(g.issuer.Self))
	g.mu.Unlock()
	return told, mesh.Send(conn, hello)
}

// examine says why the key behind a hello is no member.
func (g *Guard) examine(key peer.ID, hello *authority.Hello) error {
	if authority.IDFrom(hello.GetFleet()) != g.Fleet() {
		return errOtherFleet
	}
	unsound := g.learn(authority.FromAnyone, hello.GetEntries())
	err := g.Check(key)
	if errors.Is(err, authority.ErrStranger) {
		return cmp.Or(unsound, err)
	}
	return err
}

// settle brings the two registers into agreement, and then admits the other peer if it is still in good standing. That
// check must come last, since the entries just learnt may revoke it.
func (g *Guard) settle(conn mesh.Handshake, key peer.ID, told int, agree bool) (err error) {
	if !agree {
		if told, err = g.reconcile(conn, key, conn.Dialled); err != nil {
			return err
		}
	}
	if err := g.Check(key); err != nil {
		return noMember(err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.met[conn.Remote] = &admittedPeer{key: key, at: time.Now(), told: told}
	return nil
}

func (g *Guard) updateLimit(bringer peer.ID) int {
	if g.IsHost(bringer) {
		return maxUpdate
	}
	return maxSmallUpdate
}

// takeUpdate adds the sound entries of an update to the register.
func (g *Guard) takeUpdate(bringer peer.ID, update *authority.Update) {
	if !g.IsHost(bringer) {
		_ = g.learn(authority.FromAnyone, update.GetEntries())
	} else if err := g.learn(authority.FromHost, update.GetEntries()); errors.Is(err, authority.ErrVoid) {
		g.disagreed.Do(func() {
			g.config.Log.Warn("another machine goes by a revocation that this one does not", "user", g.UserOf(bringer), "cause", err,
				"fix", "if it was meant, have an admin make it again; if not, revoke that machine")
		})
	}
}

// reconcile swaps entries in three messages. The caller sends its IDs. The callee sends its own IDs, and the entries
// that the caller lacks. The caller sends those that the callee lacks.
func (g *Guard) reconcile(conn io.ReadWriter, with peer.ID, calls bool) (told int, err error) {
	theirs := &authority.Update{}
	send := func(have, lacking bool) error {
		ours := &authority.Update{}
		g.mu.Lock()
		if have {
			ours.Have = g.issuer.IDs()
		}
		if lacking {
			ours.Entries, told = g.issuer.Beyond(theirs.GetHave()), g.issuer.Len()
		}
		g.mu.Unlock()
		return mesh.Send(conn, ours)
	}
	receive := func() error {
		err := mesh.Receive(conn, theirs, g.updateLimit(with))
		if err == nil {
			g.takeUpdate(with, theirs)
		}
		return err
	}
	steps := []func() error{receive, func() error { return send(true, true) }, receive}
	if calls {
		steps = []func() error{func() error { return send(true, false) }, receive, func() error { return send(false, true) }}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return 0, err
		}
	}
	return told, nil
}
