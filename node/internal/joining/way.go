// Package joining gets a peer or a visitor into its fleet: with which swarm key, through which members, and with what certificate.
package joining

import (
	"log/slog"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/node/internal/token"
)

// RememberedPeers is how many members of its fleet a job remembers, and how many hosts a user's folder does.
const RememberedPeers = 16

// A Way is what is known of how a state folder gets into its fleet. [New] makes one.
type Way struct {
	Folder state.Folder
	// SwarmKey is nil for an open fleet, or if none was given. KeyKnown says that it is the first.
	SwarmKey []byte
	KeyKnown bool
	// Token may be nil. Its key and its peers are in SwarmKey and Bootstrap too.
	Token *token.Token
	// Bootstrap are tried first, and Book when none of them answers.
	Bootstrap, Book []peer.AddrInfo
	// Name is what the machine is certified as. Empty means its host name.
	Name string
	Log  *slog.Logger

	// Certificate is nil for a folder that has none. It reads the folder at the first call,
	// so that call must come after any token has been redeemed.
	Certificate func() (*Certificate, error)
}

// New completes a Way. A certificate, if given, stands in for the one in the folder.
func New(w Way, certificate *Certificate) Way {
	if w.Certificate = sync.OnceValues(w.openCertificate); certificate != nil {
		w.Certificate = func() (*Certificate, error) { return certificate, nil }
	}
	return w
}

// HasSecret reports whether the token is one of a fleet with an authority.
func (w Way) HasSecret() bool { return w.Token != nil && w.Token.Secret != nil }

// KnowsKey reports whether SwarmKey, even if nil, is that of the fleet to be visited.
func (w Way) KnowsKey() bool { return w.SwarmKey != nil || w.Token != nil || w.KeyKnown }

// KeysToTry returns the swarm keys that a visitor may need, nil being none.
// The one that the folder remembers may be for another fleet than this one.
func (w Way) KeysToTry() [][]byte {
	if w.KnowsKey() {
		return [][]byte{w.SwarmKey}
	}
	saved, err := w.Folder.Fleet()
	if err != nil {
		w.Log.Warn(err.Error())
	}
	if saved.SwarmKey == nil {
		return [][]byte{nil}
	}
	return [][]byte{saved.SwarmKey, nil}
}
