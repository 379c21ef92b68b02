package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/space"
)

// AllowMembers in [Config.Allow] takes the work of every holder of the swarm key.
const AllowMembers = "members"

// KeepNone as [Config.KeepSize] makes a peer keep no job but those that it took itself.
const KeepNone = -1

// Config describes a peer. The zero value rejoins the fleet that the default
// state folder remembers, or founds a new one.
type Config struct {
	// Dir is the state folder; empty means [DefaultDir].
	Dir string
	// Transient makes a node for one short task. It does not lock Dir, listen or
	// join, so any number may run beside a peer on Dir, in whose name they
	// submit work. With Bootstrap or Join it visits that fleet. Without, it is a
	// pool of this machine alone.
	Transient bool
	// Lazy lets a transient node start without having reached the fleet that it
	// visits, so that it can read the jobs in Dir while that fleet is down. It has
	// no effect while only trying can tell whether the fleet has Dir's swarm key.
	Lazy bool

	// Listen holds multiaddrs. Empty means every interface, by TCP and in an open
	// fleet by QUIC, on the last run's port if it is free.
	Listen []string
	// Announce holds multiaddrs that others are told in place of those listened on.
	Announce []string
	// Bootstrap holds the multiaddrs of members, each ending in /p2p/ID. Dir
	// remembers them, the swarm key and the axes for later starts.
	Bootstrap []string
	// SwarmKey closes the fleet. Nil means the one that Dir remembers, if any.
	SwarmKey SwarmKey
	// Join is a token from [Client.Invite]. It supplies Bootstrap and SwarmKey. One from
	// [Client.InviteMember] also gets Dir its certificate, unless it has done so already.
	Join string
	// LAN finds members on the local network by mDNS, and announces this one.
	LAN bool
	// Relay carries connections to members that cannot be dialled.
	Relay bool
	// Axes, if nil, are the fleet's, and the default ones in a new fleet.
	Axes space.Axes

	// Machine overrides and adds to what the host probe finds. Its Free is not read.
	Machine space.Machine
	// SkipProbe makes Machine the whole description.
	SkipProbe bool
	// Consumable names further attributes that running commands use up.
	Consumable []string
	// Federation sets the label "federation".
	Federation string

	// Allow holds the peer IDs whose work this peer takes besides its own, or [AllowMembers].
	Allow []string
	// Trust holds the peer IDs that this peer sends work to, besides itself and
	// the members of a closed fleet.
	Trust []string
	// Socket is the path of a second socket, through which each login of this
	// machine uses the fleet under its own name. Empty means none,
	// except that the service of a machine invited with --logins has [ServiceSocket].
	Socket string

	// WhenIdle, if not 0, makes the peer take work only once nobody has used the machine for that long, and
	// stop its commands when someone does. It needs Linux. A transient node ignores it.
	WhenIdle time.Duration

	// Sandbox says whether commands are confined. A peer that is to confine them and cannot takes only its owner's work.
	Sandbox SandboxMode
	// Share holds the paths that confined commands may write, besides their own folders.
	Share []string
	// Hide holds the paths that they may not read, besides Dir and Socket: the files that keys and tokens came from.
	Hide []string

	// CacheSize bounds the job inputs kept in Dir, in bytes. 0 means 20 GiB.
	CacheSize int64
	// KeepSize bounds the copies of other peers' jobs in Dir, in bytes. 0 means 20 GiB, and [KeepNone] that it keeps none.
	KeepSize int64

	// HTTP is the host:port of the read-only dashboard and metrics; empty means none.
	HTTP string
	// Log gets messages for the user at Info and above, and detail at Debug. Nil discards all.
	Log *slog.Logger

	// OnReload answers [Client.Reload]. It reads the settings again, and passes them to [Node.Reconfigure].
	OnReload func(context.Context, *Node) (Reloaded, error)

	// keyKnown means that a nil SwarmKey is an open fleet, whatever key Dir remembers.
	keyKnown bool
	// ownerKey and enrolled, if set, stand in for the identity and the certificate in Dir.
	ownerKey crypto.PrivKey
	enrolled *enrolment
}

