package main

import (
	"github.com/spf13/cobra"
)

// usualLabels are offered where a label is wanted.
var usualLabels = []string{"site", "federation", "os", "arch", "gpu_model"}

// completeFrom offers fixed values for a flag.
func completeFrom(cmd *cobra.Command, flag string, values ...string) {
	// It fails only for an unknown flag.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

func completeKeys(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return []string{"cpu=", "mem=", "disk=", "gpu=", "net=", "mhz=", "os=", "arch=", "name=", "federation="},
		cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}
