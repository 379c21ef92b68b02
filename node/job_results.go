package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/files/launch"
	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/wire"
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

// prepare finds a folder that cannot be written before any work is done.
func (o WaitOptions) prepare() error {
	for _, dir := range [...]string{o.Results, o.Into} {
		if dir == "" {
			continue
		}
		if err := files.Prepare(dir); err != nil && !files.Exhausted(err) {
			return invalidf("cannot make the results folder: %w", err)
		}
	}
	return nil
}

func (f *follower) receiver() *files.Receiver {
	if f.delivery.receiver == nil {
		f.delivery.receiver = files.NewReceiver(files.Destination{Results: f.Results, Into: f.Into, Since: began(f.status.Submitted), Note: f.OnNote})
	}
	return f.delivery.receiver
}

func (f *follower) unpack(x *exchange, index int64) error {
	if f.Results == "" && f.Into == "" {
		return nil
	}
	parts := &archiveReader{follower: f, exchange: x}
	switch err := f.receiver().Receive(f.status.ID, index, parts); {
	case parts.err != nil && parts.next == nil:
		return parts.err
	case files.Exhausted(err):
		return noRoomError{err}
	case err != nil:
		f.delivery.problems = append(f.delivery.problems, fmt.Errorf("the result of index %d, which job %s still has: %w", index, f.status.ID, err))
	}
	if f.delivery.pause = 0; parts.next != nil {
		return f.take(x, parts.next)
	}
	return nil
}

// delivered follows each subtask's archive. It is also called for a subtask that has none.
func (f *follower) delivered(SubtaskStatus) error { return nil }

// awaitRoom reports whether a stream ended for want of room on this machine, and is worth opening again.
func (f *follower) awaitRoom(ctx context.Context, err error) bool {
	_, full := errors.AsType[noRoomError](err)
	// With no descriptor to spare, the stream itself cannot be opened.
	if !full && (!errors.Is(err, ErrUnreachable) || !files.Exhausted(err)) {
		return false
	}
	if !f.delivery.saidFull && f.OnNote != nil {
		f.OnNote(fmt.Sprintf("waiting for room, while job %s keeps its results: %v", f.status.ID, err))
	}
	f.delivery.saidFull, f.delivery.pause = true, min(max(2*f.delivery.pause, base.Tick), maxRoomPause)
	if !base.Sleep(ctx, f.delivery.pause) {
		f.delivery.interrupted = ctx.Err()
	}
	return f.delivery.interrupted == nil
}

// finishDelivery follows the last stream, and returns the error of the whole wait.
func (f *follower) finishDelivery(err error) error {
	if (f.Results != "" || f.Into != "") && !f.heard.IsZero() {
		f.receiver().Finish(f.status.ID)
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

// archiveReader reads an archive's parts out of the replies, among which progress goes on.
type archiveReader struct {
	*follower
	exchange *exchange
	part     []byte
	err      error
	// next is the subtask's status, if that came in place of the rest of the archive.
	next *wire.Reply
}

func (r *archiveReader) Read(b []byte) (int, error) {
	for len(r.part) == 0 && r.err == nil {
		reply, _, err := r.exchange.Next()
		switch r.part, r.err = reply.GetArchivePart(), err; {
		case reply.GetSummary() != nil || reply.GetOutput() != nil || reply.GetHeartbeat() != nil:
			r.err = r.take(r.exchange, reply)
		case err == nil && r.part == nil:
			if r.err = fmt.Errorf("%w: it was cut short", files.ErrBadResult); reply.GetSubtask() != nil {
				r.next = reply
			}
		}
	}
	if len(r.part) == 0 {
		return 0, r.err
	}
	n := copy(b, r.part)
	r.part = r.part[n:]
	return n, nil
}
