package main

import (
	"cmp"
	"context"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/node"
)

func newInitCommand(a *app) *cobra.Command {
	var admin string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Make a fleet with named users, and become its first admin",
		Long: `Make a fleet with named users, and become its first admin.

Its members need not trust one another: each joins with a token of their own, sees only their
own jobs, and can be removed alone. For a few machines that one person uses, 'keygen' is enough.`,
		Example: "  orthant init\n  orthant init --admin operations",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			config, err := a.nodeConfig()
			if err != nil {
				return err
			}
			founder, err := node.Init(config, cmp.Or(admin, loginName(), "admin"))
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(founder)
			}
			a.printf("Made a fleet in %s, with %s as its first admin. Back that folder up.", a.dir, founder.Name)
			a.printf("Run it with `%s`, and then add to it with `%s` or `%s`.", a.onFolder("node"), a.onFolder("invite")+" --machine", a.onFolder("invite")+" --user NAME")
			return nil
		},
	}
	cmd.Flags().StringVar(&admin, "admin", "", "your `NAME` in the fleet (default: your login name)")
	return cmd
}

// loginName leaves out the domain that Windows puts first. It is empty if the system does not say.
func loginName() string {
	current, err := user.Current()
	if err != nil {
		return ""
	}
	return current.Username[strings.LastIndex(current.Username, `\`)+1:]
}

func newJoinCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "join TOKEN",
		Short: "Make the state folder a member of a fleet, with no peer running",
		Long: `Make the state folder a member of a fleet, with no peer running. Later commands on the folder
need no flag. TOKEN comes from 'orthant invite', and may be a file that holds one, or - for standard input.`,
		Example: "  orthant join token.txt",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				a.settings.Join = args[0]
			}
			config, err := a.transientConfig()
			if err != nil {
				return err
			}
			defer a.noteIfSlow("trying to reach the fleet")()
			member, err := node.Join(cmd.Context(), config)
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(member)
			case member.Role == "":
				a.printf("Joined. Commands on %s now use the fleet.", a.dir)
			case member.Role == node.RoleMachine:
				a.printf("Joined as the machine %s. It takes work once you start `%s`.", member.Name, a.onFolder("node"))
			default:
				a.printf("Joined as the %s %s. Try: %s -- hostname", member.Role, member.Name, a.onFolder("run"))
			}
			return nil
		},
	}
}

// inFleet makes cmd act on the fleet, through the state folder's peer if one runs.
func (a *app) inFleet(cmd *cobra.Command, act func(ctx context.Context, fleet *session, args []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		fleet, err := a.reach(cmd.Context())
		if err != nil {
			return err
		}
		defer fleet.close()
		return act(cmd.Context(), fleet, args)
	}
	return cmd
}

func newMembersCommand(a *app) *cobra.Command {
	return a.inFleet(&cobra.Command{
		Use:     "members",
		Short:   "List the fleet's admins, machines and users",
		Example: "  orthant members",
		Args:    cobra.NoArgs,
	}, func(ctx context.Context, fleet *session, _ []string) error {
		members, err := fleet.Members(ctx)
		switch {
		case err != nil:
			return err
		case a.json:
			return a.printJSON(struct {
				Members []node.Member `json:"members"`
			}{members})
		}
		return a.printMembers(members)
	})
}

func (a *app) printMembers(members []node.Member) error {
	t := a.table("NAME", "ROLE", "ID", "INVITED", "BY", "NOTE")
	for _, m := range members {
		var note string
		switch {
		case m.Revoked:
			note = "revoked by " + m.RevokedBy
		case m.Logins:
			note = "vouches for its logins"
		case m.Login:
			note = "a login"
		}
		t.Row(m.Name, string(m.Role), m.ID, m.Issued.Local().Format(time.DateOnly), cmp.Or(m.Issuer, "-"), note)
	}
	return t.Flush()
}

func newRevokeCommand(a *app) *cobra.Command {
	return a.inFleet(&cobra.Command{
		Use:   "revoke NAME|ID",
		Short: "Remove a user with all their devices, or one peer",
		Long: `Remove a user with all their devices, or one peer. Their jobs are cancelled and their commands
stopped. Nothing changes for anyone else. Only an admin may, and only a new invitation undoes it.`,
		Example: "  orthant revoke visitor\n  orthant revoke 12D3KooW…",
		Args:    cobra.ExactArgs(1),
	}, func(ctx context.Context, fleet *session, args []string) error {
		done, err := fleet.Revoke(ctx, args[0])
		if err != nil {
			return err
		}
		if done.Told == 0 {
			a.notef("note: no other machine has heard of it yet; each will when it meets this state folder's peer, or its next command")
		}
		if a.json {
			return a.printJSON(done)
		}
		if len(done.Revoked) == 0 {
			a.printf("%s has no certificate left, and no earlier token gives one", args[0])
		} else if err := a.printMembers(done.Revoked); err != nil {
			return err
		}
		if len(done.Kept) == 0 {
			return nil
		}
		a.printf("These came in through that admin, and stay members:")
		return a.printMembers(done.Kept)
	})
}
