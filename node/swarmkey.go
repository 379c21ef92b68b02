package node

import (
	"io"

	"github.com/orthant/orthant/node/internal/token"
)

// A SwarmKey is the secret that closes a fleet: only peers that hold it can
// connect. It is libp2p's pre-shared key, of 32 bytes.
type SwarmKey []byte

// NewSwarmKey returns a random key.
func NewSwarmKey() SwarmKey { return token.NewKey() }

// File returns the key as the content of a libp2p swarm key file.
func (k SwarmKey) File() string { return token.KeyFile(k) }

// ReadSwarmKey reads a libp2p swarm key file in base16 or base64, whatever an
// editor did to its line endings, spaces and encoding. Text above the first
// line is ignored, and the 64 digits alone will do.
func ReadSwarmKey(r io.Reader) (SwarmKey, error) {
	return token.ReadKey(r)
}
