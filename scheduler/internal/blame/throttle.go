package blame

import "time"

const (
	firstStep   = 250 * time.Millisecond
	longestStep = 10 * time.Second
)

// Throttle runs fewer commands at once on a machine that ran short of something, such as descriptors or disk.
// The limit falls to what was still running, and rises by one at each step, so it is never for good.
// Steps get longer while the trouble keeps coming back, and shorter with each success.
type Throttle struct {
	// step is 0 until there has been trouble.
	step, since time.Duration
	// runningThen is how many commands still ran at since, the time of the last trouble. The limit rises from there.
	runningThen int
	// troubled is set from the first trouble, at firstTrouble, until a success.
	troubled     bool
	firstTrouble time.Duration
}

// Trouble reports a command that the machine could not run, when that began, and how many others still run.
func (t *Throttle) Trouble(now, began time.Duration, running int) {
	// Commands that started together fail together, which is one piece of trouble.
	if now-t.since >= t.step {
		t.step = min(max(2*t.step, firstStep), longestStep)
	}
	if !t.troubled {
		t.troubled, t.firstTrouble = true, now
	} else if began > t.firstTrouble {
		// Slowing down has not helped: with steps shorter than a command, the limit is back up before any command has ended.
		t.step = max(t.step, 2*(now-began))
	}
	t.since, t.runningThen = now, running
}

// Succeeded reports a command's success, which halves the step.
func (t *Throttle) Succeeded() {
	if t.troubled = false; t.step > 0 {
		t.step = max(t.step/2, firstStep)
	}
}

// Allows reports whether one more command may run beside others.
func (t *Throttle) Allows(now time.Duration, others int) bool {
	return t.step == 0 || others < t.runningThen+int((now-t.since)/t.step) || others == 0 && now-t.since >= longestStep
}
