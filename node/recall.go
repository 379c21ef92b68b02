package node

import (
	"context"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/joining"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
)

// Recalled is what a state folder remembers of the way into a fleet.
type Recalled struct {
	// Config starts a transient node: a visitor of that fleet, or with no
	// Bootstrap and no Join a pool of this machine alone.
	Config Config
	// Foreign means that the folder's own peer does not belong to the fleet.
	Foreign bool
	// Displaced means that the configuration named another fleet than this one.
	Displaced bool
	// Unproven means that the folder's peer has never met another.
	Unproven bool
	// PeerHost names another machine that shares the folder and may be running its peer.
	PeerHost string
}

// Recall adds to config the fleet of the peer of its Dir, with every member
// that the folder remembers. It adds nothing if config names another fleet.
func Recall(config Config) (Recalled, error) {
	s, own, err := openMemory(config)
	if err != nil {
		return Recalled{}, err
	}
	return s.recallOwn(own), nil
}

// RecallJob is [Recall] for the fleet that a job was sent to, whichever one
// config names. The ID may be any start of one that is unique. An empty one
// stands for any unfinished job that a transient node sent to a fleet.
//
// Unless config is Lazy, the node is taken to be for a retry. A job that ran on
// this machine alone is then given no fleet, and the node is made lazy if it
// would have nothing to place.
func RecallJob(config Config, id string) (Recalled, error) {
	s, own, err := openMemory(config)
	if err != nil {
		return Recalled{}, err
	}
	recalled := s.recallOwn(own)
	if id == "" {
		id = s.unfinishedVisit()
	}
	if id, err = s.jobs().Resolve(id); err != nil {
		recalled.Config.Lazy = true // the node explains an unknown job
		return recalled, nil
	}
	visit, err := s.way.Folder.Visit(id)
	if err != nil {
		return Recalled{}, rpc.Invalidf("%w; name the job's fleet with --join or --bootstrap", err)
	}
	if visit != nil {
		recalled = s.recallVisit(own, *visit)
	}
	if s.Lazy {
		return recalled, nil
	}
	switch summary, err := s.jobs().Peek(id); {
	case err != nil: // the node explains one that is damaged or in use, too
	case summary.GetVia(), summary.GetState() == wire.State_DONE:
		recalled.Config.Lazy = true
	case visit == nil && len(s.way.Bootstrap) == 0 && summary.GetRequestManager() != string(own.ID) && len(summary.GetKeepers()) < 2:
		recalled = Recalled{Config: s.Config}
	}
	return recalled, nil
}

func (s settings) unfinishedVisit() string {
	ids, _ := s.jobs().IDs() // the node explains a folder that cannot be listed
	for _, id := range ids {
		if !s.jobs().Unfinished(id) {
			continue
		}
		if visit, _ := s.way.Folder.Visit(id); visit != nil {
			return id
		}
	}
	return ""
}

func (s settings) jobs() store.Folder { return store.Folder(s.way.Folder.Path(state.JobsFolder)) }

func (s settings) recallOwn(own joining.Memory) Recalled {
	if !s.way.Means(own) {
		config := s.Config
		config.keyKnown = own.SwarmKey == nil // there is no other to try
		return Recalled{Config: config}
	}
	peers := slices.Concat(s.way.Bootstrap, own.Others())
	recalled := Recalled{Config: s.visiting(own.SwarmKey, peers), Unproven: len(s.way.Bootstrap) == 0 && own.NeverMet()}
	recalled.Config.Trust = slices.Concat(s.Trust, address.IDTexts(own.Trust))
	if own.Elsewhere != nil {
		recalled.PeerHost = own.Elsewhere.Host
	}
	return recalled
}

func (s settings) recallVisit(own joining.Memory, visit state.Visit) Recalled {
	visited := joining.Memory{Fleet: state.Fleet{SwarmKey: visit.SwarmKey, Bootstrap: visit.Peers}}
	recalled, peers := Recalled{Foreign: !own.IsFleet(visit.SwarmKey, visit.Peers), Displaced: !s.way.Means(visited)}, visit.Peers
	if !recalled.Foreign {
		peers = own.Others(peers...)
	}
	if !recalled.Displaced {
		peers = slices.Concat(s.way.Bootstrap, peers)
	}
	recalled.Config = s.visiting(visit.SwarmKey, peers)
	return recalled
}

// visiting returns the configuration with another fleet in place of its own.
func (s settings) visiting(key SwarmKey, peers []peer.AddrInfo) Config {
	config := s.Config
	config.SwarmKey, config.Bootstrap, config.Join, config.keyKnown = key, nil, "", true
	if needed, _ := s.way.NeedsRedeeming(); needed && slices.Equal(key, s.SwarmKey) {
		config.Join = s.Join
	}
	for _, p := range peers {
		p.Addrs = slices.DeleteFunc(slices.Clone(p.Addrs), func(addr ma.Multiaddr) bool { return !mesh.Dialable(addr) })
		config.Bootstrap = append(config.Bootstrap, address.Texts(p)...)
	}
	return config
}

// rememberVisit records the way into the fleet that a transient node has sent a
// job to, so that later commands on the job need no flag.
func (n *Node) rememberVisit(id, via string) {
	if n.role != roleVisitor && (n.role != roleAlone || via == "") {
		return
	}
	s, w := n.settings, n.way
	met, _ := n.member.Book(context.Background()) // the peers that it was given will do
	peers := slices.Concat(w.Bootstrap, met, w.Book)
	if manager, err := address.ParsePeer(via); err == nil {
		peers = slices.Insert(peers, 0, manager)
	}
	peers = address.Merge(peers)
	id, err := s.jobs().Resolve(id)
	if errors.Is(err, store.ErrUnknown) {
		return // it is another folder's job
	}
	if err == nil {
		err = s.way.Folder.SaveVisit(id, state.Visit{SwarmKey: w.SwarmKey, Peers: peers[:min(len(peers), joining.RememberedPeers)]})
	}
	if err != nil {
		n.log.Warn("cannot save the way to the job's fleet, so later commands on it need --join or --bootstrap", "cause", err)
	}
}

func openMemory(config Config) (s settings, m joining.Memory, err error) {
	config.Transient = true
	if s, err = config.parse(); err == nil {
		m, err = s.way.Memory(s.Lazy)
	}
	return s, m, err
}
