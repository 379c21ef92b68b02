package simulation

import (
	"fmt"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// command is one start of a subtask.
type command struct {
	job.Attempt
	key job.Key
	on  *nodeLife
	// printed is unlike the output of any other command.
	printed    string
	start, end time.Duration
	// due is when its work is done, unless it is paused first. Left is how much of that remained at the pause.
	due, left time.Duration
	paused    bool
	// over is set once it has ended, and whole if nothing cut it short.
	over, whole bool
	outcome     job.Outcome
	// reported is set once its result has reached a request manager.
	reported bool

	// preparing is set until it has the files that it starts with, and starved if it never got them.
	preparing *preparation
	starved   bool
	basis     []byte
	inputs    []string
	value     string
	product   *wire.Product
	steps     int
}

func (c *command) String() string {
	return fmt.Sprintf("%v on %s from %v to %v", c.Attempt, c.on.name, c.start, c.end)
}

func (w *world) width(subtask int) int { return int(w.job.GroupOf(subtask).Demand[space.CPU]) }

func (n *nodeLife) Start(s job.Session, a job.Attempt) {
	c := &command{Attempt: a, key: s.Job, on: n, start: n.now, printed: fmt.Sprint("command ", len(n.runs))}
	n.wantFreshNumber(c)
	n.wantAlone(c)
	n.runs, n.ofSubtask[a.Subtask], n.held[a] = append(n.runs, c), append(n.ofSubtask[a.Subtask], c), c
	n.journal[s.Job] = append(n.journal[s.Job], a)
	if n.maxRunning > 0 && len(n.world.running()) > n.maxRunning {
		n.t.Fatalf("%v run at once, past the limit of %d", n.world.running(), n.maxRunning)
	}
	n.running++
	if n.coresTaken += n.width(a.Subtask); n.coresTaken > n.cores {
		n.t.Fatalf("%s runs commands of %d cores on %d", n.id, n.coresTaken, n.cores)
	}
	n.leases[s.Job].report(&wire.FromNode{Kind: &wire.FromNode_Started{Started: &wire.Start{Attempt: wire.PackAttempt(a), Task: uint32(s.Task)}}})
	if n.broken != nil {
		if outcome := n.broken(n.running - 1); outcome != job.Unfinished {
			n.after(latency, func() { n.exit(c, outcome) })
			return
		}
	}
	if n.job.GroupOf(a.Subtask).Briefed() {
		c.preparing = &preparation{}
		n.ask(c)
	} else {
		n.begin(c)
	}
}

// begin follows the arrival of a command's files.
func (n *nodeLife) begin(c *command) {
	work := n.work
	if n.takes != nil {
		work = n.takes
	}
	if c.left = seconds(work(c.Subtask)/n.speed - float64(c.steps)); !c.paused {
		n.workFor(c, c.left)
	}
	if len(n.job.GroupOf(c.Subtask).GetCheckpoints()) > 0 {
		n.save(c)
	}
}

func (n *nodeLife) workFor(c *command, d time.Duration) {
	c.due = n.now + d
	n.after(d, func() {
		if c.paused || c.due != n.now || c.over {
			return
		}
		switch c.whole = true; {
		case n.interrupts != nil:
			n.exit(c, n.interrupts(n.running-1))
		case n.fails(c.Attempt):
			n.exit(c, job.Failed)
		default:
			n.produce(c)
			n.exit(c, job.Succeeded)
		}
	})
}

func (n *nodeLife) Pause(_ job.Key, a job.Attempt) {
	if c := n.held[a]; !c.paused {
		c.paused, c.left = true, max(0, c.due-n.now)
	}
}

func (n *nodeLife) Thaw(_ job.Key, a job.Attempt) {
	c := n.held[a]
	n.wantAlone(c)
	if c.paused = false; c.preparing == nil && !c.starved {
		n.workFor(c, c.left)
	}
}

func (n *nodeLife) Stop(_ job.Key, a job.Attempt) {
	c, takes := n.held[a], n.stopTakes
	if c.paused {
		takes = latency
	}
	n.after(takes, func() { n.exit(c, job.Lost) })
}

func (n *nodeLife) exit(c *command, outcome job.Outcome) {
	if !c.over {
		c.over, c.end, c.outcome = true, n.now, outcome
		n.running--
		n.coresTaken -= n.width(c.Subtask)
		n.update(func() {
			n.node.Exited(c.key, c.Attempt, outcome)
			n.answerHalt(n.leases[c.key])
		})
	}
}
