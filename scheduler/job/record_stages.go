package job

import "time"

// due reports whether a subtask in a task's backlog is to be lent. One that is not Ready leaves the backlog until Wake,
// so that a stage which waits costs nothing at each Flush.
func (r *Record) due(t, s int) bool {
	if !r.inBacklogOf(t, s) || r.subtasks[s].asleep {
		return false
	}
	r.subtasks[s].asleep = r.ready != nil && !r.ready(s)
	return !r.subtasks[s].asleep
}

// Wake has Ready asked again about a subtask, if it last said no.
func (r *Record) Wake(subtask int) {
	if st := &r.subtasks[subtask]; st.asleep {
		st.asleep = false
		r.tasks[st.Task].backlog = append(r.tasks[st.Task].backlog, subtask)
	}
}

// Out is how many subtasks run, or could start without another word from the record.
func (r *Record) Out() int { return r.out }

// Lendable reports whether a subtask is queued, and no manager or node can have it.
func (r *Record) Lendable(subtask int) bool { return r.waits(r.next(subtask), inBacklog) }

// Conclude gives a subtask that has not ended an end which no command gave it. If its command runs, that is killed.
func (r *Record) Conclude(subtasks []int, state State) {
	lent := map[int][]int{}
	for _, s := range subtasks {
		switch st := &r.subtasks[s]; {
		case st.State.Ended():
			continue
		case st.State == StateRunning:
			r.do.Kill(st.Node, Attempt{s, st.Attempts})
		case st.place == withManager:
			r.withdraw(s)
			lent[st.Task] = append(lent[st.Task], s)
		}
		delete(r.histories, s)
		r.change(s, func(st *subtask) { st.State = state })
		r.do.Save(s)
	}
	// An order to start a subtask that was lent may be on its way to a node, and a retry must not run beside that attempt.
	for _, t := range sortedKeys(lent) {
		r.doubtLent(t, lent[t])
	}
}

// Repeat queues a subtask that has ended. Unlike RetrySubtask, it does so even after a success.
func (r *Record) Repeat(s int) {
	st := &r.subtasks[s]
	if !st.State.Ended() {
		return
	}
	st.Failures, st.Losses, st.Task = 0, 0, r.firstOffered(st.Task)
	if st.place == inDoubt {
		// An attempt that a node has yet to report began before the retry, and must not count against it.
		r.skip(s)
		r.change(s, func(st *subtask) { st.State, st.Node = StateQueued, "" })
	} else {
		r.requeue(s)
	}
	r.do.Save(s)
}

// Summon enrols a node that no manager has enlisted, since it holds something that the job needs. It is admitted to no task.
func (r *Record) Summon(now time.Duration, node Peer) { r.enrol(now, node) }
