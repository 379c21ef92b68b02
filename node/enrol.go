package node

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/guard"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/state"
)

// Init makes a fleet with an authority in config's Dir, whose identity is its first admin.
// [Start] on that folder then runs it. A folder that had a swarm key keeps it, and leaves the peers that it knew.
func Init(config Config, admin string) (Member, error) {
	s, unlock, err := config.openStopped()
	if err != nil {
		return Member{}, err
	}
	defer unlock() //nolint:errcheck // the lock ends with the process at the latest
	member, err := s.found(admin)
	if err != nil {
		return Member{}, invalid(err)
	}
	return newMember(member), nil
}

func (c Config) openStopped() (s settings, unlock func() error, err error) {
	if s, err = c.parse(); err != nil {
		return s, nil, err
	}
	unlock, err = s.lockStopped()
	return s, unlock, err
}

func (s settings) lockStopped() (unlock func() error, err error) {
	if unlock, err = s.folder.Lock(); errors.Is(err, state.ErrLocked) {
		err = fmt.Errorf("%w; stop it first, or name another folder with --dir", err)
	}
	if err != nil {
		return nil, invalid(err)
	}
	return unlock, nil
}

func (s settings) found(admin string) (founder authority.Member, err error) {
	if enrolled, err := s.enrolment(); enrolled != nil || err != nil {
		return founder, cmp.Or(err, s.alreadyMember())
	}
	key, errKey := s.folder.Identity()
	saved, errFleet := s.folder.Fleet()
	if err := cmp.Or(errKey, errFleet); err != nil {
		return founder, err
	}
	register, err := authority.Found(key, admin, time.Now())
	if err != nil {
		return founder, err
	}
	fleet := state.Fleet{SwarmKey: s.SwarmKey, Axes: saved.Axes}
	if fleet.SwarmKey == nil {
		fleet.SwarmKey = saved.SwarmKey
	}
	if fleet.SwarmKey == nil {
		fleet.SwarmKey = NewSwarmKey()
	}
	return register.Members()[0], s.moveInto(fleet, register, nil)
}

func (s settings) alreadyMember() error {
	return fmt.Errorf("%s already belongs to a fleet with an authority; name another folder with --dir, or delete %s to leave that fleet for good",
		s.folder, s.folder.Path(state.MemberFile))
}

// moveInto makes the locked folder a member's. The membership is written last, so that a try that was cut short can be made again.
func (s settings) moveInto(fleet state.Fleet, register *authority.Register, redeemed []byte) error {
	id := register.Fleet()
	return s.folder.ChangeMembership(func(m *state.Membership) (*state.Membership, error) {
		var err error
		if m == nil {
			m = &state.Membership{SwarmKey: fleet.SwarmKey, Fleet: id[:]}
			saved, _ := s.folder.Fleet() // only the port is kept, which firewalls may know
			fleet.Port = saved.Port
			err = cmp.Or(s.folder.SaveBook(nil), s.folder.SaveFleet(fleet))
		}
		m.Entries, m.Hosts = mergeEntries(m.Entries, register.Since(0)), mergeHosts(fleet.Bootstrap, m.Hosts)
		if redeemed != nil {
			m.Redeemed = append(m.Redeemed, redeemed)
		}
		return m, err
	})
}

// Join redeems the token in config's Join, and makes its Dir a member with no peer running. Later
// calls on that folder need no token. For a fleet with no authority it only remembers the way in.
func Join(ctx context.Context, config Config) (Member, error) {
	s, unlock, err := config.openStopped()
	if err != nil {
		return Member{}, err
	}
	defer unlock() //nolint:errcheck // the lock ends with the process at the latest
	if s.Join == "" {
		return Member{}, invalidf("there is no token; get one from `orthant invite`")
	}
	if s.invited.secret == nil {
		return s.joinEquals(ctx)
	}
	if err := s.redeem(ctx); err != nil {
		return Member{}, err
	}
	// The issuer may be off by the next command, so the folder needs to know other hosts.
	config.Transient, config.SkipProbe = true, true
	visitor, err := start(ctx, config, roleVisitor, nil)
	if err != nil {
		return Member{}, err
	}
	defer visitor.Close()
	_, _ = visitor.findHosts(ctx) // it knows the issuer, at least
	return newMember(visitor.guard.Self()), nil
}

