package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/joining"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/token"
)

// A Role says what a member of a fleet with an authority may do.
type Role string

// The roles.
const (
	// RoleUser submits jobs, and sees only its own.
	RoleUser Role = "user"
	// RoleMachine also runs, manages and keeps every user's work.
	RoleMachine Role = "machine"
	// RoleAdmin also invites and revokes, and sees and cancels every job.
	RoleAdmin Role = "admin"
)

// DefaultExpiry is how long an [Invitation] is good unless it says.
const DefaultExpiry = 7 * 24 * time.Hour

// A Member is one certificate of a fleet with an authority. A user has one for each device.
type Member struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Logins is true of a machine that vouches for its logins, and Login of a user for whom one has.
	Logins bool `json:"logins,omitempty"`
	Login  bool `json:"login,omitempty"`
	// Issuer is empty for the first admin.
	Issuer    string    `json:"issuer,omitempty"`
	Issued    time.Time `json:"issued,omitzero"`
	Revoked   bool      `json:"revoked"`
	RevokedBy string    `json:"revoked_by,omitempty"`
}

func newMember(m authority.Member) Member {
	return Member{
		ID: m.Key.String(), Name: m.Name, Role: Role(m.Role.Word()), Logins: m.Logins, Login: m.Role == authority.Role_LOGIN,
		Issuer: m.Issuer, Issued: m.Issued, Revoked: m.RevokedBy != "", RevokedBy: m.RevokedBy,
	}
}

func newMembers(list []authority.Member) []Member {
	members := make([]Member, len(list))
	for i, m := range list {
		members[i] = newMember(m)
	}
	return members
}

// An Invitation describes a token that makes its bearer a member.
type Invitation struct {
	Role Role `json:"role"`
	// Name is that of a user or an admin. A machine brings its own.
	Name string `json:"name,omitempty"`
	// Logins lets a machine vouch for its own login names.
	Logins bool `json:"logins,omitempty"`
	// Expires is counted from now; 0 means [DefaultExpiry].
	Expires time.Duration `json:"expires,omitempty"`
	// Uses is how many state folders may join with it; 0 means 1.
	Uses int `json:"uses,omitempty"`
}

// A Revocation is the outcome of [Client.Revoke].
type Revocation struct {
	Revoked []Member `json:"revoked"`
	// Kept were invited by a revoked admin, and stay members.
	Kept []Member `json:"kept"`
	// Told is how many other machines are known to have heard. They pass it on.
	Told int `json:"told"`
}

var (
	inviteMemberMethod = rpc.JSON[Invitation, string]("/orthant/local/invite-member/1")
	membersMethod      = rpc.JSON[struct{}, []Member]("/orthant/local/members/1")
	revokeMethod       = rpc.JSON[string, Revocation]("/orthant/local/revoke/1")
)

var errNoAuthority = rpc.Invalid(errors.New("this fleet has no authority, so all who hold its key are equal; `orthant init` makes one that has named members"))

// InviteMember returns a token for [Join] or [Config.Join]. The client's peer must be an admin's, and must be running when the token is used.
func (c *Client) InviteMember(ctx context.Context, invitation Invitation) (string, error) {
	return inviteMemberMethod.Ask(ctx, c.open, invitation)
}

func (n *Node) inviteMember(ctx context.Context, asked Invitation) (string, error) {
	role := map[Role]authority.Role{RoleUser: authority.Role_USER, RoleMachine: authority.Role_MACHINE, RoleAdmin: authority.Role_ADMIN}[asked.Role]
	switch {
	case !n.hasAuthority():
		return "", errNoAuthority
	case n.role != rolePeer:
		return "", rpc.Invalidf("only a running peer can invite, since it has to redeem the token; start it with `orthant node`")
	case role == authority.Role_NO_ROLE:
		return "", rpc.Invalidf("%.40q is no role; invite a user, a machine or an admin", asked.Role)
	case asked.Role == RoleMachine && asked.Name != "":
		return "", rpc.Invalidf("a machine brings its own name")
	case asked.Role != RoleMachine && asked.Logins:
		return "", rpc.Invalidf("--logins goes only with --machine")
	case asked.Expires < 0 || asked.Uses < 0:
		return "", rpc.Invalidf("an invitation cannot have a negative number of uses, or time to live")
	}
	peers, err := n.waysIn(ctx)
	if err != nil {
		return "", err
	}
	if peers[0].ID != n.mesh.ID() {
		return "", rpc.Invalidf("this peer listens only on loopback, so no other machine could redeem its token; start it without --listen")
	}
	secret, now := []byte(rand.Text()), time.Now()
	err = n.guard.Invite(authority.Invitation{
		Hash: authority.HashSecret(secret), Role: role, Name: asked.Name, Logins: asked.Logins,
		Made: now, Expires: now.Add(cmp.Or(asked.Expires, DefaultExpiry)), Uses: max(asked.Uses, 1),
	})
	if err != nil {
		return "", rpc.Invalid(err)
	}
	return token.Token{SwarmKey: n.way.SwarmKey, Peers: peers, Fleet: n.guard.Fleet(), Secret: secret}.Text(), nil
}

// Members lists the fleet's certificates, revoked ones too.
func (c *Client) Members(ctx context.Context) ([]Member, error) {
	return membersMethod.Ask(ctx, c.open, struct{}{})
}

func (n *Node) members(context.Context, struct{}) ([]Member, error) {
	if !n.hasAuthority() {
		return nil, errNoAuthority
	}
	return newMembers(n.guard.Members()), nil
}

// Revoke removes a user with all its devices, or one peer by its ID, and ends their work. Only an admin may.
func (c *Client) Revoke(ctx context.Context, who string) (Revocation, error) {
	return revokeMethod.Ask(ctx, c.open, who)
}

func (n *Node) revoke(ctx context.Context, who string) (Revocation, error) {
	if !n.hasAuthority() {
		return Revocation{}, errNoAuthority
	}
	if n.role == roleVisitor {
		// It may be connected only to the machine that is to go.
		_, _ = n.way.FindHosts(ctx, n.lookup, n.guard)
		_ = joining.ConnectSome(ctx, n.mesh, n.way.KnownHosts(n.guard), joining.RememberedPeers, time.Second)
	}
	outcome, err := n.guard.Revoke(who)
	if err != nil {
		return Revocation{}, rpc.Invalid(err)
	}
	done := Revocation{Revoked: newMembers(outcome.Members), Kept: newMembers(outcome.Survivors), Told: n.guard.Spread(ctx)}
	if done.Told > 0 {
		return done, nil
	}
	if err := n.guard.Save(); err != nil {
		return done, fmt.Errorf("no other machine has heard of the revocation, and it cannot be stored here: %w", err)
	}
	isOtherHost := func(m authority.Member) bool { return m.IsHost() && m.Key != n.owner }
	if n.role.transient() && slices.ContainsFunc(n.guard.Members(), isOtherHost) {
		return done, rpc.Unreachable(errors.New("the revocation is stored here, but no machine has heard of it; start this folder's peer with `orthant node`, or run this again when one is up"))
	}
	return done, nil
}