// DefaultDir returns the user's state folder for Orthant.
func DefaultDir() (string, error) {
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "orthant"), nil
	}
	find, below := os.UserHomeDir, ".local/state"
	if runtime.GOOS == "windows" || runtime.GOOS == "darwin" {
		find, below = os.UserConfigDir, ""
	}
	base, err := find()
	if err != nil {
		return "", invalidf("there is no default state folder (%w); name one with --dir", err)
	}
	return filepath.Join(base, below, "orthant"), nil
}

func stateFolder(dir string) (folder state.Folder, err error) {
	if dir == "" {
		dir, err = DefaultDir()
	} else {
		dir, err = filepath.Abs(dir)
	}
	return state.Folder(dir), err
}

// Identity returns the peer ID of a state folder, making its key if need be.
func Identity(dir string) (string, error) {
	folder, err := stateFolder(dir)
	if err != nil {
		return "", err
	}
	key, err := folder.Identity()
	if err != nil {
		return "", invalid(err)
	}
	id, err := peer.IDFromPrivateKey(key)
	return id.String(), err
}

// settings is a Config that has been checked, with its text parsed.
type settings struct {
	Config
	folder           state.Folder
	listen, announce []ma.Multiaddr
	bootstrap, book  []peer.AddrInfo
	invited          invitation
	// enrolment reads the folder at the first call, which comes after any token has been redeemed.
	enrolment  func() (*enrolment, error)
	startLists peerLists // a reload changes them, so a running peer reads Node.lists
	port       uint16    // to try first, when listen is empty
	firstRun   bool      // the folder remembers no fleet
	keepBook   bool      // a later release wrote the book, so it is not replaced
}

// peerLists say whose work a peer takes, and where its own may go.
type peerLists struct {
	allow, trust []peer.ID
	allowMembers bool
}

func (c Config) parse() (s settings, err error) {
	s.Config = c
	s.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	if s.folder, err = stateFolder(c.Dir); err != nil {
		return s, err
	}
	if c.WhenIdle < 0 {
		return s, invalidf("--when-idle: %v is less than no time", c.WhenIdle)
	}
	for _, step := range []func() error{s.parseAddrs, s.parseFleet, s.parsePeerLists} {
		if err := step(); err != nil {
			return s, invalid(err)
		}
	}
	s.enrolment = sync.OnceValues(s.openEnrolment)
	return s, nil
}

func (s *settings) parseAddrs() (err error) {
	if s.listen, err = parseEach("listen address", s.Listen, parseAddr); err != nil {
		return err
	}
	s.announce, err = parseEach("announced address", s.Announce, parseAnnounced)
	return err
}

