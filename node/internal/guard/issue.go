package guard

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/authority"
)

// A Desk stores an admin's invitations.
type Desk interface {
	Invitations() (authority.Invitations, error)
	SaveInvitations(authority.Invitations) error
}

// Invite notes an invitation, which only this peer can then redeem.
func (g *Guard) Invite(invitation authority.Invitation) error {
	g.inviting.Lock()
	defer g.inviting.Unlock()
	list, err := g.config.Desk.Invitations()
	if err != nil {
		return err
	}
	if err := g.change(func(i authority.Issuer) (err error) {
		list, err = i.Invite(list, invitation)
		return err
	}); err != nil {
		return err
	}
	return g.config.Desk.SaveInvitations(list)
}

// redeem stores the use before it makes the certificate, so that no crash lets a token work twice.
func (g *Guard) redeem(hello *authority.Hello, key peer.ID) error {
	g.inviting.Lock()
	defer g.inviting.Unlock()
	list, err := g.config.Desk.Invitations()
	if err != nil {
		return fmt.Errorf("the token's issuer cannot read its invitations: %w", err)
	}
	var certify func() error
	if err := g.change(func(i authority.Issuer) (err error) {
		list, certify, err = i.Spend(list, hello.GetSecret(), key, hello.GetMachineName(), time.Now())
		return err
	}); err != nil {
		return err
	}
	if err := g.config.Desk.SaveInvitations(list); err != nil {
		return fmt.Errorf("the token's issuer cannot note its use, so it is still good: %w", err)
	}
	return g.change(func(authority.Issuer) error { return certify() })
}

// Revoke removes a user, a machine or one key, here. Spread tells the others.
func (g *Guard) Revoke(who string) (revoked authority.Revoked, err error) {
	list, _ := g.config.Desk.Invitations() // a damaged list must not stand in the way
	err = g.change(func(i authority.Issuer) (err error) {
		revoked, err = i.Revoke(who, list, time.Now())
		return err
	})
	return revoked, err
}

// Vouch certifies a key as a login's. The first time, it waits a moment for the certificate to reach the connected
// peers.
func (g *Guard) Vouch(ctx context.Context, login string, key peer.ID) error {
	stranger := g.UserOf(key) == ""
	err := g.change(func(i authority.Issuer) error { return i.Vouch(login, key, time.Now()) })
	if stranger && err == nil {
		g.Spread(ctx)
	}
	return err
}
