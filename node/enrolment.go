package node

import (
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/guard"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/state"
)

// An enrolment is a state folder's membership of a fleet with an authority, opened.
type enrolment struct {
	*guard.Guard
	swarmKey SwarmKey
	hosts    []peer.AddrInfo
}

// openEnrolment returns nil for a folder that has none.
func (s settings) openEnrolment() (*enrolment, error) {
	if s.enrolled != nil {
		return s.enrolled, nil
	}
	stored, err := s.folder.Membership()
	if stored == nil {
		return nil, err
	}
	key, err := s.folder.Identity()
	if err != nil {
		return nil, err
	}
	register := authority.NewRegister(authority.IDFrom(stored.Fleet))
	if err := register.Add(authority.FromDisk, stored.Entries...); err != nil {
		s.Log.Warn("part of the list of members is damaged; others will send it again", "file", s.folder.Path(state.MemberFile), "cause", err)
	}
	g, err := guard.New(guard.Config{Key: key, Register: register, Desk: s.folder, Log: s.Log, Save: func(entries [][]byte) error {
		return s.changeMembership(func(m *state.Membership) { m.Entries = mergeEntries(m.Entries, entries) })
	}})
	if err == nil && errors.Is(g.Self().Check(), authority.ErrStranger) && s.invited.secret == nil {
		err = fmt.Errorf("%s has no certificate for this folder's key; restore identity.key, or join with a new token", s.folder.Path(state.MemberFile))
	}
	if err != nil {
		return nil, err
	}
	return &enrolment{Guard: g, swarmKey: stored.SwarmKey, hosts: stored.Hosts}, nil
}

// changeMembership does nothing to a folder that has left its fleet meanwhile.
func (s settings) changeMembership(change func(*state.Membership)) error {
	return s.folder.ChangeMembership(func(m *state.Membership) (*state.Membership, error) {
		if m != nil {
			change(m)
		}
		return m, nil
	})
}

// guardOf returns nil unless the folder has a certificate of the fleet with that swarm key.
func (s settings) guardOf(swarmKey SwarmKey) (*guard.Guard, error) {
	if swarmKey == nil {
		return nil, nil
	}
	enrolled, err := s.enrolment()
	if err != nil {
		return nil, invalid(err)
	}
	if enrolled == nil || !slices.Equal(swarmKey, enrolled.swarmKey) {
		return nil, nil
	}
	if err := enrolled.Self().Check(); err != nil {
		return nil, invalid(err)
	}
	return enrolled.Guard, nil
}

func admitterOf(g *guard.Guard) mesh.Admitter {
	if g == nil {
		return nil
	}
	return g.Admit
}

// hostsOf returns the hosts that commands last met, if the folder has a certificate of the fleet with that swarm key.
func (s settings) hostsOf(swarmKey SwarmKey) []peer.AddrInfo {
	g, _ := s.guardOf(swarmKey) // making the mesh fails on it later
	if g == nil {
		return nil
	}
	enrolled, _ := s.enrolment()
	return slices.DeleteFunc(slices.Clone(enrolled.hosts), func(p peer.AddrInfo) bool { return !g.IsHost(p.ID) })
}