func (s *settings) parseFleet() (err error) {
	if s.SwarmKey != nil && len(s.SwarmKey) != swarmKeySize {
		return fmt.Errorf("the swarm key has %d bytes, and must have %d", len(s.SwarmKey), swarmKeySize)
	}
	if s.Axes != nil {
		if s.Axes, err = space.ParseAxes(s.Axes.String()); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(s.Bootstrap, func(text string) bool {
		return (strings.Contains(text, tokenPrefix) || strings.Contains(text, secretTokenPrefix)) && !strings.HasPrefix(text, "/")
	}) {
		return errors.New("a token is not a bootstrap address; pass it with --join")
	}
	peers, err := parseEach("bootstrap address", s.Bootstrap, parsePeerAddr)
	if err != nil {
		return err
	}
	if s.Join != "" {
		invited, err := parseToken(s.Join)
		if err != nil {
			return err
		}
		if s.SwarmKey != nil && !slices.Equal(s.SwarmKey, invited.key) {
			return errors.New("the token is for a fleet that does not have this swarm key; give only the token")
		}
		s.invited, s.SwarmKey, peers = invited, invited.key, append(peers, invited.peers...)
	}
	s.bootstrap = mergePeers(peers)
	return nil
}

func (s *settings) parsePeerLists() (err error) {
	allow := slices.DeleteFunc(slices.Clone(s.Allow), func(text string) bool { return strings.EqualFold(text, AllowMembers) })
	lists := &s.startLists
	lists.allowMembers = len(allow) < len(s.Allow)
	if lists.allow, err = parseEach("allowed peer", allow, parsePeerID); err != nil {
		return err
	}
	lists.trust, err = parseEach("trusted peer", s.Trust, parsePeerID)
	return err
}

func parseEach[T any](what string, texts []string, parse func(string) (T, error)) ([]T, error) {
	var parsed []T
	for _, text := range texts {
		one, err := parse(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%s %q: %w", what, text, err)
		}
		parsed = append(parsed, one)
	}
	return parsed, nil
}

func parsePeerID(text string) (peer.ID, error) {
	id, err := peer.Decode(text)
	if err != nil {
		return "", errors.New("not a peer ID; `orthant id` prints one, like 12D3KooW…")
	}
	return id, nil
}

const addrForms = "write a multiaddr like /ip4/192.0.2.7/tcp/4001, /ip6/2001:db8::7/tcp/4001, /dns/host.example/tcp/4001 or /ip4/192.0.2.7/udp/4001/quic-v1"

func parseAddr(text string) (ma.Multiaddr, error) {
	addr, err := ma.NewMultiaddr(text)
	if err != nil || !mesh.Dialable(addr) || mesh.IsRelayed(addr) {
		return nil, fmt.Errorf("not a host and a port; %s", addrForms)
	}
	return addr, nil
}

func parseAnnounced(text string) (ma.Multiaddr, error) {
	addr, err := parseAddr(text)
	if err == nil && (addr[1].Value() == "0" || addr[0].Value() == "0.0.0.0" || addr[0].Value() == "::") {
		return nil, errors.New("others cannot dial that; name the host and the port at which they reach this peer")
	}
	return addr, err
}

func parsePeerAddr(text string) (peer.AddrInfo, error) {
	const fix = "copy one that `orthant node` prints, like /ip4/192.0.2.7/tcp/4001/p2p/12D3KooW…"
	full, err := ma.NewMultiaddr(text)
	if err != nil {
		return peer.AddrInfo{}, fmt.Errorf("not a multiaddr with a whole peer ID; %s", fix)
	}
	addr, id := peer.SplitAddr(full)
	switch {
	case id == "":
		return peer.AddrInfo{}, fmt.Errorf("it does not end in /p2p/ and the peer's ID; %s", fix)
	case !mesh.Dialable(addr):
		return peer.AddrInfo{}, fmt.Errorf("it names no host with a TCP or QUIC port; %s", fix)
	}
	return peer.AddrInfo{ID: id, Addrs: []ma.Multiaddr{addr}}, nil
}

// mergePeers gives each peer one entry with all its addresses, keeping their order.
func mergePeers(peers []peer.AddrInfo) []peer.AddrInfo {
	var merged []peer.AddrInfo
	for _, p := range peers {
		i := slices.IndexFunc(merged, func(other peer.AddrInfo) bool { return other.ID == p.ID })
		if i < 0 {
			i, merged = len(merged), append(merged, peer.AddrInfo{ID: p.ID})
		}
		for _, addr := range p.Addrs {
			if !slices.ContainsFunc(merged[i].Addrs, addr.Equal) {
				merged[i].Addrs = append(merged[i].Addrs, addr)
			}
		}
	}
	return merged
}

// fullAddrs returns a peer's addresses as text, each ending in its ID.
func fullAddrs(p peer.AddrInfo) []string {
	full := make([]string, len(p.Addrs))
	for i, addr := range p.Addrs {
		full[i] = addr.String() + "/p2p/" + p.ID.String()
	}
	return full
}
