package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/confinement"
	"github.com/orthant/orthant/node/internal/duty"
	"github.com/orthant/orthant/node/internal/federation"
	"github.com/orthant/orthant/node/internal/gossip"
	"github.com/orthant/orthant/node/internal/guard"
	"github.com/orthant/orthant/node/internal/joining"
	"github.com/orthant/orthant/node/internal/local"
	"github.com/orthant/orthant/node/internal/login"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/resources"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/scribe"
	"github.com/orthant/orthant/node/internal/socket"
	"github.com/orthant/orthant/node/internal/standing"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/node/internal/watch"
)

// leaveTimeout bounds the goodbye of a closing peer. One that goes unheard
// only makes the fleet notice later.
const leaveTimeout = time.Second

// A role says how much of a peer a node is.
type role int

const (
	rolePeer        role = iota // a member that owns its state folder
	roleTestbedHead             // a member with a folder's identity and socket, but not its fleet
	roleTestbedPeer             // a member with a throwaway identity, no lock and no socket
	roleVisitor                 // looks up and submits, and never joins
	roleAlone                   // a pool of this machine alone
)

func (r role) ownsFolder() bool { return r == rolePeer || r == roleTestbedHead }
func (r role) transient() bool  { return r == roleVisitor || r == roleAlone }

// A Node is a running peer, and a client of itself.
type Node struct {
	*Client

	// settings are as they were given. Only way has the swarm key and the peers that the folder or the fleet has added since.
	settings settings
	way      joining.Way
	recalled joining.Recalled
	lists    atomic.Pointer[peerLists] // replaced whole, never changed
	role     role
	testbed  *Testbed // nil outside one
	log      *slog.Logger
	started  time.Time

	// ownerKey signs jobs. It is the mesh's key too, except in a transient node.
	ownerKey crypto.PrivKey
	owner    peer.ID

	confinement confinement.Setup

	resources *resources.Resources
	guard     *guard.Guard // nil in a fleet with no authority
	mesh      *mesh.Mesh
	member    *membership.Member
	gossip    *gossip.Router
	watches   *watch.Service
	tenders   *federation.Service
	standing  *standing.Standing
	scribe    *scribe.Scribe // nil unless the role is rolePeer
	tiers     tiers
	draining  atomic.Bool // it is shutting down; see Drain

	logins      login.Known
	loginNames  login.Names
	loginSocket *socket.Shared // nil unless the peer serves logins

	duty          duty.State
	ownerWatch    *duty.OwnerWatch
	reconfiguring sync.Mutex

	ctx     context.Context // ends when closing begins
	cancel  context.CancelFunc
	tasks   sync.WaitGroup // goroutines that end with ctx
	closers []func() error // run last first
	closing sync.Once
}

// Start runs a peer. It returns once the peer listens; joining goes on in the
// background, and a bootstrap peer that is down is retried. A transient visitor
// instead fails with [ErrUnreachable] when no bootstrap peer answers. ctx bounds
// only the start.
func Start(ctx context.Context, config Config) (*Node, error) {
	switch {
	case !config.Transient:
		return start(ctx, config, rolePeer, nil)
	case len(config.Bootstrap) > 0 || config.Join != "":
		return start(ctx, config, roleVisitor, nil)
	}
	return start(ctx, config, roleAlone, nil)
}

func start(ctx context.Context, config Config, as role, testbed *Testbed) (*Node, error) {
	parsed, err := config.parse()
	if err != nil {
		return nil, err
	}
	n := &Node{settings: parsed, way: parsed.way, role: as, testbed: testbed, log: parsed.Log, started: time.Now(), standing: standing.New()}
	n.lists.Store(&parsed.startLists)
	n.Client = &Client{open: n.openSelf, onJob: n.rememberVisit}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.ownerWatch = &duty.OwnerWatch{State: &n.duty, Log: n.log, Life: n.ctx, Tasks: &n.tasks, Evict: func() int { return n.tiers.serviceNode.Evict() }}
	// Each step registers its undoing with onClose. Services go after
	// newMember and before join, so that no peer finds this one half made.
	steps := []func(context.Context) error{
		n.openFolder,
		n.recallDuty,
		n.setUpSandbox,
		n.describeMachine,
		n.catchUp,
		n.startMesh,
		n.signFolder,
		n.newMember,
		n.serveMethods,
		n.serveWatches,
		n.serveTenders,
		n.openLogins,
		n.serveJobs,
		n.serveDuty,
		n.startOwnerWatch,
		n.join,
		n.resumeJobs,
		n.serveRegister,
		n.serveSocket,
		n.serveLogins,
		n.serveHTTP,
	}
	for _, step := range steps {
		if err := cmp.Or(step(ctx), ctx.Err()); err != nil {
			_ = n.stop()
			return nil, err
		}
	}
	return n, nil
}

