package blame

import "time"

const (
	// firstWave is how many commands a machine risks before it knows that they do not fail at once.
	firstWave = 4
	// atOnce is how long a command must live to show that.
	atOnce = 150 * time.Millisecond
)

// Pace keeps a broken machine from swallowing a job. Commands that fail at once free their slots at once,
// so such a machine would fail hundreds before the request manager had heard of one.
//
// At a job's start, and after a failure, only a few commands may be new or have failed unheard. A success
// ends that, as does a command that lives. So does the request manager's hearing of failures and letting
// the machine go on, which doubles the allowance each time: a batch that fails everywhere still ends soon.
type Pace struct {
	// proven is set while there is no limit: since the last failure, a command has succeeded or has lived for atOnce.
	proven bool
	// young has the start of each subtask that began since the machine was last proven, and still runs.
	young          map[int]time.Duration
	unheard, heard int
	lastStart      time.Duration
}

// Allows reports whether one more command may start, beside those for which slots are on offer.
func (p *Pace) Allows(now time.Duration, offered int) bool {
	for _, started := range p.young {
		if now-started >= atOnce {
			p.prove()
		}
	}
	if now-p.lastStart > FirstRest/2 {
		// The machine was set aside, and this is its trial.
		p.heard = 0
	}
	return p.proven || offered+len(p.young)+p.unheard < max(firstWave, p.heard)
}

func (p *Pace) prove() { p.proven, p.young, p.heard = true, nil, 0 }

// Started reports the start of a subtask.
func (p *Pace) Started(now time.Duration, subtask int) {
	if p.lastStart = now; p.proven {
		return
	}
	if p.young == nil {
		p.young = map[int]time.Duration{}
	}
	p.young[subtask] = now
}

// Succeeded reports a command's success, which lifts the limit.
func (p *Pace) Succeeded() { p.prove() }

// Failed reports a subtask's failure. It counts against the limit until Heard.
func (p *Pace) Failed(subtask int) {
	delete(p.young, subtask)
	p.proven = false
	p.unheard++
}

// Heard reports that the request manager has stored one failure.
func (p *Pace) Heard() { p.unheard, p.heard = p.unheard-1, p.heard+1 }

// Stopped reports an end that says nothing of the command.
func (p *Pace) Stopped(subtask int) { delete(p.young, subtask) }
