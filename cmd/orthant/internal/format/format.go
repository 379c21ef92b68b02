// Package format writes figures and names for people.
package format

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/space"
)

// Seconds writes a time with about three digits.
func Seconds(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	switch {
	case d < 10*time.Millisecond:
		d = d.Round(100 * time.Microsecond)
	case d < time.Second:
		d = d.Round(time.Millisecond)
	case d < time.Minute:
		d = d.Round(100 * time.Millisecond)
	default:
		d = d.Round(time.Second)
	}
	return d.String()
}

// Count writes "1 peer" or "3 peers".
func Count(n int, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "ch"):
		noun += "es"
	default:
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Peer is a peer's name, or else the end of its ID: all IDs begin alike.
func Peer(name, id string) string {
	const shown = 8
	if len(id) > shown {
		id = "…" + id[len(id)-shown:]
	}
	return cmp.Or(name, id, "-")
}

// IsNamed tells a user's name from the peer ID that stands for a user in a fleet with no names.
func IsNamed(user string) bool {
	_, notID := peer.Decode(user)
	return notID != nil && user != ""
}

// User writes a name whole, and the end of an ID.
func User(user string) string {
	if IsNamed(user) {
		return user
	}
	return Peer("", user)
}

// Machine writes "cpu=8 mem=32GiB disk=1TB", with gpu if there is one.
func Machine(capacity space.Amounts) string {
	var parts []string
	for _, key := range space.DefaultAxes() {
		if capacity[key] > 0 {
			parts = append(parts, key+"="+space.FormatQuantity(key, capacity[key]))
		}
	}
	return strings.Join(parts, " ")
}

// Keys lists the attributes: the usual ones first, then the others by name.
func Keys(amounts space.Amounts) []string {
	usual := space.DefaultAxes()
	rank := func(key string) int {
		if i := slices.Index(usual, key); i >= 0 {
			return i
		}
		return len(usual)
	}
	return slices.SortedFunc(maps.Keys(amounts), func(a, b string) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a, b)) })
}