// onClose registers the undoing of a step of the start.
func (n *Node) onClose(undo func() error) { n.closers = append(n.closers, undo) }

func (n *Node) openFolder(ctx context.Context) (err error) {
	if n.role.ownsFolder() {
		unlock, err := local.Claim(ctx, n.way.Folder, n.way.Answers)
		if err != nil {
			return rpc.Invalid(err)
		}
		n.onClose(unlock)
	}
	switch {
	case n.role == roleTestbedPeer:
		n.ownerKey, err = state.NewKey()
	case n.settings.ownerKey != nil:
		n.ownerKey = n.settings.ownerKey
	default:
		n.ownerKey, err = n.way.Folder.Identity()
	}
	if err != nil {
		return rpc.Invalid(err)
	}
	if n.owner, err = peer.IDFromPrivateKey(n.ownerKey); err != nil {
		return err
	}
	if n.role == rolePeer {
		if err := n.way.Redeem(ctx); err != nil {
			return err
		}
		if n.recalled, err = n.way.Recall(); err != nil {
			return rpc.Invalid(err)
		}
		if n.settings.Axes == nil {
			n.settings.Axes = n.recalled.Axes
		}
	} else if err := n.way.RedeemInPassing(ctx); err != nil {
		return err
	}
	if err := n.openCertificate(); err != nil {
		return err
	}
	return n.checkLists(n.settings.startLists)
}

func (n *Node) checkLists(lists peerLists) error {
	if lists.allowMembers && !n.closedFleet() && !n.role.transient() {
		return rpc.Invalidf("allowing members needs a swarm key, or anyone could run commands here; make one with `orthant keygen`, or allow peer IDs")
	}
	return nil
}

func (n *Node) serveMethods(context.Context) error {
	serveToLogins(n, findMethod, n.find)
	serveToLogins(n, linksMethod, n.links)
	serveToLogins(n, infoMethod, n.info)
	serveLocally(n, inviteMethod, n.invite)
	serveLocally(n, inviteMemberMethod, n.inviteMember)
	serveToLogins(n, membersMethod, n.members)
	serveLocally(n, revokeMethod, n.revoke)
	serveLocally(n, reloadMethod, n.reload)
	serveLocally(n, reachMethod, n.checkReach)
	serveLocally(n, controlMethod, n.control)
	return nil
}

func serveLocally[Request, Reply any](n *Node, method rpc.Method[Request, Reply], answer func(context.Context, Request) (Reply, error)) {
	n.mesh.HandleLocal(method.Protocol, method.Answer(n.ctx, n.mesh, answer))
}

func (n *Node) serveSocket(context.Context) error {
	if !n.role.ownsFolder() {
		return nil
	}
	server, err := socket.Listen(string(n.way.Folder), n.mesh.ServeLocal)
	if err != nil {
		return err
	}
	n.onClose(server.Close)
	return nil
}

func (n *Node) openSelf(ctx context.Context, p protocol.ID) (mesh.Stream, error) {
	if err := n.checkStanding(); err != nil {
		return nil, err
	}
	s, err := n.mesh.Open(ctx, peer.AddrInfo{ID: n.mesh.ID()}, p)
	if err != nil {
		return nil, rpc.Unreachable(err)
	}
	return s, nil
}

// ID returns the peer's ID. For a transient node it is that of the state
// folder, in whose name it submits work.
func (n *Node) ID() string { return n.owner.String() }

// Addrs returns the multiaddrs at which others can dial the peer, each ending
// in its ID, the widest reach first.
func (n *Node) Addrs() []string { return address.Texts(n.self()) }

