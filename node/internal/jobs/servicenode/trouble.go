package servicenode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

const (
	// fullBelow is less room than a write can count on.
	fullBelow = 64 << 10
	// ampleRoom is enough that a command which runs out of it, with the disk to itself, has filled the disk by itself.
	ampleRoom = 256 << 20
	// ampleInodes is the same for the number of files.
	ampleInodes = 1 << 16
	// recheckDiskFor is how long after the disk was last full that it is looked at before each command.
	recheckDiskFor = time.Minute
	// spareArchives is how many results may wait to be pulled, beyond two for each command that runs at once.
	spareArchives = 4
	// notRunnable is the exit code, as shells have it, of a command that could not be started.
	notRunnable = 126
)

var errDiskFull = errors.New("the disk of its work folders is full")

// interrupted is trouble that came after the command had begun to run.
type interrupted struct{ error }

// unkept is a command that succeeded, and whose files this machine has no room for. Waiting may never help, so it counts as a loss.
type unkept struct{ error }

// diskWatch remembers when the work folders' disk was last full. One command's work folder
// is often gone, and the disk has room again, before the others that it harmed have ended.
type diskWatch struct {
	runner *executor.Runner
	// fullAt is a reading of tier.Now, or 0.
	fullAt atomic.Int64
}

func (d *diskWatch) full() bool {
	free, known := d.runner.FreeDisk()
	if known && free < fullBelow {
		d.fullAt.Store(int64(tier.Now()))
	}
	return known && free < fullBelow
}

func (d *diskWatch) tight() bool {
	free, known := d.runner.FreeDisk()
	inodes, counted := d.runner.FreeInodes()
	return known && free < ampleRoom || counted && inodes < ampleInodes
}

func (d *diskWatch) lastFull() time.Duration {
	if at := d.fullAt.Load(); at != 0 {
		return time.Duration(at)
	}
	return -recheckDiskFor
}

// diskWasFull reports whether a full disk may have failed a command, or cut its files short without its noticing.
func (sn *Service) diskWasFull(run *attempt, workspace *executor.Workspace, result *wire.Result, collected collection) bool {
	if result.GetCause() != "" {
		return sn.disk.full() || sn.disk.lastFull() > run.began || sn.disk.tight() && complainsOfRoom(workspace.StderrPath())
	}
	return !collected.empty() && sn.disk.full()
}

// complainsOfRoom looks for a full disk in a command's last words. They are the only trace when a program, as gzip does, removes
// what it could not finish.
func complainsOfRoom(stderrPath string) bool {
	const lastWords = 4096
	file, err := os.Open(stderrPath)
	if err != nil {
		return false
	}
	defer file.Close()
	_, _ = file.Seek(-lastWords, io.SeekEnd) // A shorter file is read from its start.
	text, _ := io.ReadAll(io.LimitReader(file, lastWords))
	return strings.Contains(strings.ToLower(string(text)), "no space left on device")
}

// blame returns the outcome of an attempt that met trouble outside its command. The work folder must have been removed, so that
// the free disk is as the command found it. It runs under the service's lock.
func (sn *Service) blame(ctx context.Context, t *tenant, result *wire.Result, trouble error) job.Outcome {
	if errors.Is(trouble, errStarved) {
		result.Blame = wire.Result_UPSTREAM
		return job.Lost
	}
	if _, lost := errors.AsType[unkept](trouble); lost || ctx.Err() != nil {
		return job.Lost
	}
	if full, is := errors.AsType[*files.NoRoomError](trouble); is && full.Need > full.Limit {
		// As with a missing program, another machine may do.
		result.Cause, result.ExitCode, result.Output = result.GetCause()+"; raise it with --cache-size", notRunnable, &wire.InlineOutput{}
		return job.NeverStarted
	}
	if _, unloadable := errors.AsType[noImage](trouble); unloadable {
		result.ExitCode, result.Output = notRunnable, &wire.InlineOutput{}
		return job.NeverStarted
	}
	if _, ran := errors.AsType[interrupted](trouble); ran && !sn.crowded(t) {
		// Nothing else explains it, so the command may do the same wherever it runs. Losses are bounded.
		return job.Lost
	}
	if errors.Is(trouble, files.ErrMismatch) {
		result.Blame = wire.Result_SUBMITTER
	}
	if t.trouble == "" {
		sn.peer.Log.Warn("running fewer of a job's commands at once", "job", t.ID, "cause", trouble)
	}
	t.trouble = result.GetCause()
	return job.Unable
}

// crowded reports whether running fewer commands, or waiting, could help one that was interrupted.
func (sn *Service) crowded(t *tenant) bool {
	return sn.disk.tight() || len(t.attempts) > 1 || len(sn.jobs) > 1 && sn.node.Holding() > 1
}

// reviewHold keeps a job from making results faster than they leave, which would fill this machine's disk too.
func (sn *Service) reviewHold(t *tenant) {
	if sn.jobs[t.Hash] == t {
		// A pulled archive stays until the job's keepers have it, which can take many short commands' time.
		cramped := t.archives >= spareArchives+4*t.mostRunning && sn.disk.tight()
		sn.node.Hold(t.Hash, t.onHold || t.unpulled >= spareArchives+2*t.mostRunning || cramped)
	}
}

// dropArchive notes that an attempt's files are no longer wanted.
func (sn *Service) dropArchive(t *tenant, run *attempt) {
	if run.result.GetHasArchive() {
		t.archives--
		sn.pulled(t, run)
		sn.reviewHold(t)
	}
}

// pulled notes that an archive no longer waits for the request manager to pull it.
func (sn *Service) pulled(t *tenant, run *attempt) {
	if run.unpulled {
		run.unpulled = false
		t.unpulled--
		sn.reviewHold(t)
	}
}

// describeShortage says why a job gets no slot.
func (sn *Service) describeShortage(t *tenant, why job.Shortage) string {
	switch {
	case why.Restraint == job.OnHold:
		return "it starts no more until the request manager has stored its results"
	case why.Restraint == job.AfterTrouble:
		return "it runs fewer commands for now: " + t.trouble
	case why.Restraint == job.AtMaxCommands:
		return fmt.Sprintf("its limit on open files allows %d commands at once; raise it with ulimit -n, or LimitNOFILE", sn.Runner.MaxCommands())
	case why.Holder == t.Hash && tier.Now()-sn.disk.lastFull() < 2*tier.Tick:
		// The commands that hold the slots may be waiting to print.
		return errDiskFull.Error()
	case why.Holder == t.Hash:
		return fmt.Sprintf("its %s %s", why.Attribute, tier.TakenByThisJob)
	case why.OtherUser && sn.peer.KeepsApart():
		// A job's name may be its command, which is not for other users to read.
		return fmt.Sprintf("it is behind other users, who have their share of its %s", why.Attribute)
	case why.OtherUser:
		return fmt.Sprintf("it is behind other users: its %s is taken by %s", why.Attribute, sn.jobs[why.Holder].Label())
	case sn.jobs[why.Holder] != nil:
		return fmt.Sprintf("its %s is taken by %s", why.Attribute, sn.jobs[why.Holder].Label())
	case why.Attribute == space.GPU:
		return "no one of its GPUs has that large a share free"
	}
	return fmt.Sprintf("its %s is taken by other programs on the host", why.Attribute)
}
