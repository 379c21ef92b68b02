package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/node"
)

func newIDCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "id",
		Short:   "Print the state folder's peer ID, making its key if needed",
		Example: "  orthant id",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			id, err := node.Identity(a.dir)
			if err != nil {
				return err
			}
			return a.printValue("id", id, id+"\n")
		},
	}
}

func newKeygenCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "keygen",
		Short:   "Print a new swarm key, which closes a fleet to those who lack it",
		Example: "  orthant keygen > swarm.key",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			file := node.NewSwarmKey().File()
			return a.printValue("swarm_key", file, file)
		},
	}
}

// printValue prints a result that is one value: as text, or under a key in JSON.
func (a *app) printValue(key, value, text string) error {
	if a.json {
		return a.printJSON(map[string]string{key: value})
	}
	_, err := io.WriteString(a.stdout, text)
	return err
}
