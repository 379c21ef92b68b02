package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/files/launch"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/node/internal/rpc"
)

const (
	// maxProblems bounds the results that the error of a wait names.
	maxProblems = 10
	// maxRoomPause is the longest wait between tries at a full disk. Each try fetches a result again.
	maxRoomPause = 5 * time.Second
)

// lastDelivery is how long after its start this process last finished delivering a job.
var lastDelivery atomic.Int64

// began is the time after which another job's results count as from a run beside this one. It lies
// before the submission, since a short job can end while this one connects or reads its inputs.
func began(submitted time.Time) time.Time {
	return launch.Time.Add(max(0, min(time.Duration(lastDelivery.Load()), submitted.Sub(launch.Time))))
}

// delivery is what a follower knows of the folders that it writes to.
type delivery struct {
	receiver *files.Receiver
	// download is the archive in hand, from its announcement to its subtask's status. It outlasts a broken stream.
	download *download
	// problems are the results that could not be written. They wait for the end, so that they cost no others.
	problems []error
	// pause is how long the last wait for room was, or 0 if a result has been written since.
	pause    time.Duration
	saidFull bool
	// interrupted is set if the context ended during a wait for room.
	interrupted error
}

// noRoomError ends a stream whose result this machine cannot take yet.
type noRoomError struct{ error }

func (f *follower) receiver() *files.Receiver {
	if f.delivery.receiver == nil {
		f.delivery.receiver = files.NewReceiver(files.Destination{Results: f.Results, Into: f.Into, Since: began(time.Unix(0, f.summary.GetSubmittedUnixNanos())), Note: f.OnNote})
	}
	return f.delivery.receiver
}

// awaitRoom reports whether a stream ended for want of room on this machine, and is worth opening again.
func (f *follower) awaitRoom(ctx context.Context, err error) bool {
	_, full := errors.AsType[noRoomError](err)
	// With no descriptor to spare, the stream itself cannot be opened.
	if !full && (!errors.Is(err, rpc.ErrUnreachable) || !files.Exhausted(err)) {
		return false
	}
	if !f.delivery.saidFull && f.OnNote != nil {
		f.OnNote(fmt.Sprintf("waiting for room, while job %s keeps its results: %v", f.summary.GetId(), err))
	}
	f.delivery.saidFull, f.delivery.pause = true, min(max(2*f.delivery.pause, tier.Tick), maxRoomPause)
	if !routine.Sleep(ctx, f.delivery.pause) {
		f.delivery.interrupted = ctx.Err()
	}
	return f.delivery.interrupted == nil
}

// finishDelivery follows the last stream, and returns the error of the whole wait.
func (f *follower) finishDelivery(err error) error {
	if f.dropDownload(); (f.Results != "" || f.Into != "") && !f.heard.IsZero() {
		f.receiver().Finish(f.summary.GetId())
		lastDelivery.Store(int64(time.Since(launch.Time)))
	}
	problems, err := f.delivery.problems, cmp.Or(f.delivery.interrupted, err)
	if len(problems) == 0 {
		return err
	}
	if more := len(problems) - maxProblems; more > 0 {
		problems = append(problems[:maxProblems], fmt.Errorf("and %d more results could not be written whole", more))
	}
	return errors.Join(append(problems, err)...)
}
