package servicenode

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/usage"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// attempt is one run of a command, until its result is stored.
type attempt struct {
	session job.Session
	start   *wire.Start
	began   time.Duration
	stop    context.CancelFunc
	inputs  *inputs
	// lease is the supervisor's copy of the job's lease, so that the command stops in time even if this process is frozen. It is
	// not extended while paused is set, which is under the service's lock.
	lease  executor.Lease
	paused bool
	// evicted is set, under the same lock, once it is being stopped for the sake of the machine's owner.
	evicted bool
	// saver belongs to the goroutine that runs the command, until there is a result.
	saver *saver
	// result is set, under the service's lock, once the command has ended.
	result *wire.Result
	// unpulled is set, under the same lock, while its archive waits to be pulled.
	unpulled bool

	// files guards the three fields below it, and keeps the workspace from being removed under a reader. A reader may hold it for
	// a whole transfer, so it must not be taken under the service's lock.
	files     sync.RWMutex
	workspace *executor.Workspace
	exited    bool
	collected collection
}

func (sn *Service) run(ctx context.Context, t *tenant, a job.Attempt, run *attempt) {
	defer run.stop()
	result := &wire.Result{Start: run.start}
	outcome, trouble := sn.execute(ctx, t, a, run, result)
	if trouble != nil {
		result.Cause, result.Output, result.HasArchive = trouble.Error(), nil, false
	}
	// A cause may quote the command, and a result that is too large to receive would be sent for ever.
	result.Cause = wire.Clip(result.GetCause())
	if !result.GetHasArchive() {
		sn.removeWorkspace(run)
	}
	sn.update(func() {
		if trouble != nil {
			outcome = sn.blame(ctx, t, result, trouble)
		}
		if run.evicted {
			excuse(result, outcome)
		}
		if run.result, run.unpulled = result, result.GetHasArchive(); run.unpulled {
			t.unpulled++
			t.archives++
		}
		t.running--
		t.leaveInputs(run.inputs)
		sn.peer.Tenders.Ended(t.Hash, a.Subtask)
		sn.node.Exited(t.Hash, a, outcome)
		sn.hasten(t, run)
		sn.reviewHold(t)
		t.answerHalt()
	})
}

