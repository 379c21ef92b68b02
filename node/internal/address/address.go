// Package address reads and writes the IDs and multiaddrs of peers.
package address

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/mesh"
)

// ParseEach reads a list, and names in its error the entry that is wrong.
func ParseEach[T any](what string, texts []string, parse func(string) (T, error)) ([]T, error) {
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

// ParseID reads a peer ID.
func ParseID(text string) (peer.ID, error) {
	id, err := peer.Decode(text)
	if err != nil {
		return "", errors.New("not a peer ID; `orthant id` prints one, like 12D3KooW…")
	}
	return id, nil
}

const addrForms = "write a multiaddr like /ip4/192.0.2.7/tcp/4001, /ip6/2001:db8::7/tcp/4001, /dns/host.example/tcp/4001 or /ip4/192.0.2.7/udp/4001/quic-v1"

// Parse reads a multiaddr with a host and a port.
func Parse(text string) (ma.Multiaddr, error) {
	addr, err := ma.NewMultiaddr(text)
	if err != nil || !mesh.Dialable(addr) || mesh.IsRelayed(addr) {
		return nil, fmt.Errorf("not a host and a port; %s", addrForms)
	}
	return addr, nil
}

// ParseAnnounced is Parse for an address that others are to dial.
func ParseAnnounced(text string) (ma.Multiaddr, error) {
	addr, err := Parse(text)
	if err == nil && (addr[1].Value() == "0" || addr[0].Value() == "0.0.0.0" || addr[0].Value() == "::") {
		return nil, errors.New("others cannot dial that; name the host and the port at which they reach this peer")
	}
	return addr, err
}

// ParsePeer reads a multiaddr that ends in a peer's ID.
func ParsePeer(text string) (peer.AddrInfo, error) {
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

// Merge gives each peer one entry with all its addresses, keeping their order.
func Merge(peers []peer.AddrInfo) []peer.AddrInfo {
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

// Texts returns a peer's addresses as text, each ending in its ID.
func Texts(p peer.AddrInfo) []string {
	full := make([]string, len(p.Addrs))
	for i, addr := range p.Addrs {
		full[i] = addr.String() + "/p2p/" + p.ID.String()
	}
	return full
}

// IDTexts writes peer IDs.
func IDTexts(ids []peer.ID) []string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = id.String()
	}
	return texts
}

// WithoutLoopback drops loopback addresses, and the peers that have no others.
func WithoutLoopback(peers []peer.AddrInfo) []peer.AddrInfo {
	var outside []peer.AddrInfo
	for _, p := range peers {
		if p.Addrs = slices.DeleteFunc(slices.Clone(p.Addrs), mesh.IsLoopback); len(p.Addrs) > 0 {
			outside = append(outside, p)
		}
	}
	return outside
}
