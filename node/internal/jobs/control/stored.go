package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/scheduler/job"
)

// storedOutput is what an attempt left: an open archive, or else a small output, or neither.
type storedOutput struct {
	job.Attempt
	archive *os.File
	inline  *wire.InlineOutput
}

func (o storedOutput) close() {
	if o.archive != nil {
		o.archive.Close()
	}
}

// openResult returns a subtask's recorded output. If that is damaged it returns none, and the subtask has then failed.
func openResult(ctx context.Context, j *request.Job, s int, subtask *wire.Subtask) (output storedOutput, err error) {
	output.Attempt = job.Attempt{Subtask: s, Number: int(subtask.GetOutputAttempt())}
	for {
		if subtask.GetArchived() {
			output.archive, err = j.Record.OpenArchive(output.Attempt, subtask.ArchiveChecksum)
		} else {
			output.inline, err = j.Record.Output(s)
		}
		switch {
		case err == nil:
			return output, nil
		case !files.Exhausted(err):
			j.Spoil(output.Attempt, err)
			return storedOutput{}, nil
		case !routine.Sleep(ctx, decide.DiskPatience):
			return storedOutput{}, ctx.Err()
		}
	}
}

// openPast returns what an attempt printed that is not its subtask's result. A commit may be moving it, so the record is read last.
func openPast(j *request.Job, a job.Attempt) (output storedOutput, err error) {
	output.Attempt = a
	var draft *ledger.Archive
	if output.inline, draft = j.Unstored(a); draft != nil {
		if output.archive, err = j.Record.OpenDraft(*draft); !errors.Is(err, fs.ErrNotExist) {
			return output, err
		}
	}
	if output.inline != nil {
		return output, nil
	}
	if output.inline, err = j.Record.AttemptOutput(a); output.inline == nil && err == nil {
		if output.archive, err = j.Record.OpenArchive(a, nil); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	return output, err
}

func (f *follower) sendStored(output storedOutput) error {
	defer output.close()
	switch {
	case output.archive != nil:
		return f.sendArchived(output.Attempt, output.archive)
	case output.inline != nil:
		return f.sendInline(output.Attempt, output.inline)
	}
	return nil
}

func (f *follower) sendEnded(ctx context.Context, s int, subtask *wire.Subtask) error {
	if f.skip[subtask.GetIndex()] {
		return nil
	}
	if subtask.GetOutputAttempt() > 0 && (f.asked.GetOutput() || f.asked.GetArchives()) {
		output, err := openResult(ctx, f.job, s, subtask)
		if err == nil {
			err = f.sendStored(output)
		}
		if err != nil {
			return fmt.Errorf("the result of index %d: %w", subtask.GetIndex(), err)
		}
		if output.Number == 0 {
			// It has ended anew, as damaged, and must not come up a second time.
			subtask, f.skip[subtask.GetIndex()] = f.job.Look(s).Subtask, true
		}
	}
	return replySubtask(f.to, subtask)
}

// sendAttempt sends the output of one attempt of a subtask: as it is written, if it still runs.
func (f *follower) sendAttempt(ctx context.Context, a job.Attempt) error {
	for {
		sight := f.job.Look(a.Subtask)
		subtask := sight.Subtask
		latest := int(max(subtask.GetAttempts(), subtask.GetOutputAttempt()))
		switch {
		case a.Number > latest:
			return invalid(fmt.Errorf("index %d of job %s has no attempt %d; it has had %d", subtask.GetIndex(), f.job.ID, a.Number, latest))
		case slices.Contains(subtask.GetUnusedNumbers(), uint32(a.Number)):
			return invalid(fmt.Errorf("index %d of job %s passed over attempt number %d, which a lost machine may have begun; its latest is number %d", subtask.GetIndex(), f.job.ID, a.Number, latest))
		case a.Number == int(subtask.GetOutputAttempt()):
			return f.sendEnded(ctx, a.Subtask, subtask)
		case a.Number < latest || subtask.GetState() != wire.State_RUNNING:
			return f.sendPast(a)
		}
		if again, err := f.tailAndWait(ctx, a.Subtask, sight); !again {
			return err
		}
	}
}

func (f *follower) sendPast(a job.Attempt) error {
	output, err := openPast(f.job, a)
	if err != nil {
		return err
	}
	return f.sendStored(output)
}
