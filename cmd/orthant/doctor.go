package main

import (
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
)

func newDoctorCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find out why this machine cannot reach its fleet, or be reached",
		Long: `Find out why this machine cannot reach its fleet, or be reached. It checks the peers that
--bootstrap or --join names, or else those that the state folder remembers, and tries the sandbox.
It changes nothing.`,
		Example: "  orthant doctor\n  orthant doctor --join token.txt",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := a.nodeConfig()
			if err != nil {
				return err
			}
			done := a.noteIfSlow("waiting for peers to answer")
			findings, err := node.Doctor(cmd.Context(), config)
			if done(); err != nil {
				return err
			}
			sandbox, err := node.CheckSandbox(cmd.Context(), config)
			if err != nil {
				return err
			}
			return a.printFindings(append(findings, sandbox))
		},
	}
	addAxesFlag(cmd.Flags())
	addSandboxFlag(cmd.Flags(), "count a sandbox that does not work as a problem")
	return cmd
}

func (a *app) printFindings(findings []node.Finding) (err error) {
	healthy := !slices.ContainsFunc(findings, node.Finding.Problem)
	if a.json {
		err = a.printJSON(struct {
			OK       bool           `json:"ok"`
			Findings []node.Finding `json:"findings"`
		}{healthy, orEmpty(findings)})
	} else {
		t := a.table()
		for _, finding := range findings {
			subject := finding.Subject
			if filepath.IsAbs(subject) {
				subject = "this folder"
			} else if subject != node.SandboxSubject {
				subject = "peer " + format.Peer("", subject)
			}
			t.Row(string(finding.Kind), subject, finding.Detail)
			if finding.Fix != "" {
				t.Row("", "", "fix: "+finding.Fix)
			}
		}
		err = t.Flush()
	}
	if err == nil && !healthy {
		return &exitError{code: exitFailed}
	}
	return err
}