// joinEquals is Join for a fleet in which the swarm key is all that a member has.
func (s settings) joinEquals(ctx context.Context) (Member, error) {
	if enrolled, err := s.enrolment(); enrolled != nil || err != nil {
		return Member{}, invalid(cmp.Or(err, s.alreadyMember()))
	}
	id, err := Identity(s.Dir)
	if err != nil {
		return Member{}, err
	}
	visitor, _, err := s.enterFleet(ctx, s.bootstrap)
	if err != nil {
		return Member{}, err
	}
	defer visitor.Close()
	if err := cmp.Or(s.folder.SaveBook(nil), s.folder.SaveFleet(state.Fleet{SwarmKey: s.SwarmKey, Bootstrap: s.bootstrap})); err != nil {
		return Member{}, err
	}
	return Member{ID: id}, s.folder.SaveBook(s.bootstrap)
}

// needsRedeeming reports whether the settings have a token with a secret that the folder has not used.
func (s settings) needsRedeeming() (bool, error) {
	if s.invited.secret == nil {
		return false, nil
	}
	switch m, err := s.folder.Membership(); {
	case m == nil:
		return true, err
	case authority.IDFrom(m.Fleet) != s.invited.fleet:
		return false, s.alreadyMember()
	default:
		return !slices.ContainsFunc(m.Redeemed, func(hash []byte) bool { return bytes.Equal(hash, authority.HashSecret(s.invited.secret)) }), nil
	}
}

// redeemInPassing is redeem for a short-lived node, which holds no lock and must not take the folder out of a fleet unasked.
func (s settings) redeemInPassing(ctx context.Context) error {
	if needed, err := s.needsRedeeming(); err != nil {
		return invalid(err)
	} else if !needed {
		return nil
	}
	if _, own, err := openMemory(Config{Dir: s.Dir}); err != nil {
		return err
	} else if !own.neverMet() && !slices.Equal(own.SwarmKey, s.SwarmKey) {
		return invalidf("%s belongs to another fleet; move it with `orthant join TOKEN`, or name another folder with --dir", s.folder)
	}
	unlock, err := s.lockStopped()
	if err != nil {
		return err
	}
	defer unlock() //nolint:errcheck // the lock ends with the process at the latest
	return s.redeem(ctx)
}

// redeem has the token's issuer certify the folder's key, if it has not yet. The caller holds the folder's lock.
func (s settings) redeem(ctx context.Context) error {
	needed, err := s.needsRedeeming()
	if err == nil && !needed {
		return nil
	}
	key, errKey := s.folder.Identity()
	if err := cmp.Or(err, errKey); err != nil {
		return invalid(err)
	}
	register := authority.NewRegister(s.invited.fleet)
	newcomer, err := guard.New(guard.Config{Key: key, Register: register, Save: func([][]byte) error { return nil }, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	caller, err := newTransientMesh(s.SwarmKey, newcomer.Redeem(s.invited.secret, cmp.Or(s.Machine.Name, hostName())), s.Log)
	if err != nil {
		return err
	}
	err = caller.Diagnose(ctx, s.invited.peers[0], dialPatience)
	caller.Close()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case faultOf(err) == mesh.Denied:
		return invalidf("cannot join: %w", err)
	case err != nil:
		return unreachable(fmt.Errorf("cannot reach the admin's peer that made the token, which has to run while the token is used: %w", err))
	}
	err = s.moveInto(state.Fleet{SwarmKey: s.SwarmKey, Bootstrap: s.bootstrap}, register, authority.HashSecret(s.invited.secret))
	if err != nil {
		return fmt.Errorf("cannot store the certificate; mend that, and use the same token again on this folder: %w", err)
	}
	return nil
}

// mergeEntries keeps each list's order, in which an entry comes after its issuer.
func mergeEntries(stored, more [][]byte) [][]byte {
	has := make(map[string]bool, len(stored))
	for _, entry := range stored {
		has[string(entry)] = true
	}
	return append(stored, slices.DeleteFunc(more, func(entry []byte) bool { return has[string(entry)] })...)
}

// mergeHosts replaces the addresses of those that were met again, and drops the longest unmet.
func mergeHosts(met, known []peer.AddrInfo) []peer.AddrInfo {
	hosts := mergePeers(met)
	for _, old := range known {
		if !slices.ContainsFunc(met, func(p peer.AddrInfo) bool { return p.ID == old.ID }) {
			hosts = append(hosts, old)
		}
	}
	return hosts[:min(len(hosts), visitPeers)]
}