// execute runs the command and fills in its result. An error is not the command's fault, and leaves the outcome open.
func (sn *Service) execute(ctx context.Context, t *tenant, a job.Attempt, run *attempt, result *wire.Result) (job.Outcome, error) {
	if err := sn.awaitInputs(ctx, t, run.inputs); err != nil {
		return 0, err
	}
	var setting setting
	defer setting.release()
	if err := sn.gather(ctx, t, a, run.inputs, &setting); err != nil {
		return 0, err
	}
	result.Basis = setting.briefing.GetBasis()
	if sn.Slots != nil {
		select {
		case sn.Slots <- struct{}{}:
			defer func() { <-sn.Slots }()
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	workspace, err := sn.prepare(t, a, run)
	if err != nil {
		return 0, err
	}
	command := sn.command(t, a)
	command.Image = setting.image
	if command.Mounts, err = t.layOut(&setting, workspace.Dir()); err != nil {
		run.inputs.complete.Store(false)
		return 0, err
	}
	command.Lease, run.saver = &run.lease, sn.newSaver(t, a, workspace.Dir(), &setting)
	stopSaving := run.saver.watch(ctx)
	stopMetering := sn.Meter.Begin(usage.Grant{Job: t.ID, User: sn.peer.UserOf(t.Submitter), CPU: command.CPU, GPUs: command.GPUs})
	exit := sn.Runner.Run(ctx, workspace, command)
	stopMetering(exit.Ran)
	stopSaving()
	setting.release()
	describeExit(result, exit)
	if exit.Code != 0 {
		result.Product = run.saver.last(ctx, exit.Cause == executor.Exited || exit.Cause == executor.TimedOut || exit.Cause == executor.Cancelled)
	}
	return sn.conclude(t, a, run, exit, result)
}

// conclude is the part of execute that follows the command.
func (sn *Service) conclude(t *tenant, a job.Attempt, run *attempt, exit executor.Exit, result *wire.Result) (_ job.Outcome, err error) {
	group, workspace := t.GroupOf(a.Subtask), run.workspace
	var collected collection
	switch exit.Cause {
	case executor.MachineTrouble:
		if exit.Started {
			return 0, interrupted{errors.New(exit.Detail)}
		}
		return 0, errors.New(exit.Detail)
	case executor.Cancelled:
		result.Cause = "its machine stopped it"
	default:
		if collected, err = sn.collect(t.Job, a.Subtask, workspace, result); err != nil {
			return 0, interrupted{err}
		}
		if exit.Started && group.GetChdir() == "" && sn.diskWasFull(run, workspace, result, collected) {
			return 0, interrupted{errDiskFull}
		}
	}
	if exit.Code == 0 && result.GetCause() == "" && !collected.empty() && t.MakesProducts(group) {
		var release func()
		if result.Product, _, release, err = sn.makeProduct(t, collected.selected); err != nil {
			return 0, unkept{fmt.Errorf("cannot keep its files for the tasks that use them: %w", err)}
		}
		sn.retain(t, tier.BlobOf(result.GetProduct()).Digest, release)
	}
	if group.GetTemporary() {
		collected = collection{}
	}
	run.edit(func() { run.exited, run.collected = true, collected })
	if collected.empty() {
		// Without a descriptor to read it now, it is pulled later.
		if result.Output, err = readSmallOutput(workspace); files.Exhausted(err) {
			result.Output = nil
		} else if err != nil {
			// The command can reach these files, so this is no fault of the machine.
			result.Output, result.Cause = &wire.InlineOutput{}, fmt.Sprintf("cannot read its output: %v", err)
		}
	}
	result.HasArchive = result.GetOutput() == nil
	switch {
	case exit.Cause == executor.Cancelled:
		return job.Lost, nil
	case exit.Cause == executor.NotStarted:
		return job.NeverStarted, nil
	case exit.Code != 0 || result.GetCause() != "":
		return job.Failed, nil
	}
	return job.Succeeded, nil
}

// prepare makes the attempt's work folder, with its inputs.
func (sn *Service) prepare(t *tenant, a job.Attempt, run *attempt) (*executor.Workspace, error) {
	if tier.Now()-sn.disk.lastFull() < recheckDiskFor && sn.disk.full() {
		return nil, errDiskFull
	}
	workspace, err := sn.Runner.PrepareFor(string(t.Submitter))
	if err != nil {
		return nil, err
	}
	run.edit(func() { run.workspace = workspace })
	if err := t.cache.Place(t.GroupOf(a.Subtask).Files, workspace.Dir()); err != nil {
		// The cache may have lost a file.
		run.inputs.complete.Store(false)
		return nil, err
	}
	return workspace, nil
}

// readSmallOutput returns nil if the output is too large to travel in the result.
func readSmallOutput(workspace *executor.Workspace) (*wire.InlineOutput, error) {
	if workspace.Silent() {
		return &wire.InlineOutput{}, nil
	}
	stdout, errOut := os.Stat(workspace.StdoutPath())
	stderr, errErr := os.Stat(workspace.StderrPath())
	if err := errors.Join(errOut, errErr); err != nil || stdout.Size()+stderr.Size() > wire.MaxInlineOutput {
		return nil, err
	}
	output := &wire.InlineOutput{}
	if stdout.Size() > 0 {
		output.Stdout, errOut = os.ReadFile(workspace.StdoutPath())
	}
	if stderr.Size() > 0 {
		output.Stderr, errErr = os.ReadFile(workspace.StderrPath())
	}
	return output, errors.Join(errOut, errErr)
}

func (run *attempt) edit(change func()) {
	run.files.Lock()
	defer run.files.Unlock()
	change()
}

func (sn *Service) removeWorkspace(run *attempt) {
	run.edit(func() {
		if run.workspace != nil {
			// Once there is room again, nothing would show that the other commands had none.
			sn.disk.full()
			if err := run.workspace.Remove(); err != nil {
				sn.peer.Log.Warn("cannot remove a work folder", "error", err)
			}
		}
		run.workspace, run.exited = nil, true
	})
}
