package mesh

import (
	"context"
	"errors"
	"syscall"
	"testing"

	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
)

// The addresses here are only compared, never dialled.
func TestWhatADialProves(t *testing.T) {
	type (
		addrs    = []ma.Multiaddr
		failures = []failure
	)
	lan, vpn, bridge := ma.StringCast("/ip4/192.0.2.7/tcp/1"), ma.StringCast("/ip4/198.51.100.7/tcp/1"), ma.StringCast("/ip4/172.17.0.1/tcp/1")
	name := ma.StringCast("/dns/host.example/tcp/1")
	refuses := func(addr ma.Multiaddr) failure { return failure{addr: addr, fault: NotListening} }
	reached, allFailed, timedOut := sighting{elsewhere, lan}, &swarm.DialError{}, context.DeadlineExceeded
	for what, c := range map[string]struct {
		known evidence
		cause error
		fault Fault
		at    ma.Multiaddr
		gone  bool
	}{
		"all refuse": {evidence{addrs: addrs{lan, vpn}, failures: failures{refuses(lan), refuses(vpn)}}, allFailed, NotListening, lan, true},
		"all that libp2p kept refuse": {
			evidence{addrs: addrs{lan}, failures: failures{refuses(lan)}}, &swarm.DialError{Skipped: 1}, NotListening, lan, false,
		},
		"all that resolve refuse": {
			evidence{addrs: addrs{lan}, unresolved: addrs{name}, failures: failures{refuses(lan)}}, allFailed, NotListening, lan, false,
		},
		"it refuses where it was reached": {
			evidence{addrs: addrs{vpn, lan}, sighting: reached, failures: failures{refuses(lan)}}, timedOut, NotListening, lan, true,
		},
		"it refuses where it never was": {
			evidence{addrs: addrs{vpn, lan}, sighting: reached, failures: failures{refuses(vpn)}}, timedOut, NotListening, vpn, false,
		},
		"it has moved from where it was reached": {
			evidence{addrs: addrs{vpn}, sighting: reached, failures: failures{refuses(lan)}}, timedOut, NotListening, lan, false,
		},
		"an address went untried for want of a descriptor": {
			evidence{addrs: addrs{vpn, lan}, sighting: reached, failures: failures{refuses(lan), {addr: vpn, fault: NoDescriptors}}},
			allFailed, NoDescriptors, vpn, false,
		},
		"our own bridge refuses": {evidence{addrs: addrs{bridge, lan}, failures: failures{refuses(bridge)}}, timedOut, NoAnswer, lan, false},
		"our own bridge has another key": {
			evidence{addrs: addrs{bridge, lan}, failures: failures{{addr: bridge, fault: WrongSwarmKey}, refuses(lan)}},
			allFailed, NotListening, lan, true,
		},
		"a peer elsewhere has only our address": {
			evidence{addrs: addrs{bridge}, sighting: sighting{place: elsewhere}, failures: failures{refuses(bridge)}},
			allFailed, NoAddress, bridge, false,
		},
		"a peer here has only our address": {
			evidence{addrs: addrs{bridge}, sighting: sighting{place: here}, failures: failures{refuses(bridge)}},
			allFailed, NotListening, bridge, true,
		},
		"a router sends the dial back to us": {
			evidence{addrs: addrs{lan}, failures: failures{{addr: lan, fault: WrongPeer, actual: "self"}}}, allFailed, NoAddress, lan, false,
		},
	} {
		c.known.self, c.known.ownIPs = "self", ownIPs{{ip: bridge[0]}}
		if got := c.known.explain(c.cause); got.Fault != c.fault || !got.Addr.Equal(c.at) || errors.Is(got, ErrRefused) != c.gone {
			t.Errorf("%s: %v (gone: %t)", what, got, errors.Is(got, ErrRefused))
		}
	}
}

func TestOwnAddressesAreKeptWhileTheyCannotBeListed(t *testing.T) {
	own := ownIPs{{ip: ma.StringCast("/ip4/192.0.2.7")[0]}}
	cache := ipCache{ips: own, list: func() (ownIPs, error) { return nil, syscall.EMFILE }}
	if got := cache.get(); len(got) != 1 {
		t.Errorf("got %v", got)
	}
}
