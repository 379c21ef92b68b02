package node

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

	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/mesh"
)

const (
	tokenFamily = "orthant"
	// The prefixes end in the format's version. The second is for a fleet with an authority.
	tokenPrefix       = tokenFamily + "1."
	secretTokenPrefix = tokenFamily + "2."
	maxTokenSize      = 16 << 10
)

// An invitation is what a token holds. The token is the prefix, then in
// base64url: a frame with the swarm key; for each peer a frame with its ID, one
// with each address, and an empty one; and the CRC-32 of all that. In version 2
// frames with the fleet's ID and the secret follow the key, and the first peer is the issuer.
type invitation struct {
	key    SwarmKey
	peers  []peer.AddrInfo
	fleet  authority.ID
	secret []byte
}

func (inv invitation) token() string {
	prefix, frames := tokenPrefix, [][]byte{inv.key}
	if inv.secret != nil {
		prefix, frames = secretTokenPrefix, append(frames, inv.fleet[:], inv.secret)
	}
	for _, p := range inv.peers {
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
	return sealToken(prefix, body.Bytes())
}

func sealToken(prefix string, body []byte) string {
	summed := binary.BigEndian.AppendUint32(slices.Clip(body), crc32.ChecksumIEEE(body))
	return prefix + base64.RawURLEncoding.EncodeToString(summed)
}

// parseToken forgives what mail and chat do to a long word. Its errors never
// quote the token, which is a secret.
func parseToken(token string) (invitation, error) {
	if len(token) > maxTokenSize {
		return invitation{}, invalidf("the token is over the limit of %d bytes; get one from `orthant invite`", maxTokenSize)
	}
	token = strings.Trim(strings.Join(strings.Fields(token), ""), "\ufeff\"'`")
	if !looksLikeToken(token) {
		if rest, ours := strings.CutPrefix(token, tokenFamily); ours && strings.IndexAny(rest, "123456789") == 0 {
			return invitation{}, invalidf("the token is in a format that this release does not read; use the same release on both machines")
		}
		return invitation{}, invalidf("not a token: one starts with %q; get it from `orthant invite` on a member of the fleet", tokenPrefix)
	}
	inv, err := decodeInvitation(token[len(tokenPrefix):], strings.HasPrefix(token, secretTokenPrefix))
	if err != nil {
		return invitation{}, invalidf("the token is cut short, mistyped or altered (%w); copy the whole of it again", err)
	}
	return inv, nil
}

func looksLikeToken(text string) bool {
	return strings.HasPrefix(text, tokenPrefix) || strings.HasPrefix(text, secretTokenPrefix)
}

func decodeInvitation(encoded string, hasSecret bool) (inv invitation, err error) {
	raw, err := base64.RawURLEncoding.DecodeString(encoded)
	end := len(raw) - crc32.Size
	if err != nil || end < 0 || crc32.ChecksumIEEE(raw[:end]) != binary.BigEndian.Uint32(raw[end:]) {
		return inv, errors.New("its checksum is wrong")
	}
	body := bytes.NewReader(raw[:end])
	if inv.key, err = mesh.ReadFrame(body, swarmKeySize); err != nil || inv.key != nil && len(inv.key) != swarmKeySize {
		return inv, errors.New("its swarm key is malformed")
	}
	if hasSecret {
		fleet, _ := mesh.ReadFrame(body, maxTokenSize) // what is missing is empty
		inv.secret, _ = mesh.ReadFrame(body, maxTokenSize)
		if inv.fleet = authority.IDFrom(fleet); inv.key == nil || inv.secret == nil || inv.fleet == (authority.ID{}) {
			return inv, errors.New("its secret is malformed")
		}
	}
	for body.Len() > 0 || len(inv.peers) == 0 {
		p, err := readInvitedPeer(body)
		if err != nil {
			return inv, errors.New("a peer in it is malformed")
		}
		inv.peers = append(inv.peers, p)
	}
	return inv, nil
}

func readInvitedPeer(body *bytes.Reader) (p peer.AddrInfo, err error) {
	frame, err := mesh.ReadFrame(body, maxTokenSize)
	if err != nil {
		return p, err
	}
	if p.ID, err = peer.IDFromBytes(frame); err != nil {
		return p, err
	}
	for {
		if frame, err = mesh.ReadFrame(body, maxTokenSize); err != nil || len(frame) == 0 {
			return p, err
		}
		addr, err := ma.NewMultiaddrBytes(frame)
		if err != nil {
			return p, err
		}
		p.Addrs = append(p.Addrs, addr)
	}
}
