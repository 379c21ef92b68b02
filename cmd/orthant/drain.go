package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
)

const whoMayDrain = `PEER is a name, an ID or a multiaddr; the default is the peer of the state folder. Another peer obeys its
owner and an admin or, in a fleet with no authority, those whose work it takes.`

func newDrainCommand(a *app) *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "drain [PEER]",
		Short: "Let a peer finish its commands and take no more",
		Long: `Let a peer finish its commands and take no more, as before maintenance. It stays in the fleet, and
stays drained through a restart, until 'orthant resume'.

` + whoMayDrain,
		Example: "  orthant drain\n  orthant drain gpu-2 --wait",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := interruptible(cmd.Context())
			defer stop()
			return interruptedOr(ctx, a.drain(ctx, args, wait))
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "return only when its commands have ended; Ctrl-C leaves it drained")
	return cmd
}

func newResumeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "resume [PEER]",
		Short:   "Let a drained peer take work again",
		Long:    "Let a drained peer take work again.\n\n" + whoMayDrain,
		Example: "  orthant resume\n  orthant resume gpu-2",
		Args:    cobra.MaximumNArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return a.resume(cmd.Context(), args) },
	}
}

// reachPeer reaches the fleet if args name a peer, and otherwise only the peer of the state folder.
func (a *app) reachPeer(ctx context.Context, args []string) (*session, error) {
	switch {
	case len(args) == 0:
		client, err := a.ownPeer(ctx)
		return &session{Client: client, app: a, close: func() {}}, err
	case args[0] == "":
		// An unset variable in a script must not drain the machine that runs it.
		return nil, usageErrorf("the name of the peer is empty")
	}
	fleet, err := a.reachVia(ctx, args[0])
	if err == nil && fleet.alone && !strings.HasPrefix(args[0], "/") {
		fleet.close()
		return nil, &exitError{exitUnreachable, fmt.Errorf("no peer is running on %s, and it remembers no fleet; name one with --join or --bootstrap", a.dir)}
	}
	return fleet, err
}

func (a *app) ownPeer(ctx context.Context) (*node.Client, error) {
	client, err := node.Connect(ctx, a.dir)
	if !errors.Is(err, node.ErrNotRunning) {
		return client, err
	}
	if isSocket(node.ServiceSocket) {
		err = fmt.Errorf("%w\nfor this machine's service, run the command as root with --dir /var/lib/orthant", err)
	}
	return nil, &exitError{exitUnreachable, err}
}

func (a *app) drain(ctx context.Context, args []string, wait bool) error {
	fleet, err := a.reachPeer(ctx, args)
	if err != nil {
		return err
	}
	defer fleet.close()
	peer := strings.Join(args, "")
	duty, err := fleet.StandDown(ctx, peer)
	if err == nil && wait && !duty.Done() {
		changed := duty.Changed
		duty, err = fleet.AwaitDrained(ctx, peer, func(now node.Duty) {
			if !now.Done() {
				a.notef("%s is drained; waiting, since %s", format.Peer(now.Name, now.ID), describeWorkLeft(now))
			}
		})
		duty.Changed = changed
	}
	switch {
	case err != nil:
		return err
	case a.json:
		return a.printJSON(duty)
	}
	a.printf("%s is drained; %s", format.Peer(duty.Name, duty.ID), describeWorkLeft(duty))
	a.notef("It takes no new work, even after a restart, until: %s", a.commandLine(append([]string{"resume"}, args...)...))
	return nil
}

func describeWorkLeft(duty node.Duty) string {
	switch {
	case duty.Running == 1:
		return "1 command still runs"
	case duty.Running > 1:
		return fmt.Sprintf("%d commands still run", duty.Running)
	case duty.Unstored > 0:
		return "it is still handing over " + format.Count(duty.Unstored, "result")
	}
	return "no command runs"
}

func (a *app) resume(ctx context.Context, args []string) error {
	fleet, err := a.reachPeer(ctx, args)
	if err != nil {
		return err
	}
	defer fleet.close()
	duty, err := fleet.Resume(ctx, strings.Join(args, ""))
	switch name := format.Peer(duty.Name, duty.ID); {
	case err != nil:
		return err
	case a.json:
		return a.printJSON(duty)
	case duty.OffDuty != "":
		a.printf("%s is not drained now, but %s", name, duty.OffDuty.Explain(duty.Name))
	case duty.Changed:
		a.printf("%s takes work again", name)
	default:
		a.printf("%s was not drained", name)
	}
	return nil
}
