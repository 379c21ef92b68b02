// Package token reads and writes what lets a newcomer into a fleet: a token, or a swarm key file.
package token

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
)

const (
	family = "orthant"
	// The prefixes end in the format's version. The second is for a fleet with an authority.
	plainPrefix  = family + "1."
	secretPrefix = family + "2."
	maxSize      = 16 << 10
	// MaxPeers lets a token outlive any one of the peers that it names, and still fit on a line or two.
	MaxPeers     = 3
	maxAddrsEach = 3
)

// A Token holds the way into a fleet. Its text is the prefix, then in
// base64url: a frame with the swarm key; for each peer a frame with its ID, one
// with each address, and an empty one; and the CRC-32 of all that. In version 2
// frames with the fleet's ID and the secret follow the key, and the first peer is the issuer.
type Token struct {
	SwarmKey []byte
	Peers    []peer.AddrInfo
	// Fleet and Secret are set only in a fleet with an authority.
	Fleet  authority.ID
	Secret []byte
}

// Text is as secret as the swarm key.
func (t Token) Text() string {
	prefix, frames := plainPrefix, [][]byte{t.SwarmKey}
	if t.Secret != nil {
		prefix, frames = secretPrefix, append(frames, t.Fleet[:], t.Secret)
	}
	for _, p := range t.Peers {
		frames = append(frames, []byte(p.ID))
		for _, addr := range p.Addrs {
			frames = append(frames, addr.Bytes())
		}
		frames = append(frames, nil)
	}
	var body bytes.Buffer
	for _, frame := range frames {
		_ = mesh.WriteFrame(&body, frame) // a buffer takes everything
	}
	return seal(prefix, body.Bytes())
}

func seal(prefix string, body []byte) string {
	summed := binary.BigEndian.AppendUint32(slices.Clip(body), crc32.ChecksumIEEE(body))
	return prefix + base64.RawURLEncoding.EncodeToString(summed)
}

// Parse forgives what mail and chat do to a long word. Its errors never
// quote the token, which is a secret.
func Parse(text string) (Token, error) {
	if len(text) > maxSize {
		return Token{}, rpc.Invalidf("the token is over the limit of %d bytes; get one from `orthant invite`", maxSize)
	}
	text = strings.Trim(strings.Join(strings.Fields(text), ""), "\ufeff\"'`")
	if !looksLike(text) {
		if rest, ours := strings.CutPrefix(text, family); ours && strings.IndexAny(rest, "123456789") == 0 {
			return Token{}, rpc.Invalidf("the token is in a format that this release does not read; use the same release on both machines")
		}
		return Token{}, rpc.Invalidf("not a token: one starts with %q; get it from `orthant invite` on a member of the fleet", plainPrefix)
	}
	t, err := decode(text[len(plainPrefix):], strings.HasPrefix(text, secretPrefix))
	if err != nil {
		return Token{}, rpc.Invalidf("the token is cut short, mistyped or altered (%w); copy the whole of it again", err)
	}
	return t, nil
}

func looksLike(text string) bool {
	return strings.HasPrefix(text, plainPrefix) || strings.HasPrefix(text, secretPrefix)
}

// IsIn reports whether a token was pasted into a text.
func IsIn(text string) bool {
	return strings.Contains(text, plainPrefix) || strings.Contains(text, secretPrefix)
}

func decode(encoded string, hasSecret bool) (t Token, err error) {
	raw, err := base64.RawURLEncoding.DecodeString(encoded)
	end := len(raw) - crc32.Size
	if err != nil || end < 0 || crc32.ChecksumIEEE(raw[:end]) != binary.BigEndian.Uint32(raw[end:]) {
		return t, errors.New("its checksum is wrong")
	}
	body := bytes.NewReader(raw[:end])
	if t.SwarmKey, err = mesh.ReadFrame(body, KeySize); err != nil || t.SwarmKey != nil && len(t.SwarmKey) != KeySize {
		return t, errors.New("its swarm key is malformed")
	}
	if hasSecret {
		fleet, _ := mesh.ReadFrame(body, maxSize) // what is missing is empty
		t.Secret, _ = mesh.ReadFrame(body, maxSize)
		if t.Fleet = authority.IDFrom(fleet); t.SwarmKey == nil || t.Secret == nil || t.Fleet == (authority.ID{}) {
			return t, errors.New("its secret is malformed")
		}
	}
	for body.Len() > 0 || len(t.Peers) == 0 {
		p, err := readPeer(body)
		if err != nil {
			return t, errors.New("a peer in it is malformed")
		}
		t.Peers = append(t.Peers, p)
	}
	return t, nil
}

func readPeer(body *bytes.Reader) (p peer.AddrInfo, err error) {
	frame, err := mesh.ReadFrame(body, maxSize)
	if err != nil {
		return p, err
	}
	if p.ID, err = peer.IDFromBytes(frame); err != nil {
		return p, err
	}
	for {
		if frame, err = mesh.ReadFrame(body, maxSize); err != nil || len(frame) == 0 {
			return p, err
		}
		addr, err := ma.NewMultiaddrBytes(frame)
		if err != nil {
			return p, err
		}
		p.Addrs = append(p.Addrs, addr)
	}
}

// WaysIn picks from peers, in their order, those that a token names. It is empty if there are none.
func WaysIn(peers []peer.AddrInfo) []peer.AddrInfo {
	// Loopback addresses go in only when the whole fleet is on this machine.
	if outside := address.WithoutLoopback(peers); len(outside) > 0 {
		peers = outside
	}
	peers = slices.Clone(peers[:min(len(peers), MaxPeers)])
	for i := range peers {
		peers[i].Addrs = peers[i].Addrs[:min(len(peers[i].Addrs), maxAddrsEach)]
	}
	return peers
}
