package login

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"

	"github.com/libp2p/go-libp2p/core/crypto"
)

// keyDomain must never change. A login's key is derived from it, and a login with another key would lose its jobs.
const keyDomain = "orthant login key 1\x00"

// Key derives a login's key from that of its machine's peer. It reveals nothing of that key, nor of another login's.
func Key(peerKey crypto.PrivKey, name string) (crypto.PrivKey, error) {
	secret, err := peerKey.Raw()
	if err != nil {
		return nil, err
	}
	seed, err := hkdf.Key(sha256.New, secret, nil, keyDomain+name, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	return crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed))
}
