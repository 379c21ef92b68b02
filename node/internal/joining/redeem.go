package joining

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/guard"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/node/internal/token"
)

// LockStopped locks a folder on which no peer may be running.
func (w Way) LockStopped() (unlock func() error, err error) {
	if unlock, err = w.Folder.Lock(); errors.Is(err, state.ErrLocked) {
		err = fmt.Errorf("%w; stop it first, or name another folder with --dir", err)
	}
	if err != nil {
		return nil, rpc.Invalid(err)
	}
	return unlock, nil
}

// Found makes a fleet with an authority in the locked folder.
func (w Way) Found(admin string) (founder authority.Member, err error) {
	if certificate, err := w.Certificate(); certificate != nil || err != nil {
		return founder, cmp.Or(err, w.alreadyMember())
	}
	key, errKey := w.Folder.Identity()
	saved, errFleet := w.Folder.Fleet()
	if err := cmp.Or(errKey, errFleet); err != nil {
		return founder, err
	}
	register, err := authority.Found(key, admin, time.Now())
	if err != nil {
		return founder, err
	}
	fleet := state.Fleet{SwarmKey: w.SwarmKey, Axes: saved.Axes}
	if fleet.SwarmKey == nil {
		fleet.SwarmKey = saved.SwarmKey
	}
	if fleet.SwarmKey == nil {
		fleet.SwarmKey = token.NewKey()
	}
	return register.Members()[0], w.moveInto(fleet, register, nil)
}

func (w Way) alreadyMember() error {
	return fmt.Errorf("%s already belongs to a fleet with an authority; name another folder with --dir, or delete %s to leave that fleet for good",
		w.Folder, w.Folder.Path(state.MemberFile))
}

// moveInto makes the locked folder a member's. The membership is written last, so that a try that was cut short can be made again.
func (w Way) moveInto(fleet state.Fleet, register *authority.Register, redeemed []byte) error {
	id := register.Fleet()
	return w.Folder.ChangeMembership(func(m *state.Membership) (*state.Membership, error) {
		var err error
		if m == nil {
			m = &state.Membership{SwarmKey: fleet.SwarmKey, Fleet: id[:]}
			saved, _ := w.Folder.Fleet() // only the port is kept, which firewalls may know
			fleet.Port = saved.Port
			err = cmp.Or(w.Folder.SaveBook(nil), w.Folder.SaveFleet(fleet))
		}
		m.Entries, m.Hosts = mergeEntries(m.Entries, register.Since(0)), mergeHosts(fleet.Bootstrap, m.Hosts)
		if redeemed != nil {
			m.Redeemed = append(m.Redeemed, redeemed)
		}
		return m, err
	})
}

// JoinEquals makes the locked folder a member of a fleet in which the swarm key is all that a member has.
func (w Way) JoinEquals(ctx context.Context) error {
	if certificate, err := w.Certificate(); certificate != nil || err != nil {
		return rpc.Invalid(cmp.Or(err, w.alreadyMember()))
	}
	if _, err := w.Folder.Identity(); err != nil {
		return rpc.Invalid(err)
	}
	visitor, _, err := w.Enter(ctx, w.Bootstrap)
	if err != nil {
		return err
	}
	defer visitor.Close()
	if err := cmp.Or(w.Folder.SaveBook(nil), w.Folder.SaveFleet(state.Fleet{SwarmKey: w.SwarmKey, Bootstrap: w.Bootstrap})); err != nil {
		return err
	}
	return w.Folder.SaveBook(w.Bootstrap)
}

// NeedsRedeeming reports whether the way has a token with a secret that the folder has not used.
func (w Way) NeedsRedeeming() (bool, error) {
	if !w.HasSecret() {
		return false, nil
	}
	switch m, err := w.Folder.Membership(); {
	case m == nil:
		return true, err
	case authority.IDFrom(m.Fleet) != w.Token.Fleet:
		return false, w.alreadyMember()
	default:
		return !slices.ContainsFunc(m.Redeemed, func(hash []byte) bool { return bytes.Equal(hash, authority.HashSecret(w.Token.Secret)) }), nil
	}
}

// RedeemInPassing is Redeem for a short-lived node, which holds no lock and must not take the folder out of a fleet unasked.
func (w Way) RedeemInPassing(ctx context.Context) error {
	if needed, err := w.NeedsRedeeming(); err != nil {
		return rpc.Invalid(err)
	} else if !needed {
		return nil
	}
	if own, err := (Way{Folder: w.Folder, Log: slog.New(slog.DiscardHandler)}).Memory(false); err != nil {
		return err
	} else if !own.NeverMet() && !slices.Equal(own.SwarmKey, w.SwarmKey) {
		return rpc.Invalidf("%s belongs to another fleet; move it with `orthant join TOKEN`, or name another folder with --dir", w.Folder)
	}
	unlock, err := w.LockStopped()
	if err != nil {
		return err
	}
	defer unlock() //nolint:errcheck // the lock ends with the process at the latest
	return w.Redeem(ctx)
}

// Redeem has the token's issuer certify the folder's key, if it has not yet. The caller holds the folder's lock.
func (w Way) Redeem(ctx context.Context) error {
	needed, err := w.NeedsRedeeming()
	if err == nil && !needed {
		return nil
	}
	key, errKey := w.Folder.Identity()
	if err := cmp.Or(err, errKey); err != nil {
		return rpc.Invalid(err)
	}
	register := authority.NewRegister(w.Token.Fleet)
	newcomer, err := guard.New(guard.Config{Key: key, Register: register, Save: func([][]byte) error { return nil }, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	caller, err := newTransientMesh(w.SwarmKey, newcomer.Redeem(w.Token.Secret, cmp.Or(w.Name, state.HostName())), w.Log)
	if err != nil {
		return err
	}
	err = caller.Diagnose(ctx, w.Token.Peers[0], DialPatience)
	caller.Close()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case FaultOf(err) == mesh.Denied:
		return rpc.Invalidf("cannot join: %w", err)
	case err != nil:
		return rpc.Unreachable(fmt.Errorf("cannot reach the admin's peer that made the token, which has to run while the token is used: %w", err))
	}
	err = w.moveInto(state.Fleet{SwarmKey: w.SwarmKey, Bootstrap: w.Bootstrap}, register, authority.HashSecret(w.Token.Secret))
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
