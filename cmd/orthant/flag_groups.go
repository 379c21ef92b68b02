package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// A flagGroup is a heading in a command's help, with the names of the flags under it.
type flagGroup struct{ title, flags string }

// groupFlags makes a command's help list its flags in groups, in the order given.
func groupFlags(cmd *cobra.Command, groups []flagGroup) {
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		var text strings.Builder
		fmt.Fprintf(&text, "Usage:\n  %s\n\nExamples:\n%s\n", cmd.UseLine(), cmd.Example)
		for _, group := range groups {
			set := pflag.NewFlagSet(group.title, pflag.ContinueOnError)
			set.SortFlags = false
			for name := range strings.FieldsSeq(group.flags) {
				set.AddFlag(cmd.Flags().Lookup(name))
			}
			fmt.Fprintf(&text, "\n%s:\n%s", group.title, set.FlagUsages())
		}
		_, err := fmt.Fprintf(cmd.OutOrStderr(), "%s\nGlobal Flags:\n%s", &text, cmd.InheritedFlags().FlagUsages())
		return err
	})
}

// keepApart makes a command refuse both flags of any of the pairs, in plainer words than cobra's.
func keepApart(cmd *cobra.Command, pairs [][2]string) {
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		for _, pair := range pairs {
			if cmd.Flags().Changed(pair[0]) && cmd.Flags().Changed(pair[1]) {
				return usageErrorf("--%s and --%s cannot be used together; keep one", pair[0], pair[1])
			}
		}
		return nil
	}
}
