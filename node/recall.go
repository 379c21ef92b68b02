package node

import (
	"context"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/state"
)

// visitPeers is how many members of its fleet a job remembers.
const visitPeers = 16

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
	visit, err := s.folder.Visit(id)
	if err != nil {
		return Recalled{}, invalidf("%w; name the job's fleet with --join or --bootstrap", err)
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
	case visit == nil && len(s.bootstrap) == 0 && summary.GetRequestManager() != string(own.id) && len(summary.GetKeepers()) < 2:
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
		if visit, _ := s.folder.Visit(id); visit != nil {
			return id
		}
	}
	return ""
}

func (s settings) jobs() store.Folder { return store.Folder(s.folder.Path(state.JobsFolder)) }

// A memory is what a state folder knows of a fleet.
type memory struct {
	state.Fleet
	id   peer.ID
	book []peer.AddrInfo
	// elsewhere is set if the peer may be running on another machine.
	elsewhere *state.Holder
}

func openMemory(config Config) (s settings, m memory, err error) {
	config.Transient = true
	if s, err = config.parse(); err != nil {
		return s, m, err
	}
	if m.id, err = s.folder.ID(); err != nil {
		return s, m, invalid(err)
	}
	if m.Fleet, err = s.folder.Fleet(); err != nil {
		if len(s.bootstrap) == 0 && !s.Lazy {
			return s, m, invalid(err)
		}
		s.Log.Warn("going on without the saved fleet", "cause", err)
		return s, m, nil
	}
	if m.book, err = s.folder.Book(); err != nil {
		s.Log.Warn("going on without the saved peers", "cause", err)
	}
	if membership, _ := s.folder.Membership(); membership != nil && slices.Equal(membership.SwarmKey, m.SwarmKey) { // the node explains a damaged one
		m.book = mergePeers(slices.Concat(m.book, membership.Hosts))
	}
	if holder, elsewhere := holderElsewhere(s.folder); elsewhere {
		m.elsewhere = &holder
	}
	return s, m, nil
}

// others returns the members that may be running: the folder's own peer only if another machine may have it.
func (m memory) others(more ...peer.AddrInfo) []peer.AddrInfo {
	others := slices.DeleteFunc(slices.Concat(more, m.Bootstrap, m.book), func(p peer.AddrInfo) bool { return p.ID == m.id })
	if m.elsewhere != nil {
		others = append(others, m.elsewhere.Peer)
	}
	return others
}

// knowsAny reports whether one of the peers is a remembered member.
func (m memory) knowsAny(peers []peer.AddrInfo) bool {
	return slices.ContainsFunc(append(m.others(), peer.AddrInfo{ID: m.id}), func(known peer.AddrInfo) bool {
		return slices.ContainsFunc(peers, func(p peer.AddrInfo) bool { return p.ID == known.ID })
	})
}

// isFleet reports whether a key and some members are those of the remembered
// fleet. Open fleets can be told apart only by their members.
func (m memory) isFleet(key []byte, members []peer.AddrInfo) bool {
	return slices.Equal(key, m.SwarmKey) && (key != nil || m.knowsAny(members))
}

// neverMet relies on the axes being saved on joining, and on a founder having no bootstrap peers.
func (m memory) neverMet() bool {
	isOther := func(p peer.AddrInfo) bool { return p.ID != m.id }
	return len(m.book) == 0 && (m.Axes == nil || !slices.ContainsFunc(m.Bootstrap, isOther))
}

// means reports whether the settings name the remembered fleet, or none.
func (s settings) means(m memory) bool {
	if s.SwarmKey != nil || s.Join != "" {
		return m.isFleet(s.SwarmKey, s.bootstrap)
	}
	return len(s.bootstrap) == 0 || m.knowsAny(s.bootstrap)
}

func (s settings) recallOwn(own memory) Recalled {
	if !s.means(own) {
		config := s.Config
		config.keyKnown = own.SwarmKey == nil // there is no other to try
		return Recalled{Config: config}
	}
	peers := slices.Concat(s.bootstrap, own.others())
	recalled := Recalled{Config: s.visiting(own.SwarmKey, peers), Unproven: len(s.bootstrap) == 0 && own.neverMet()}
	recalled.Config.Trust = slices.Concat(s.Trust, idTexts(own.Trust))
	if own.elsewhere != nil {
		recalled.PeerHost = own.elsewhere.Host
	}
	return recalled
}

func (s settings) recallVisit(own memory, visit state.Visit) Recalled {
	visited := memory{Fleet: state.Fleet{SwarmKey: visit.SwarmKey, Bootstrap: visit.Peers}}
	recalled, peers := Recalled{Foreign: !own.isFleet(visit.SwarmKey, visit.Peers), Displaced: !s.means(visited)}, visit.Peers
	if !recalled.Foreign {
		peers = own.others(peers...)
	}
	if !recalled.Displaced {
		peers = slices.Concat(s.bootstrap, peers)
	}
	recalled.Config = s.visiting(visit.SwarmKey, peers)
	return recalled
}

// visiting returns the configuration with another fleet in place of its own.
func (s settings) visiting(key SwarmKey, peers []peer.AddrInfo) Config {
	config := s.Config
	config.SwarmKey, config.Bootstrap, config.Join, config.keyKnown = key, nil, "", true
	if needed, _ := s.needsRedeeming(); needed && slices.Equal(key, s.SwarmKey) {
		config.Join = s.Join
	}
	for _, p := range peers {
		p.Addrs = slices.DeleteFunc(slices.Clone(p.Addrs), func(addr ma.Multiaddr) bool { return !mesh.Dialable(addr) })
		config.Bootstrap = append(config.Bootstrap, fullAddrs(p)...)
	}
	return config
}

// rememberVisit records the way into the fleet that a transient node has sent a
// job to, so that later commands on the job need no flag.
func (n *Node) rememberVisit(id, via string) {
	if n.role != roleVisitor && (n.role != roleAlone || via == "") {
		return
	}
	s := n.settings
	met, _ := n.member.Book(context.Background()) // the peers that it was given will do
	peers := slices.Concat(s.bootstrap, met, s.book)
	if manager, err := parsePeerAddr(via); err == nil {
		peers = slices.Insert(peers, 0, manager)
	}
	peers = mergePeers(peers)
	id, err := s.jobs().Resolve(id)
	if errors.Is(err, store.ErrUnknown) {
		return // it is another folder's job
	}
	if err == nil {
		err = s.folder.SaveVisit(id, state.Visit{SwarmKey: s.SwarmKey, Peers: peers[:min(len(peers), visitPeers)]})
	}
	if err != nil {
		n.log.Warn("cannot save the way to the job's fleet, so later commands on it need --join or --bootstrap", "cause", err)
	}
}
