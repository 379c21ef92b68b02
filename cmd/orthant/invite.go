package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/orthant/orthant/cmd/orthant/internal/notation"
	"github.com/orthant/orthant/node"
)

type inviteFlags struct {
	user, admin, expires string
	machine, logins      bool
	uses                 int
}

func newInviteCommand(a *app) *cobra.Command {
	var given inviteFlags
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Print a token with which a machine or a user joins",
		Long: `Print a token with which a machine or a user joins. It holds the addresses of several
peers and the swarm key, so keep it as secret as the key.

In a fleet made with 'init', an admin says whom it is for. It then works once, and only
while this peer runs.`,
		Example: `  orthant invite > token.txt
  orthant invite --user visitor --expires 2h
  orthant invite --machine --uses 40`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			invitation, err := given.invitation(cmd.Flags())
			if err != nil {
				return err
			}
			return a.invite(cmd.Context(), invitation)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&given.user, "user", "", "invite the user `NAME`, or another device of theirs")
	flags.BoolVar(&given.machine, "machine", false, "invite a machine, which runs every user's work")
	flags.StringVar(&given.admin, "admin", "", "invite the admin `NAME`")
	flags.BoolVar(&given.logins, "logins", false, "let the machine vouch for its login names, for 'node --socket'")
	flags.StringVar(&given.expires, "expires", "", "the token is good for this `DURATION` (default 7 days)")
	flags.IntVar(&given.uses, "uses", 1, "`N` state folders may join with the token")
	keepApart(cmd, [][2]string{{"user", "machine"}, {"user", "admin"}, {"machine", "admin"}})
	return cmd
}

// invitation has no role if the token is for a fleet with no authority.
func (f inviteFlags) invitation(flags *pflag.FlagSet) (invitation node.Invitation, err error) {
	switch invitation = (node.Invitation{Logins: f.logins, Uses: f.uses}); {
	case flags.Changed("user"):
		invitation.Role, invitation.Name = node.RoleUser, f.user
	case flags.Changed("admin"):
		invitation.Role, invitation.Name = node.RoleAdmin, f.admin
	case f.machine:
		invitation.Role = node.RoleMachine
	case slices.ContainsFunc([]string{"logins", "expires", "uses"}, flags.Changed):
		return invitation, usageErrorf("--expires, --uses and --logins need --user, --machine or --admin; a fleet made with keygen has only tokens that never end")
	}
	if f.uses < 1 {
		return invitation, usageErrorf("--uses %d lets nobody in; give 1 or more", f.uses)
	}
	if flags.Changed("expires") {
		if invitation.Expires, err = notation.Duration(f.expires); err != nil {
			return invitation, usageErrorf("--expires: %w", err)
		} else if invitation.Expires == 0 {
			return invitation, usageErrorf("--expires 0 lets nobody in; give a time like 2h")
		}
	}
	return invitation, nil
}

func (a *app) invite(ctx context.Context, invitation node.Invitation) error {
	peer, err := node.Connect(ctx, a.dir)
	if err != nil {
		return err
	}
	var token string
	if invitation.Role == "" {
		token, err = peer.Invite(ctx)
	} else {
		token, err = peer.InviteMember(ctx, invitation)
	}
	if err != nil {
		return err
	}
	if use := "node --join"; isTerminal(a.stdout) {
		if invitation.Name != "" {
			use = "join"
		}
		defer a.notef("on the other machine: orthant %s TOKEN, with the line above as TOKEN", use)
	}
	return a.printValue("token", token, token+"\n")
}
