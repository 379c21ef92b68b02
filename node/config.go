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
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/joining"
	"github.com/orthant/orthant/node/internal/resources"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/node/internal/token"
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
	// ownerKey and certificate, if set, stand in for the identity and the certificate in Dir.
	ownerKey    crypto.PrivKey
	certificate *joining.Certificate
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
		return "", rpc.Invalidf("there is no default state folder (%w); name one with --dir", err)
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
		return "", rpc.Invalid(err)
	}
	id, err := peer.IDFromPrivateKey(key)
	return id.String(), err
}

// settings is a Config that has been checked, with its text parsed.
type settings struct {
	Config
	// way is as it was given. A running node has its own, with what it has learnt since.
	way              joining.Way
	listen, announce []ma.Multiaddr
	startLists       peerLists // a reload changes them, so a running peer reads Node.lists
}

// peerLists say whose work a peer takes, and where its own may go.
type peerLists struct {
	allow, trust []peer.ID
	allowMembers bool
}

func (c Config) parse() (s settings, err error) {
	s.Config = c
	s.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	if s.way.Folder, err = stateFolder(c.Dir); err != nil {
		return s, err
	}
	if c.WhenIdle < 0 {
		return s, rpc.Invalidf("--when-idle: %v is less than no time", c.WhenIdle)
	}
	for _, step := range []func() error{s.parseAddrs, s.parseFleet, s.parsePeerLists} {
		if err := step(); err != nil {
			return s, rpc.Invalid(err)
		}
	}
	s.way.SwarmKey, s.way.KeyKnown, s.way.Name, s.way.Log = s.SwarmKey, c.keyKnown, c.Machine.Name, s.Log
	s.way = joining.New(s.way, c.certificate)
	return s, nil
}

func (s *settings) parseAddrs() (err error) {
	if s.listen, err = address.ParseEach("listen address", s.Listen, address.Parse); err != nil {
		return err
	}
	s.announce, err = address.ParseEach("announced address", s.Announce, address.ParseAnnounced)
	return err
}

func (s *settings) parseFleet() (err error) {
	if s.SwarmKey != nil && len(s.SwarmKey) != token.KeySize {
		return fmt.Errorf("the swarm key has %d bytes, and must have %d", len(s.SwarmKey), token.KeySize)
	}
	if s.Axes != nil {
		if s.Axes, err = space.ParseAxes(s.Axes.String()); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(s.Bootstrap, func(text string) bool { return token.IsIn(text) && !strings.HasPrefix(text, "/") }) {
		return errors.New("a token is not a bootstrap address; pass it with --join")
	}
	peers, err := address.ParseEach("bootstrap address", s.Bootstrap, address.ParsePeer)
	if err != nil {
		return err
	}
	if s.Join != "" {
		invited, err := token.Parse(s.Join)
		if err != nil {
			return err
		}
		if s.SwarmKey != nil && !slices.Equal(s.SwarmKey, invited.SwarmKey) {
			return errors.New("the token is for a fleet that does not have this swarm key; give only the token")
		}
		s.way.Token, s.SwarmKey, peers = &invited, invited.SwarmKey, append(peers, invited.Peers...)
	}
	s.way.Bootstrap = address.Merge(peers)
	return nil
}

func (s *settings) parsePeerLists() (err error) {
	allow := slices.DeleteFunc(slices.Clone(s.Allow), func(text string) bool { return strings.EqualFold(text, AllowMembers) })
	lists := &s.startLists
	lists.allowMembers = len(allow) < len(s.Allow)
	if lists.allow, err = address.ParseEach("allowed peer", allow, address.ParseID); err != nil {
		return err
	}
	lists.trust, err = address.ParseEach("trusted peer", s.Trust, address.ParseID)
	return err
}

// machine is what a Config says of the machine, for a node in a role.
func (c Config) machine(as role) resources.Config {
	return resources.Config{
		Probe: !c.SkipProbe && as != roleVisitor, Given: c.Machine, Consumable: c.Consumable,
		Federation: c.Federation, Relay: c.Relay, WhenIdle: c.WhenIdle > 0 && as == rolePeer,
	}
}
