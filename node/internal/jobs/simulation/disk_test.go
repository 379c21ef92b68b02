package simulation

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// syncTakes is how long a sound disk takes to make a write last.
const syncTakes = 20 * time.Millisecond

// disk is the request manager's job folder, which outlives its process.
type disk struct {
	world *world
	// With noRoomForFiles the record can still be written.
	full, noRoomForFiles bool
	delay                time.Duration
	// inputsDamaged spoils the request manager's copy of the inputs, and inputsEvicted removes it.
	inputsDamaged, inputsEvicted bool

	mark    ledger.Mark
	header  *wire.Header
	summary *wire.Summary
	entries map[int]*wire.Subtask
	nodes   map[job.Peer]*wire.Peer
	outputs map[int]*wire.InlineOutput
	// archives and drafts have what the commands printed.
	archives map[job.Attempt]string
	drafts   map[string]string

	// state and log are those of a keeper.
	state *wire.KeeperState
	log   []*raftpb.Entry

	// ended counts the subtasks that have an end here, and recorded the ends that each has had.
	ended    int
	recorded map[int]int
	commits  int
}

func newDisk(w *world) *disk {
	return &disk{
		world: w, delay: syncTakes, entries: map[int]*wire.Subtask{}, nodes: map[job.Peer]*wire.Peer{}, outputs: map[int]*wire.InlineOutput{},
		archives: map[job.Attempt]string{}, drafts: map[string]string{}, recorded: map[int]int{},
	}
}

func (d *disk) String() string {
	open := map[int]*wire.Subtask{}
	for s := range d.world.subtasks {
		if !d.entries[s].GetState().Ended() {
			open[s] = d.entries[s]
		}
	}
	return fmt.Sprint(open)
}

func (d *disk) count(state wire.State) (count int) {
	for s := range d.world.subtasks {
		if d.entries[s].GetState() == state {
			count++
		}
	}
	return count
}

// printed returns the output that a subtask's entry points to.
func (d *disk) printed(s int) string {
	if entry := d.entries[s]; entry.GetArchived() {
		return d.archives[job.Attempt{Subtask: s, Number: int(entry.GetOutputAttempt())}]
	}
	return string(d.outputs[s].GetStdout())
}

func (d *disk) load() *ledger.Ledger {
	loaded, entries := ledger.New(d.world.job), map[int]*ledger.Entry{}
	for s, stored := range d.entries {
		if entries[s] = ledger.Unpack(stored); !entries[s].Fits(d.world.job, s) {
			d.world.t.Fatalf("subtask %d cannot be read back from %v", s, stored)
		}
	}
	loaded.Apply(ledger.Change{Header: d.header, Summary: d.summary, Entries: entries, Nodes: maps.Clone(d.nodes)})
	return loaded
}

// commit renames the archives even on a full disk, as the real store does.
func (d *disk) commit(change ledger.Change) error {
	if d.keep(change.Archives); d.full {
		return files.ErrDiskFull
	}
	d.write(change)
	return nil
}

func (d *disk) keep(archives []ledger.Archive) {
	for _, archive := range archives {
		if content, there := d.drafts[archive.Draft]; there {
			d.archives[archive.Attempt] = content
			delete(d.drafts, archive.Draft)
		}
	}
}

func (d *disk) addDraft(a job.Attempt, content string) ledger.Archive {
	archive := ledger.Archive{Attempt: a, Draft: fmt.Sprint(d.world.random.Uint64()), Checksum: crc32.ChecksumIEEE([]byte(content))}
	d.drafts[archive.Draft] = content
	return archive
}

func (d *disk) write(change ledger.Change) {
	d.commits++
	if header := change.Header; header.GetJob() != nil {
		d.header = header
	} else if header != nil {
		d.header = &wire.Header{Job: d.header.GetJob(), Annex: d.header.GetAnnex(), Run: header.GetRun(), Durable: header.GetDurable()}
	}
	if change.Summary != nil {
		d.summary = change.Summary
	}
	for s, entry := range change.Entries {
		d.put(s, entry.Pack())
	}
	maps.Copy(d.outputs, change.Outputs)
	maps.Copy(d.nodes, change.Nodes)
	maps.DeleteFunc(d.nodes, func(_ job.Peer, node *wire.Peer) bool { return node == nil })
}

