// Package progress tells a user how a job is going: a bar and its transfers on a terminal, and
// anywhere the reason when it stalls.
package progress

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

const (
	tick = 100 * time.Millisecond
	// patience is how long a job may stand still before the user is told why.
	patience = 2 * time.Second
	// quiet keeps one reason, whose detail may keep changing, from filling a log.
	quiet = 30 * time.Second
)

// Style says how much a Reporter shows beside stalls and problems.
type Style int

const (
	// Attached is for a command that owns the terminal: while it runs, nothing is said.
	Attached Style = iota
	// Lines also says when a job is only running.
	Lines
	// Bar draws a bar.
	Bar
)

// Reporter is safe for concurrent use.
type Reporter struct {
	out     io.Writer
	style   Style
	stop    chan struct{}
	stopped sync.WaitGroup

	mu        sync.Mutex
	status    node.JobStatus
	moved     time.Time
	said      map[node.WaitReason]saying
	announced map[string]bool
	bar       *progressbar.ProgressBar
	midLine   bool
	transfers spell
	// drawn is the width of the line about transfers, while that stands in the bar's place.
	drawn int
}

type saying struct {
	text string
	at   time.Time
}

// Start reports to out until Stop.
func Start(out io.Writer, style Style) *Reporter {
	r := &Reporter{out: out, style: style, stop: make(chan struct{}), moved: time.Now(), said: map[node.WaitReason]saying{}, announced: map[string]bool{}}
	r.stopped.Go(func() {
		ticker := time.NewTicker(tick)
		defer ticker.Stop()
		for {
			select {
			case <-r.stop:
				return
			case <-ticker.C:
				r.refresh()
			}
		}
	})
	return r
}

// Stop ends the reports and removes the bar.
func (r *Reporter) Stop() {
	close(r.stop)
	r.stopped.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clear()
}

// Update takes the job's latest status.
func (r *Reporter) Update(status node.JobStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if status.Counts != r.status.Counts && r.status.ID != "" {
		r.moved = time.Now()
	}
	if status.Problem != "" {
		r.announce(status.Problem, "problem: "+status.Problem)
	}
	for _, aside := range status.SetAside {
		r.announce(aside.Peer+" "+aside.Task, format.SetAside(aside))
	}
	r.status = status
}

// Upload takes the latest count of the inputs. Only a reporter on a terminal may be given one.
func (r *Reporter) Upload(transfer node.Transfer) { r.transfer("uploading", transfer) }

// Download is as Upload, for a result.
func (r *Reporter) Download(transfer node.Transfer) { r.transfer("downloading", transfer) }

func (r *Reporter) transfer(verb string, transfer node.Transfer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.moved = time.Now()
	r.transfers.add(verb, transfer, r.moved)
}

// announce says a thing once, however often it comes and goes.
func (r *Reporter) announce(subject, line string) {
	if !r.announced[subject] {
		r.announced[subject] = true
		r.say(line)
	}
}

// Say prints a line above the bar.
func (r *Reporter) Say(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.say(line)
}

// Around returns a writer to w, a terminal, whose text the bar keeps clear of.
func (r *Reporter) Around(w io.Writer) io.Writer { return around{r, w} }

type around struct {
	reporter *Reporter
	w        io.Writer
}

func (a around) Write(p []byte) (int, error) {
	a.reporter.mu.Lock()
	defer a.reporter.mu.Unlock()
	if len(p) > 0 {
		a.reporter.clear()
		a.reporter.midLine = p[len(p)-1] != '\n'
	}
	return a.w.Write(p)
}

func (r *Reporter) say(line string) {
	r.clear()
	fmt.Fprintln(r.out, space.Printable(line))
	r.midLine = false
}

func (r *Reporter) clear() {
	if r.drawn > 0 {
		fmt.Fprintf(r.out, "\r%*s\r", r.drawn, "")
		r.drawn = 0
	} else if r.bar != nil && !r.midLine {
		_ = r.bar.Clear()
	}
}

func (r *Reporter) refresh() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.moved) >= patience {
		r.explain()
	}
	if r.midLine {
		return
	}
	if text := r.transfers.describe(time.Now()); text != "" {
		r.drawTransfer(text)
		return
	}
	if r.drawn > 0 {
		r.clear()
	}
	if r.style == Bar && r.status.ID != "" {
		r.draw()
	}
}

func (r *Reporter) drawTransfer(text string) {
	if ended, all := r.ended(); r.style == Bar && all > 0 {
		text += fmt.Sprintf("; %d of %d ended", ended, all)
	}
	if r.drawn == 0 {
		r.clear()
	}
	r.drawn = max(r.drawn, len(text))
	fmt.Fprintf(r.out, "\r%-*s", r.drawn, text)
}

func (r *Reporter) ended() (ended, all int) {
	c := r.status.Counts
	ended = c.Done + c.Failed + c.Cancelled
	return ended, ended + c.Running + c.Queued
}

func (r *Reporter) explain() {
	reasons := r.status.Waiting
	if r.status.ID == "" {
		reasons = []node.Waiting{{Reason: node.WaitStarting, Detail: "reaching the fleet, and preparing any inputs"}}
	}
	for i, waiting := range reasons {
		if !slices.ContainsFunc(reasons[:i], func(w node.Waiting) bool { return w.Reason == waiting.Reason }) {
			r.sayOnce(waiting.Reason, format.Waiting(waiting))
		}
	}
	if len(reasons) == 0 && r.style == Lines && r.status.Counts.Running > 0 {
		r.sayOnce("", fmt.Sprintf("job %s: %s", r.status.ID, format.Counts(r.status.Counts)))
	}
}

func (r *Reporter) sayOnce(reason node.WaitReason, text string) {
	if last, said := r.said[reason]; !said || last.text != text && time.Since(last.at) >= quiet {
		r.said[reason] = saying{text, time.Now()}
		r.say(text)
	}
}

func (r *Reporter) draw() {
	ended, all := r.ended()
	if r.bar == nil {
		r.bar = progressbar.NewOptions(max(1, all), progressbar.OptionSetWriter(r.out),
			progressbar.OptionSetWidth(20), progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionClearOnFinish())
	}
	// Drawing is a courtesy: a terminal that has gone must not fail the job.
	_ = r.bar.Set(ended)
	r.bar.Describe(format.Counts(r.status.Counts))
}
