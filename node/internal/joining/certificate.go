package joining

import (
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/guard"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
)

// A Certificate is a state folder's membership of a fleet with an authority, opened.
type Certificate struct {
	*guard.Guard
	swarmKey []byte
	hosts    []peer.AddrInfo
}

// openCertificate returns nil for a folder that has none.
func (w Way) openCertificate() (*Certificate, error) {
	stored, err := w.Folder.Membership()
	if stored == nil {
		return nil, err
	}
	key, err := w.Folder.Identity()
	if err != nil {
		return nil, err
	}
	register := authority.NewRegister(authority.IDFrom(stored.Fleet))
	if err := register.Add(authority.FromDisk, stored.Entries...); err != nil {
		w.Log.Warn("part of the list of members is damaged; others will send it again", "file", w.Folder.Path(state.MemberFile), "cause", err)
	}
	g, err := guard.New(guard.Config{Key: key, Register: register, Desk: w.Folder, Log: w.Log, Save: func(entries [][]byte) error {
		return w.changeMembership(func(m *state.Membership) { m.Entries = mergeEntries(m.Entries, entries) })
	}})
	if err == nil && errors.Is(g.Self().Check(), authority.ErrStranger) && !w.HasSecret() {
		err = fmt.Errorf("%s has no certificate for this folder's key; restore identity.key, or join with a new token", w.Folder.Path(state.MemberFile))
	}
	if err != nil {
		return nil, err
	}
	return &Certificate{Guard: g, swarmKey: stored.SwarmKey, hosts: stored.Hosts}, nil
}

// changeMembership does nothing to a folder that has left its fleet meanwhile.
func (w Way) changeMembership(change func(*state.Membership)) error {
	return w.Folder.ChangeMembership(func(m *state.Membership) (*state.Membership, error) {
		if m != nil {
			change(m)
		}
		return m, nil
	})
}

// GuardOf returns nil unless the folder has a certificate of the fleet with that swarm key.
func (w Way) GuardOf(swarmKey []byte) (*guard.Guard, error) {
	if swarmKey == nil {
		return nil, nil
	}
	certificate, err := w.Certificate()
	if err != nil {
		return nil, rpc.Invalid(err)
	}
	if certificate == nil || !slices.Equal(swarmKey, certificate.swarmKey) {
		return nil, nil
	}
	if err := certificate.Self().Check(); err != nil {
		return nil, rpc.Invalid(err)
	}
	return certificate.Guard, nil
}

// AdmitterOf takes a nil guard for a fleet with no authority.
func AdmitterOf(g *guard.Guard) mesh.Admitter {
	if g == nil {
		return nil
	}
	return g.Admit
}

// HostsOf returns the hosts that commands last met, if the folder has a certificate of the fleet with that swarm key.
func (w Way) HostsOf(swarmKey []byte) []peer.AddrInfo {
	g, _ := w.GuardOf(swarmKey) // making the mesh fails on it later
	if g == nil {
		return nil
	}
	certificate, _ := w.Certificate()
	return slices.DeleteFunc(slices.Clone(certificate.hosts), func(p peer.AddrInfo) bool { return !g.IsHost(p.ID) })
}