func (d *disk) put(s int, entry *wire.Subtask) {
	before := d.entries[s]
	if d.entries[s] = entry; before.GetState().Ended() {
		d.ended--
	}
	if entry.GetState().Ended() {
		if d.ended++; entry.GetState() != before.GetState() || entry.GetOutputAttempt() != before.GetOutputAttempt() {
			d.recorded[s]++
		}
	}
}

// diskQueue is the decide.Disk of one opening of the job.
type diskQueue struct {
	*disk
	opening *opening
	// steps has what was asked. The first is under way.
	steps      []diskStep
	holdsInput bool
}

type diskStep struct {
	takes time.Duration
	do    func() error
	done  func(error)
}

func (q *diskQueue) add(step diskStep) {
	if q.opening.abandoned && step.takes > 0 {
		q.world.t.Fatal("a job that was abandoned wrote to the disk")
	}
	if q.steps = append(q.steps, step); len(q.steps) == 1 {
		q.begin()
	}
}

func (q *diskQueue) begin() {
	q.world.after(q.steps[0].takes, func() {
		if q.opening.abandoned {
			return
		}
		q.opening.update(func() {
			step := q.steps[0]
			err := step.do()
			if q.steps = q.steps[1:]; len(q.steps) > 0 {
				q.begin()
			}
			if step.done != nil {
				step.done(err)
			}
		})
	})
}

// crash may come after the step under way has reached the disk, and before anyone was told.
func (q *diskQueue) crash() {
	if len(q.steps) > 0 && q.world.random.IntN(2) == 0 {
		_ = q.steps[0].do()
	}
}

func (q *diskQueue) quickly(do func()) {
	q.add(diskStep{do: func() error {
		do()
		return nil
	}})
}

func (q *diskQueue) TakeUp(header *wire.Header, done func(error)) {
	q.quickly(func() { q.mark = ledger.Unfinished })
	q.add(diskStep{takes: q.delay, done: done, do: func() error {
		if header.GetRun() <= q.header.GetRun() {
			q.world.t.Fatalf("run %d follows run %d, so epochs will be used twice", header.GetRun(), q.header.GetRun())
		}
		err := q.commit(ledger.Change{Header: header})
		if err == nil {
			clear(q.drafts)
		}
		return err
	}})
}

func (q *diskQueue) Commit(change ledger.Change, done func(error)) {
	q.add(diskStep{takes: q.delay, do: func() error { return q.commit(change) }, done: done})
}

func (q *diskQueue) MarkCancelled(done func(error)) {
	q.add(diskStep{takes: q.delay, done: done, do: func() error {
		// A mark on one keeper would not reach the others.
		if q.mark == ledger.Unmarked || q.world.keepers != nil {
			return fs.ErrNotExist
		}
		q.mark = ledger.Cancelled
		return nil
	}})
}

func (q *diskQueue) MarkEnded() { q.quickly(func() { q.mark = ledger.Unmarked }) }

func (q *diskQueue) Discard(draft ledger.Archive) {
	q.quickly(func() { delete(q.drafts, draft.Draft) })
}

var errEvicted = errors.New("an input was evicted")

func (q *diskQueue) HoldInputs(done func(error)) {
	q.add(diskStep{done: done, do: func() error {
		if q.holdsInput {
			q.world.t.Fatal("the inputs are held twice, so one hold is never released")
		}
		if q.inputsEvicted {
			return errEvicted
		}
		q.holdsInput = true
		return nil
	}})
}

func (q *diskQueue) ReleaseInputs() { q.quickly(func() { q.holdsInput = false }) }

func (*diskQueue) Describe(failure error) string { return failure.Error() }
