package simulation

import (
	"log/slog"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// opening is one opening of the job by a process.
type opening struct {
	*world
	id string
	// host is nil for a request manager that has a sound machine to itself.
	host  *machine
	disk  *disk
	queue *diskQueue
	// update is one turn of the job's loop.
	update func(events func())
	// current is set during a run, until its last commit is over.
	current   *fleet
	abandoned bool
}

// requestManager is an opening with no keeper code between it and the world's disk.
type requestManager struct {
	opening
	*decide.Manager
	// ready is set once the job has been resumed, and so may be asked about.
	ready bool
	wake  time.Duration
}

func (w *world) startRequestManager() {
	r := &requestManager{opening: opening{world: w, disk: w.disk}, wake: decide.Never}
	w.request, r.update, r.queue = r, r.turn, &diskQueue{disk: w.disk, opening: &r.opening}
	config := decide.Config{
		Ledger: w.disk.load(), Mark: w.disk.mark, Self: &wire.Peer{Id: requestManagerID}, Durable: w.durable, PeerKey: ownerKey, OwnerKey: ownerKey,
		Now: func() time.Duration { return w.now }, Wall: func() time.Time { return submitted.Add(w.now) },
		Random: w.random, Log: slog.New(slog.DiscardHandler), Disk: r.queue, Begin: r.beginRun, Changed: func() { w.user.look() },
	}
	if w.keepers != nil {
		config.Keepers, config.Self.Id = w.keepers, w.keepers.leader
	}
	r.id, r.Manager = config.Self.GetId(), decide.New(config)
	r.update(func() { r.Resume(r.resumed) })
}

// resumed opens the job again later, if the disk was too full to take it up.
func (r *requestManager) resumed(err error) {
	r.ready = err == nil
	r.user.look()
	if err != nil || r.Unresumed() != nil {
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
func (r *opening) idle() bool { return r.current == nil && len(r.queue.steps) == 0 }

func (r *opening) beginRun(signed *spec.Job) decide.Fleet {
	if r.current != nil {
		r.t.Fatal("a run began before the last had ended")
	}
	r.current = &fleet{opening: r, key: signed.Hash, offered: map[string]job.Attempt{}}
	return r.current
}

func (r *requestManager) turn(events func()) {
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
