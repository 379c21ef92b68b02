package node

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/control"
	"github.com/orthant/orthant/node/internal/jobs/manager"
	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/servicenode"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/usage"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/node/internal/watch"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

const (
	copiesFolder     = "kept"
	cacheFolder      = "cache"
	defaultCacheSize = 20 << 30
	defaultKeepSize  = 20 << 30
)

// tiers are the roles that a peer can take in a job. A visitor is no service node.
type tiers struct {
	serviceNode *servicenode.Service
	requests    *request.Service
	shared      *tier.Peer
	usage       usage.Asker
}

func (n *Node) serveJobs(context.Context) error {
	shared := &tier.Peer{
		Mesh: n.mesh, Name: n.resources.Whole().Name, Takes: n.allows, Users: n.users(), Lookup: n.lookup, Log: n.log, Tenders: n.tenders, Locate: n.member.Locate,
		Watch: func(ctx context.Context, q overlay.Query, found func(overlay.Match)) {
			// It ends only with its context.
			_ = n.watches.Appearances(ctx, watch.Query{Requirement: q.Requirement, Submitter: q.Submitter}, found)
		},
		Apart: n.setToKeepApart(), Owner: n.owner,
		Cache: files.OpenCache(n.way.Folder.Path(cacheFolder), cmp.Or(n.settings.CacheSize, defaultCacheSize)),
	}
	n.tiers.shared = shared
	shared.SandboxError = n.confinement.Failure
	n.onClose(func() error {
		shared.Cache.Rest()
		return nil
	})
	shared.Blobs = blobs.New(blobs.Config{Mesh: n.mesh, Locate: shared.Locate, ForPeer: shared.ForPeer})
	manager.Serve(shared)
	n.serveFleetUsage(shared)
	if n.role != roleVisitor {
		if err := n.startServiceNode(shared); err != nil {
			return err
		}
	}
	folder := store.Folder(n.way.Folder.Path(state.JobsFolder))
	n.tiers.requests = request.New(shared, request.Config{
		Folder: folder, Copies: store.Folder(n.way.Folder.Path(copiesFolder)), KeepSize: cmp.Or(n.settings.KeepSize, defaultKeepSize),
		PeerRuns: n.anotherPeerRuns, Durable: n.role == rolePeer, PeerKey: n.mesh.Host().Peerstore().PrivKey(n.mesh.ID()), OwnerKey: n.ownerKey,
	})
	if n.role == rolePeer {
		if err := n.tiers.requests.DivideInputs(); err != nil {
			return err
		}
	}
	n.tiers.requests.SetDrained(n.duty.Drained())
	var pickHost func(context.Context) (peer.AddrInfo, error)
	if n.hasAuthority() && n.role == roleVisitor {
		pickHost = func(ctx context.Context) (peer.AddrInfo, error) { return n.way.PickHost(ctx, n.lookup, n.guard) }
	}
	control.Serve(shared, n.tiers.requests, control.Config{
		Folder: folder, TakesJobs: !n.role.transient(), OwnerKey: n.ownerKey, FindPeer: n.findRequestManager, PickHost: pickHost,
		Owner: n.owner, AllowsMembers: n.allowsMembers, Refusal: n.refusesJobs,
		Login: n.principalOf,
		Serves: func(need space.Requirement, submitter peer.ID) bool {
			return n.role != roleVisitor && n.takes(submitter) && need.Fits(n.resources.Whole())
		},
		Trust: func() (bool, []peer.ID) { return n.closedFleet(), n.trusted() },
		Axes: func(ctx context.Context) (space.Axes, error) {
			axes, err := n.member.Axes(ctx)
			return axes, fleetError(err)
		},
	})
	n.onClose(n.tiers.requests.Close)
	return nil
}

// anotherPeerRuns asks the socket, since trying the folder's lock could keep a peer from starting.
func (n *Node) anotherPeerRuns() bool {
	if !n.role.transient() {
		return false
	}
	ctx, cancel := context.WithTimeout(n.ctx, time.Second)
	defer cancel()
	_, err := Connect(ctx, string(n.way.Folder))
	return !errors.Is(err, ErrNotRunning)
}

// resumeJobs comes after joining has begun, since a job needs lookups.
func (n *Node) resumeJobs(context.Context) error {
	if n.role != roleTestbedPeer {
		n.tiers.requests.Start()
	}
	return nil
}

// findRequestManager takes an ID or an address as the owner's word that the peer is trusted. A name is only the peer's own claim.
func (n *Node) findRequestManager(ctx context.Context, text string) (peer.AddrInfo, error) {
	found, err := n.findPeer(ctx, text)
	if err == nil && !strings.Contains(text, found.ID.String()) && !n.trusts(found.ID) {
		return found, rpc.Invalidf("any peer can call itself %q; if you trust this one, give its ID: --via %s", text, found.ID)
	}
	return found, err
}
