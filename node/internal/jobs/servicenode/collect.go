package servicenode

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// maxNamed bounds each list of names in a result, which must fit in one message.
const maxNamed = 32

// collection is the files that go into an attempt's archive, after its two streams. The zero value has none.
type collection struct{ selected *files.Selection }

// collect chooses the outputs of a command that has ended, and notes in its result what is missing or left out.
// It gives the result a cause if they fail a command that had succeeded. An error is the machine's trouble.
func (sn *Service) collect(j *spec.Job, subtask int, workspace *executor.Workspace, result *wire.Result) (collection, error) {
	optional, required := j.Patterns(subtask)
	globs := slices.Concat(optional, required)
	selected, err := sn.selectOutputs(j.GroupOf(subtask).GetChdir(), workspace, globs)
	if err != nil {
		return collection{}, err
	}
	failure := selected.Overflow
	var missing, skipped []string
	for _, i := range selected.Missing {
		if i >= len(optional) && failure == nil {
			failure = fmt.Errorf("the required output %q matched nothing", globs[i])
		}
		if !slices.Contains(missing, globs[i]) {
			missing = append(missing, globs[i])
		}
	}
	for _, omission := range selected.Skipped {
		skipped = append(skipped, omission.String())
	}
	result.Missing, result.Skipped = named(missing), named(skipped)
	if failure != nil && result.GetExitCode() == 0 && result.GetCause() == "" {
		result.Cause = failure.Error()
	}
	return collection{selected}, nil
}

func (sn *Service) selectOutputs(chdir string, workspace *executor.Workspace, globs []string) (*files.Selection, error) {
	if chdir == "" || len(globs) == 0 {
		return files.Select(workspace.Dir(), globs)
	}
	if top, below, allowed := sn.Runner.OutputsIn(chdir); allowed {
		return files.SelectBelow(top, below, globs)
	}
	none := &files.Selection{Skipped: []files.Omission{{Path: ".", Why: "is not in a path that the machine shares with its sandbox"}}}
	for i := range globs {
		none.Missing = append(none.Missing, i)
	}
	return none, nil
}

func named(texts []string) []string {
	if len(texts) > maxNamed {
		texts = append(texts[:maxNamed-1], fmt.Sprintf("and %d more", len(texts)-maxNamed+1))
	}
	for i, text := range texts {
		texts[i] = wire.Clip(text)
	}
	return texts
}

func (c collection) empty() bool { return c.selected == nil || c.selected.Empty() }

// pack writes the archive for a request manager of an edition.
func (c collection) pack(to io.Writer, workspace *executor.Workspace, edition uint32) error {
	return cmp.Or(c.selected, &files.Selection{}).Pack(to, workspace.StdoutPath(), workspace.StderrPath(), files.Edition(edition))
}
