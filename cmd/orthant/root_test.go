package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	if cmd.Hidden {
		return
	}
	visit(cmd)
	for _, sub := range cmd.Commands() {
		eachCommand(sub, visit)
	}
}

func TestEachCommandHasAnExample(t *testing.T) {
	eachCommand(newRootCommand(&app{}), func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
	})
}

func TestTheReferenceNamesEachFlag(t *testing.T) {
	page, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	eachCommand(newRootCommand(&app{}), func(cmd *cobra.Command) {
		if name := cmd.Name(); name == "plan" || strings.HasPrefix(cmd.CommandPath(), "orthant sim") {
			return // They have pages of their own.
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if !strings.Contains(string(page), "--"+flag.Name) {
				t.Errorf("%s --%s is missing", cmd.CommandPath(), flag.Name)
			}
		})
	})
}

func TestTheHelpOfRunHasEachFlagOnceAndTheFewToStartWithFirst(t *testing.T) {
	cmd, _, err := newRootCommand(&app{}).Find([]string{"run"})
	if err != nil {
		t.Fatal(err)
	}
	help := cmd.UsageString()
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if listed := regexp.MustCompile(`(?m)^ +(-., )?--`+flag.Name+` `).FindAllString(help, -1); len(listed) != 1 {
			t.Errorf("--%s is listed %d times", flag.Name, len(listed))
		}
	})
	if first := regexp.MustCompile(`(?s)\nStart here:\n(.*?)\n\n`).FindStringSubmatch(help); first == nil || strings.Count(first[1], "\n") >= 8 || !strings.Contains(first[1], "--need") {
		t.Errorf("the help is:\n%s", help)
	}
}
