package simulation

import (
	"log/slog"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// requestManager is one opening of the job by the request manager's process.
type requestManager struct {
	*world
	*decide.Manager
	queue *diskQueue
	// current is set during a run, until its last commit is over.
	current *fleet
	// ready is set once the job has been resumed, and so may be asked about.
	ready bool
	wake  time.Duration
}

func (w *world) startRequestManager() {
	r := &requestManager{world: w, wake: decide.Never}
	w.request, r.queue = r, &diskQueue{disk: w.disk, request: r}
	r.Manager = decide.New(decide.Config{
		Ledger: w.disk.load(), Mark: w.disk.mark, Self: &wire.Peer{Id: requestManagerID}, Durable: w.durable, PeerKey: ownerKey, OwnerKey: ownerKey,
		Now: func() time.Duration { return w.now }, Wall: func() time.Time { return submitted.Add(w.now) },
		Random: w.random, Log: slog.New(slog.DiscardHandler), Disk: r.queue, Begin: r.beginRun, Changed: func() { w.user.look() },
	})
	r.update(func() { r.Resume(r.resumed) })
}

// resumed opens the job again later, if the disk was too full to take it up.
func (r *requestManager) resumed(err error) {
	r.ready = err == nil
	r.user.look()
	if err != nil || r.Unresumed() != nil {
		r.leasesLapsed = true
		r.after(time.Second, r.reopenWhenIdle)
	}
}

func (r *requestManager) reopenWhenIdle() {
	switch {
	case r.request != r || r.current != nil:
	case r.idle():
		r.startRequestManager()
	default:
		r.after(tick, r.reopenWhenIdle)
	}
}

// idle reports whether a real peer would close the job.
func (r *requestManager) idle() bool { return r.current == nil && len(r.queue.steps) == 0 }

func (r *requestManager) beginRun(*spec.Job) decide.Fleet {
	if r.current != nil {
		r.t.Fatal("a run began before the last had ended")
	}
	r.current = &fleet{requestManager: r}
	return r.current
}

// update is one turn of the job's loop.
func (r *requestManager) update(events func()) {
	if r.request != r {
		return
	}
	events()
	if wake := r.Flush(); wake < r.wake {
		r.wake = wake
		r.after(wake-r.now, func() {
			if r.wake == wake {
				r.wake = decide.Never
				r.update(func() {})
			}
		})
	}
}

func (w *world) killRequestManager() {
	r := w.request
	w.request = nil
	r.queue.crash()
	w.user.loseAnswers()
	if r.current != nil {
		for _, l := range r.current.lines {
			l.link.cut()
		}
	}
}

// stopRequestManager ends the process cleanly.
func (w *world) stopRequestManager() {
	w.t.Helper()
	r := w.request
	w.runUntil(func() bool {
		if r.current != nil && !r.current.stopped {
			r.current.stopped = true
			r.update(r.Stop)
		}
		return r.idle()
	})
	if r.queue.holdsInput {
		w.t.Fatal("the job was closed with its inputs held")
	}
	w.request = nil
}

// reopen closes a job that is idle, and opens it again, as a real peer does between two requests.
func (w *world) reopen() {
	w.t.Helper()
	w.runUntil(func() bool { return w.request.idle() })
	w.startRequestManager()
	w.runUntil(func() bool { return w.request.ready })
}
