package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/orthant/orthant/cmd/orthant/internal/config"
	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/overlay"
)

func newNodeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Run this machine's peer",
		Long: `Run this machine's peer, until it is stopped.

The state folder remembers the fleet, so after the first time a bare 'orthant node' rejoins it.
The peer runs only its owner's commands unless --allow says more. On Ctrl-C or SIGTERM it lets
running commands finish and leaves the fleet; a second signal stops it at once. It outlives its
terminal. SIGHUP makes it read its config file again.`,
		Example: `  orthant node --swarm-key swarm.key --allow members
  orthant node --join TOKEN --allow members --set site=lyon`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{serviceMark: ""},
		RunE:        func(cmd *cobra.Command, _ []string) error { return a.serve(cmd.Context()) },
	}
	addSettings(cmd.Flags(), func(flags *pflag.FlagSet) {
		flags.String("name", "", "the peer's `NAME` (default: the host's)")
		flags.StringArray("set", nil, "override or add to the probe with `KEY=VALUE,...`; repeatable")
		flags.StringArray("label", nil, "as --set, but `KEY=VALUE` stays text; repeatable")
		flags.StringArray("consumable", nil, "running commands use up the attribute `KEY`; repeatable")
		flags.StringArray("allow", nil, "take work from the peer with this `ID`, or from all 'members' of a closed fleet; repeatable")
		flags.String("when-idle", "", "take work only after the machine has been left alone for `DURATION`, and give it back when someone returns")
		flags.StringArray("share", nil, "let confined commands write `PATH`, at the same place; repeatable")
		flags.StringArray("hide", nil, "keep confined commands from reading `PATH`; repeatable")
		flags.String("federation", "", "the `NAME` of the federation that the peer bids in")
		flags.StringArray("listen", nil, "listen on `MULTIADDR` (default: every interface); repeatable")
		flags.StringArray("announce", nil, "tell others to dial `MULTIADDR`, as behind a forwarded port; repeatable")
		flags.Bool("lan", false, "find the fleet on the local network by mDNS")
		flags.Bool("relay", false, "carry connections to members that cannot be dialled")
		flags.String("cache-size", "", "keep at most `SIZE` of jobs' inputs (default 20GiB)")
		flags.String("keep-size", "", "keep at most `SIZE` of other peers' jobs, or 'none' (default 20GiB)")
		flags.String("socket", "", "serve every login of this machine, each under its own name, at the socket `PATH`")
		flags.String("http", "", "serve the dashboard, /metrics and /healthz on `ADDR`, like 127.0.0.1:8080")
	})
	addAxesFlag(cmd.Flags())
	addTrustFlag(cmd.Flags())
	addSandboxFlag(cmd.Flags(), "confine commands with bubblewrap (default: on the machines of a fleet made with init, and with --socket)")
	completeFrom(cmd, "allow", node.AllowMembers)
	return cmd
}

func addAxesFlag(to *pflag.FlagSet) {
	addSettings(to, func(flags *pflag.FlagSet) {
		flags.String("axes", "", "the `LIST` of 1 to 6 attributes that place peers (default: the fleet's, else cpu,mem,disk,gpu)")
	})
}

func (a *app) serve(ctx context.Context) (err error) {
	outliveTerminal()
	config, err := a.nodeConfig()
	if err != nil {
		return err
	}
	reloads, hangUps := &reloader{app: a, last: a.settings}, catchHangUps()
	config.OnReload = reloads.reload
	running, stop := untilStopped(ctx)
	defer stop()
	peer, err := node.Start(running, config)
	if err != nil {
		return interruptedOr(running, err)
	}
	defer func() { err = errors.Join(err, peer.Close()) }()
	a.noteLostSettings()
	go reloads.onHangUp(running, hangUps, peer)
	if err := a.printListening(ctx, peer, config); err != nil {
		a.log.Warn("cannot print the peer's addresses", "cause", err)
	}
	select {
	case err := <-peer.Failed():
		return err
	case <-running.Done():
	}
	draining, stop := untilStopped(ctx)
	defer stop()
	a.log.Info("leaving once running commands finish; a second signal stops them at once")
	if err := peer.Drain(draining); draining.Err() == nil {
		return err
	}
	return nil
}

// onFolder writes a command that acts on this state folder when it is typed in another terminal.
func (a *app) onFolder(command string) string {
	if usual, _ := node.DefaultDir(); a.dir == cmp.Or(os.Getenv("ORTHANT_DIR"), usual) {
		return "orthant " + command
	}
	return shellescape.QuoteCommand([]string{"orthant", command, "--dir", absolute(a.dir)})
}

// noteLostSettings tells the user what the last start had and this one lacks.
func (a *app) noteLostSettings() {
	lost, err := config.NoteStart(a.dir, a.settings)
	if err != nil {
		a.log.Debug("cannot compare the settings with those of the last start", "cause", err)
	}
	if len(lost) == 0 {
		return
	}
	const trouble = "this start lacks settings that the last one had"
	file := cmp.Or(a.configFile(), filepath.Join(absolute(a.dir), config.FileName))
	if strings.EqualFold(a.settings.LogFormat, "json") {
		a.log.Warn(trouble, "flags", lost.Flags(), "fix", "give them again, or keep them in "+file)
		return
	}
	a.notef("note: %s: %s", trouble, lost.Flags())
	a.notef("Stop the peer and give those flags again. To keep them for every start, add to %s:", file)
	for _, line := range lost.Lines() {
		a.notef("  %s", line)
	}
}

func whoseWork(role node.Role, allow []string) string {
	switch {
	case role == node.RoleUser:
		return "only that user's commands"
	case len(allow) > 0 && !slices.Contains(allow, node.AllowMembers):
		return "the commands of the members that --allow names"
	}
	return "every member's commands"
}

func (a *app) printListening(ctx context.Context, peer *node.Node, config node.Config) error {
	addrs := peer.Addrs()
	if a.json {
		return a.printJSON(struct {
			ID    string   `json:"id"`
			Addrs []string `json:"addrs"`
		}{peer.ID(), orEmpty(addrs)})
	}
	info, err := peer.Info(ctx)
	if err != nil {
		return err
	}
	a.printf("%s is up, with %s", info.Name, format.Machine(info.Capacity))
	for _, addr := range addrs {
		a.printf("  %s", addr)
	}
	if info.OffDuty == overlay.Drained {
		a.printf("It is drained, and takes no work until `%s`.", a.onFolder("resume"))
	}
	if member := info.Member; member != nil {
		a.printf("It is the %s %s, and runs %s.", member.Role, member.Name, whoseWork(member.Role, config.Allow))
		if member.Role == node.RoleAdmin {
			a.printf("Others join with a token from `%[1]s --machine` or `%[1]s --user NAME`.", a.onFolder("invite"))
		}
		return nil
	}
	if len(config.Allow) == 0 {
		a.printf("It runs only your own commands; --allow lets others use it.")
	}
	switch {
	case len(addrs) == 0:
	case info.Closed:
		// The token holds the key, so it stays out of a service's log.
		a.printf("Others join with a token from `%s`, or with a copy of the key as swarm.key:", a.onFolder("invite"))
		a.printf("  orthant node --bootstrap %s --swarm-key swarm.key --allow members", addrs[0])
	default:
		a.printf("The fleet is open: anyone who can reach it can see its machines. Others join, and take your work, with:")
		a.printf("  orthant node --bootstrap %s --allow %s", addrs[0], peer.ID())
		a.printf("Your work goes only to those whose IDs you name with --trust.")
	}
	return nil
}
