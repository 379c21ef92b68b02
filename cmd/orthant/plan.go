package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/scheduler"
)

const allPolicies = "all"

type planFlags struct {
	etc, shape, policy, svg, deadline string
	seed                              uint64
}

func newPlanCommand(a *app) *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan --etc FILE",
		Short: "Schedule a matrix of expected times, offline",
		Long: `Schedule a matrix of expected times with one policy, or compare them all. No peer is needed.

The file is CSV with a header row of nodes and a first column of subtasks. An empty cell means that
the subtask cannot run there. A column named "deadline" says when each subtask is due: the tender
policies reject what would be late, and the others ignore it.`,
		Example: `  orthant plan --etc times.csv
  orthant plan --etc times.csv --policy all --svg gantt.svg
  orthant plan --etc times.txt --shape 512x16 --policy tender-coop --deadline 3600`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return f.run(a) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.etc, "etc", "", "the `FILE` of expected times to compute, or - for standard input")
	flags.StringVar(&f.shape, "shape", "", "read one number a line, subtask by subtask, as `SUBTASKSxNODES`")
	flags.StringVar(&f.policy, "policy", scheduler.DefaultPolicy, "the `POLICY`: one of "+strings.Join(planPolicyNames(), ", "))
	flags.Uint64Var(&f.seed, "seed", 1, "the `SEED` of the refine policy")
	flags.StringVar(&f.deadline, "deadline", "", "when subtasks with no deadline of their own are due, as a `TIME` in the matrix's unit")
	flags.StringVar(&f.svg, "svg", "", "draw a Gantt chart of each plan to this `FILE`")
	completeFrom(cmd, "policy", planPolicyNames()...)
	return cmd
}

func planPolicyNames() []string { return append(policyNames(), allPolicies) }

func (f *planFlags) run(a *app) error {
	policies, err := f.policies()
	if err != nil {
		return usageError(err)
	}
	table, err := f.read(a.stdin)
	if err == nil {
		err = f.fillDeadlines(table)
	}
	if err != nil {
		return usageError(err)
	}
	report, err := comparePolicies(table, policies, f.seed)
	if err != nil {
		return usageError(err)
	}
	if f.svg != "" {
		if err := os.WriteFile(f.svg, ganttChart(report), 0o666); err != nil {
			return usageErrorf("--svg: %w", err)
		}
	}
	if a.json {
		return a.printJSON(report)
	}
	return report.print(a)
}

func (f *planFlags) policies() ([]scheduler.Policy, error) {
	if strings.EqualFold(f.policy, allPolicies) {
		return scheduler.Policies(), nil
	}
	p, err := scheduler.ByName(f.policy)
	if err != nil {
		return nil, fmt.Errorf("%w, or %s", err, allPolicies)
	}
	return []scheduler.Policy{p}, nil
}

func (f *planFlags) read(in io.Reader) (*scheduler.Table, error) {
	if f.etc == "" {
		return nil, errors.New("plan needs a matrix of expected times: add --etc FILE")
	}
	read, err := f.reader()
	if err != nil {
		return nil, err
	}
	if sameFile(f.svg, f.etc) {
		return nil, fmt.Errorf("--svg %s would overwrite the matrix; name another file", f.svg)
	}
	return readInput(f.etc, in, read)
}

func (f *planFlags) reader() (func(io.Reader) (*scheduler.Table, error), error) {
	if f.shape == "" {
		return scheduler.ReadTable, nil
	}
	rows, columns, _ := strings.Cut(strings.ToLower(f.shape), "x")
	subtasks, rowsErr := strconv.Atoi(strings.TrimSpace(rows))
	nodes, columnsErr := strconv.Atoi(strings.TrimSpace(columns))
	if rowsErr != nil || columnsErr != nil {
		return nil, fmt.Errorf("--shape %q: write subtasks by nodes, such as 512x16", f.shape)
	}
	return func(r io.Reader) (*scheduler.Table, error) {
		times, err := scheduler.ReadList(r, subtasks, nodes)
		if err != nil {
			return nil, err
		}
		return &scheduler.Table{Subtasks: numerals(subtasks), Nodes: numerals(nodes), Times: times}, nil
	}, nil
}

func numerals(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return names
}

func (f *planFlags) fillDeadlines(table *scheduler.Table) error {
	if f.deadline == "" {
		return nil
	}
	deadline, err := strconv.ParseFloat(f.deadline, 64)
	if err != nil || !(deadline >= 0 && deadline <= scheduler.MaxTime) {
		return fmt.Errorf("--deadline %q: write a number from 0 to %g, in the unit of the matrix", f.deadline, scheduler.MaxTime)
	}
	if table.Deadlines == nil {
		table.Deadlines = slices.Repeat([]float64{deadline}, len(table.Times))
	}
	for subtask, own := range table.Deadlines {
		if math.IsInf(own, 1) {
			table.Deadlines[subtask] = deadline
		}
	}
	return nil
}
