package usage

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/routine"
)

const (
	// step is the length of the newest periods, and the least time between two savings.
	step = time.Second
	// saveRate is the bytes a second that savings may take, so a large record is saved less often.
	saveRate = 8 << 10
	// longestUnsaved bounds that.
	longestUnsaved = 5 * time.Minute
)

// Store holds a machine's record between its processes.
type Store interface {
	// Usage returns an error that is fs.ErrNotExist if nothing was ever saved.
	Usage() ([]byte, error)
	SaveUsage([]byte) error
	// SetUsageAside keeps a record that cannot be read out of the way of the next, and says where.
	SetUsageAside() (path string, err error)
}

// Grant is what one command holds while it runs.
type Grant struct {
	Job, User string
	CPU, GPUs float64
}

// Meter counts the commands of one machine. Counting one touches only memory: the record
// is read when it is first needed, and saved beside the commands while there are any.
type Meter struct {
	store Store
	saves bool
	log   *slog.Logger
	scope *routine.Scope

	// counting guards the open period, and is never held while the disk is used.
	counting sync.Mutex
	running  map[*command]bool
	open     period
	ticking  bool

	// recording guards the rest. Whoever needs both locks takes this one first.
	recording               sync.Mutex
	record                  record
	loaded, unsaved, warned bool
	saveAt                  time.Time
}

type command struct {
	Grant
	began time.Time
	// counted is how much of its time has been counted, and uncounted is 1 until the command itself has been.
	counted   time.Duration
	uncounted float64
}

// NewMeter returns a meter that adds to the store's record. Unless saves is set, it does so only in memory.
func NewMeter(store Store, saves bool, log *slog.Logger) *Meter {
	return &Meter{store: store, saves: saves, log: log, scope: routine.NewScope(), running: map[*command]bool{}, open: period{totals: Totals{}}}
}

// Begin counts a command until end, which is told how long it really ran: 0 if it never started.
func (m *Meter) Begin(grant Grant) (end func(ran time.Duration)) {
	m.counting.Lock()
	defer m.counting.Unlock()
	c := &command{Grant: grant, began: time.Now(), uncounted: 1}
	if len(m.running) == 0 && len(m.open.totals) == 0 {
		m.open.from = c.began
	}
	if m.running[c] = true; !m.ticking {
		m.ticking = m.scope.Go(m.tick)
	}
	return func(ran time.Duration) {
		m.counting.Lock()
		defer m.counting.Unlock()
		if delete(m.running, c); ran > 0 {
			m.count(c, ran, time.Now())
		}
	}
}

func (m *Meter) count(c *command, ran time.Duration, now time.Time) {
	seconds := max(0, ran-c.counted).Seconds()
	m.open.totals.add(c.User, Use{c.CPU * seconds, c.GPUs * seconds, c.uncounted}, 1)
	c.counted, c.uncounted, m.open.to = ran, 0, now
}

// tick runs only while there is something to count or to save, so that an idle peer sleeps.
func (m *Meter) tick() {
	for busy := true; busy && routine.Sleep(m.scope.Context(), step); {
		m.recording.Lock()
		if m.closePeriod(); !time.Now().Before(m.saveAt) {
			m.save()
		}
		m.counting.Lock()
		busy = m.unsaved || len(m.running) > 0 || len(m.open.totals) > 0
		m.ticking = busy
		m.counting.Unlock()
		m.recording.Unlock()
	}
}

// closePeriod brings the record up to the present.
func (m *Meter) closePeriod() {
	m.counting.Lock()
	now := time.Now()
	for c := range m.running {
		m.count(c, now.Sub(c.began), now)
	}
	closed := m.open
	m.open = period{from: now, totals: Totals{}}
	m.counting.Unlock()
	if len(closed.totals) > 0 {
		m.load()
		// Periods are compared with those of earlier processes, so by the wall clock alone.
		closed.from, closed.to = closed.from.Round(0), closed.to.Round(0)
		m.record, m.unsaved = m.record.add(closed), m.saves
	}
}

func (m *Meter) load() {
	if m.loaded {
		return
	}
	data, err := m.store.Usage()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		// That may pass, as when descriptors are short. Until then nothing is saved over the record.
		m.warn(err)
		return
	}
	var earlier record
	if err == nil {
		if earlier, err = decode(data); err != nil && !m.setAside(err) {
			return
		}
	}
	m.record, m.loaded = append(earlier, m.record...), true
}

func (m *Meter) setAside(cause error) (done bool) {
	if !m.saves {
		m.warn(cause)
		return false
	}
	path, err := m.store.SetUsageAside()
	if err != nil {
		m.warn(errors.Join(cause, err))
		return false
	}
	m.log.Warn("cannot read the record of this machine's usage, so a new one is begun", "cause", cause, "moved", path)
	return true
}

func (m *Meter) save() {
	if !m.unsaved {
		return
	}
	if m.load(); !m.loaded {
		return
	}
	data, err := m.record.encode()
	if err == nil {
		err = m.store.SaveUsage(data)
	}
	if m.unsaved = err != nil; m.unsaved {
		m.warn(err)
	}
	m.saveAt = time.Now().Add(min(longestUnsaved, time.Duration(len(data))*time.Second/saveRate))
}

func (m *Meter) warn(cause error) {
	if !m.warned {
		m.warned = true
		m.log.Warn("cannot keep the record of this machine's usage; it is counted in memory meanwhile", "cause", cause)
	}
}

// Since returns the use in so long a time up to now, or all of it for 0. Running commands are included.
func (m *Meter) Since(span time.Duration) Totals {
	m.recording.Lock()
	defer m.recording.Unlock()
	m.load()
	m.closePeriod()
	if span <= 0 {
		return m.record.since(time.Time{})
	}
	return m.record.since(time.Now().Add(-span))
}

// steps divides so long a time up to now into equal steps, and returns the use in each, oldest first.
func (m *Meter) steps(span time.Duration, count int) []Totals {
	m.recording.Lock()
	defer m.recording.Unlock()
	m.load()
	m.closePeriod()
	return m.record.steps(time.Now(), span, count)
}

// runningNow counts the commands of each job.
func (m *Meter) runningNow() (running []Running) {
	m.counting.Lock()
	defer m.counting.Unlock()
	commands := map[Running]int{}
	for c := range m.running {
		commands[Running{Job: c.Job, User: c.User}]++
	}
	for of, count := range commands {
		running = append(running, Running{of.Job, of.User, count})
	}
	slices.SortFunc(running, func(a, b Running) int { return cmp.Or(b.Commands-a.Commands, cmp.Compare(a.Job, b.Job)) })
	return running[:min(len(running), maxRunning)]
}

// Close saves what has been counted. It comes after the last command's end.
func (m *Meter) Close() error {
	m.scope.Stop()
	m.recording.Lock()
	defer m.recording.Unlock()
	if m.saves {
		m.closePeriod()
		m.save()
	}
	return nil
}