func (n *Node) self() peer.AddrInfo { return peer.AddrInfo{ID: n.mesh.ID(), Addrs: n.mesh.Addrs()} }

// Failed yields an error if the peer can never join: the fleet that it was
// pointed at has other axes, or has revoked it. The peer should then be closed.
func (n *Node) Failed() <-chan error { return n.standing.Failed() }

// closedFleet reports whether only holders of a swarm key can connect.
func (n *Node) closedFleet() bool { return n.way.SwarmKey != nil }

// allows reports whether the owner lets a submitter's work run here.
func (n *Node) allows(submitter peer.ID) bool {
	if n.confinement.Failure != nil && submitter != n.owner {
		return false
	}
	if n.hasAuthority() {
		lists := n.lists.Load()
		return n.guard.Allows(submitter, lists.allow, lists.allowMembers)
	}
	return submitter == n.owner || n.allowsMembers() || n.allowsLogin(submitter) || slices.Contains(n.lists.Load().allow, submitter)
}

func (n *Node) allowsMembers() bool { return n.lists.Load().allowMembers && n.closedFleet() }

// takes reports whether the peer would take new work from a submitter.
func (n *Node) takes(submitter peer.ID) bool {
	return n.allows(submitter) && !n.draining.Load() && n.duty.Off() == ""
}

// trusts reports whether the owner's work may be sent to a peer.
func (n *Node) trusts(id peer.ID) bool {
	return n.closedFleet() || id == n.mesh.ID() || id == n.owner ||
		slices.Contains(n.lists.Load().trust, id) || n.testbed != nil && n.testbed.has(id)
}

// trusted lists the peers that are trusted even in an open fleet.
func (n *Node) trusted() []peer.ID {
	trusted := append([]peer.ID{n.mesh.ID(), n.owner}, n.lists.Load().trust...)
	if n.testbed != nil {
		trusted = append(trusted, n.testbed.ids()...)
	}
	slices.Sort(trusted)
	return slices.Compact(trusted)
}

// Drain stops taking work, waits for the commands that run here to finish or
// for ctx to end, and leaves the fleet. Close must still be called.
// For a peer that is to stay in the fleet, see [Client.StandDown].
func (n *Node) Drain(ctx context.Context) error {
	n.draining.Store(true)
	defer n.leave()
	n.tiers.requests.Leave(ctx)
	if n.tiers.serviceNode == nil {
		return nil
	}
	return n.tiers.serviceNode.Drain(ctx)
}

func (n *Node) leave() {
	n.watches.Leave()
	if !n.role.transient() {
		ctx, cancel := context.WithTimeout(n.ctx, leaveTimeout)
		defer cancel()
		_ = n.member.Leave(ctx)
	}
}

// Close leaves the fleet, kills what still runs here, and returns once every
// goroutine of the peer has ended. It may be called more than once.
func (n *Node) Close() error {
	n.leave()
	return n.stop()
}

// stop closes the peer without a word to the fleet.
func (n *Node) stop() (err error) {
	n.closing.Do(func() {
		n.cancel()
		// A reload that is under way may start a task.
		n.reconfiguring.Lock()
		n.tasks.Wait()
		n.reconfiguring.Unlock()
		for _, undo := range slices.Backward(n.closers) {
			err = errors.Join(err, undo())
		}
	})
	return err
}

// signFolder tells other machines that share the folder where its peer runs.
func (n *Node) signFolder(context.Context) error {
	if !n.role.ownsFolder() {
		return nil
	}
	folder := n.way.Folder
	if err := folder.SaveHolder(state.Holder{Host: state.HostName(), Peer: n.self()}); err != nil {
		// The peer runs without it, and its user hears of a full disk from the scribe.
		n.log.Debug("cannot record where the peer runs", "cause", err)
		folder.ForgetHolder()
	}
	n.onClose(func() error {
		folder.ForgetHolder()
		return nil
	})
	return nil
}

func (n *Node) describeMachine(ctx context.Context) (err error) {
	config := n.settings.machine(n.role)
	config.WorkDir, config.Sandbox, config.Log = n.way.Folder.Path(state.WorkFolder), n.confinement.Labels(), n.log
	n.resources, err = resources.Describe(ctx, config)
	return err
}
