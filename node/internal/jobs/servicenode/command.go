package servicenode

import (
	"time"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// diskPatience is how long a command waits for room for its output. It is not for
// ever, since the disk may be full of that very output.
const diskPatience = 30 * time.Second

// command is what an attempt runs, and what it is granted.
func (sn *Service) command(t *tenant, a job.Attempt) executor.Command {
	group := t.GroupOf(a.Subtask)
	command := executor.Command{
		Args: t.Command(a.Subtask), Env: t.Environment(a, sn.peer.Name), Timeout: time.Duration(group.GetTimeoutNanos()),
		CPU: group.Demand[space.CPU], Mem: group.Demand[space.Mem], GPUs: group.Demand[space.GPU],
		Grace: time.Duration(group.GetGraceNanos()), Dir: group.GetChdir(), DiskPatience: diskPatience,
	}
	if group.StdinFile != nil {
		command.Stdin = t.cache.Path(group.StdinFile.Digest)
	}
	return command
}

// describeExit puts in a result how a command ended, and what it used.
func describeExit(result *wire.Result, exit executor.Exit) {
	result.ExitCode, result.Cause, result.ElapsedNanos = int32(exit.Code), exit.Detail, int64(exit.Elapsed)
	result.CpuNanos, result.PeakMem = int64(exit.CPU), exit.PeakMem
}
