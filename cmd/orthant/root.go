package main

import (
	"github.com/spf13/cobra"

	"github.com/orthant/orthant/internal/release"
)

// Help lists the commands in the order in which they are met.
func init() { cobra.EnableCommandSorting = false }

// commandsFor spares a run, which a script may start thousands of times, the making of every other command's flags.
func commandsFor(a *app, args []string) *cobra.Command {
	if len(args) == 0 || args[0] != "run" {
		return newRootCommand(a)
	}
	root := newBareRoot(a)
	root.AddCommand(newRunCommand(a))
	recordValues(root)
	return root
}

func newBareRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "orthant",
		Short: "Turn a pile of mixed machines into one pool, with no server",
		Long: `Orthant turns a pile of mixed machines into one pool, with no server.
Each machine runs a peer. Ask for machines by what they have, and run commands on them.`,
		Example: `  orthant demo
  orthant query cpu=8 mem=32GiB
  orthant run --need gpu=1 --array 1-100 --results out -- python train.py --seed {}`,
		Version:       release.Version(),
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			for _, note := range droppedValues(cmd.Flags()) {
				a.notef("note: %s", note)
			}
			return a.setUp(cmd)
		},
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	a.addFlags(root)
	return root
}

func newRootCommand(a *app) *cobra.Command {
	root := newBareRoot(a)
	addGroup(root, "Start here", newDemoCommand(a), newKeygenCommand(a), newNodeCommand(a), newInviteCommand(a), newQueryCommand(a), newRunCommand(a))
	addGroup(root, "Following a job",
		newJobsCommand(a), newStatusCommand(a), newLogsCommand(a), newWaitCommand(a), newCancelCommand(a), newRetryCommand(a), newTakeoverCommand(a))
	addGroup(root, "Looking at the fleet", newFleetCommand(a), newUsageCommand(a), newLinksCommand(a))
	addGroup(root, "Looking after a peer", newDoctorCommand(a), newDetectCommand(a), newIDCommand(a), newDrainCommand(a), newResumeCommand(a), newReloadCommand(a))
	addGroup(root, "Sharing a fleet among users", newInitCommand(a), newJoinCommand(a), newMembersCommand(a), newRevokeCommand(a))
	addGroup(root, "Trying and studying", newTestnetCommand(a), newPlanCommand(a), newSimCommand(a))
	adoptCobraCommands(root)
	recordValues(root)
	return root
}

// adoptCobraCommands makes cobra's own commands like ours: each has an example, and fails on a word that it does not know.
func adoptCobraCommands(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Example = "  orthant help run"
			command.Args = func(_ *cobra.Command, args []string) error {
				_, _, err := root.Find(args)
				return err
			}
		case "completion":
			// Only a command that runs has its arguments checked.
			command.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
			command.Example = "  source <(orthant completion bash)"
			for _, shell := range command.Commands() {
				shell.Example = "  " + shell.CommandPath() + " > orthant." + shell.Name()
			}
		}
	}
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}
