package ledger

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// twoTasks has subtasks 0 to 7 in its first task, and 8 to 11 in its second.
func twoTasks(t *testing.T) *spec.Job {
	key, _, _ := crypto.GenerateEd25519Key(strings.NewReader(strings.Repeat("k", 32)))
	j, err := spec.Sign(key, &wire.Job{Version: 1, Id: "0123456789ab", Tasks: []*wire.Task{
		{Command: []string{"a"}, Array: &wire.Range{First: 1, Last: 8}}, {Command: []string{"b"}, Array: &wire.Range{First: 1, Last: 4}},
	}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func randomChange(random *rand.Rand, j *spec.Job) Change {
	change := Change{Entries: map[int]*Entry{}, Nodes: map[job.Peer]*wire.Peer{}}
	for range random.IntN(4) {
		s := random.IntN(j.Subtasks)
		change.Entries[s] = &Entry{State: job.State(random.IntN(len(Counts{}))), Task: j.FirstTaskOf(s), Attempts: random.IntN(3), Details: Details{Output: random.IntN(3)}}
	}
	id := fmt.Sprint("m", random.IntN(4))
	change.Nodes[job.Peer(id)] = []*wire.Peer{nil, {Id: id}}[random.IntN(2)]
	return change
}

func endsAfter(l *Ledger, place int) (subtasks []int, last int) {
	for s, next, ok := l.NextEnd(place); ok; s, next, ok = l.NextEnd(place) {
		subtasks, place = append(subtasks, s), next
	}
	return subtasks, place
}

func TestALedgerAgreesWithARecountOfItsChanges(t *testing.T) {
	j := twoTasks(t)
	for seed := range uint64(50) {
		random, l := rand.New(rand.NewPCG(seed, 0)), New(j)
		entries, nodes, followed := make([]Entry, j.Subtasks), map[job.Peer]*wire.Peer{}, 0
		for range 100 {
			change := randomChange(random, j)
			var newEnds []int
			for _, s := range slices.Sorted(maps.Keys(change.Entries)) {
				if e := *change.Entries[s]; e.State.Ended() && (e.State != entries[s].State || e.Attempts != entries[s].Attempts && e.Output != entries[s].Output) {
					newEnds = append(newEnds, s)
				}
				entries[s] = *change.Entries[s]
			}
			maps.Copy(nodes, change.Nodes)
			maps.DeleteFunc(nodes, func(_ job.Peer, node *wire.Peer) bool { return node == nil })
			var counts Counts
			var ended []int
			for s, e := range entries {
				if counts[e.State]++; e.State.Ended() {
					ended = append(ended, s)
				}
			}

			foreseen := l.CountsWith(change.Entries)
			for range 1 + random.IntN(2) {
				l.Apply(change)
			}
			if l.Counts() != counts || foreseen != counts || len(l.Nodes()) != len(nodes) {
				t.Fatalf("seed %d: counts %v, foreseen as %v, and nodes %v; want %v and %v", seed, l.Counts(), foreseen, l.Nodes(), counts, nodes)
			}
			var news []int
			if news, followed = endsAfter(l, followed); !slices.Equal(news, newEnds) {
				t.Fatalf("seed %d: a follower is told of %v, want %v", seed, news, newEnds)
			}
			if all, _ := endsAfter(l, 0); !slices.Equal(slices.Sorted(slices.Values(all)), ended) {
				t.Fatalf("seed %d: a newcomer is told of %v, want %v", seed, all, ended)
			}
		}
	}
}

func TestAnEntryIsReadBackAsItWasStored(t *testing.T) {
	entry := &Entry{State: job.StateFailed, Task: 1, Attempts: 4, Failures: 2, Losses: 1, Details: Details{
		Manager: &wire.Peer{Id: "a"}, Node: &wire.Peer{Id: "b"}, Started: time.Minute, Elapsed: time.Second, Cause: "why", ExitCode: 7,
		Archived: true, Output: 3, Checksum: new(uint32(9)), CPU: time.Millisecond, PeakMem: 1 << 20,
		Tender: &wire.Tender{Federation: "f"}, Notes: &FileNotes{Missing: []string{"*.png"}, Skipped: []string{"a pipe"}},
		Lineage: &Lineage{Product: &wire.Product{Size: 1}, Holder: "b", Remake: &wire.Remake{}, Key: &wire.CacheKey{Identity: 2}, Cached: true, Changed: []string{"item"}},
	}, Checkpoint: &wire.Checkpoint{Number: FirstCheckpoint}}
	for field, value := range reflect.ValueOf(entry.Details).Fields() {
		if value.IsZero() {
			t.Errorf("the test leaves out %s", field.Name)
		}
	}
	if got := Unpack(entry.Pack()); !reflect.DeepEqual(got, entry) {
		t.Errorf("got %+v, want %+v", got, entry)
	}
}

func TestAnEntryFromOutsideMustFitItsSubtask(t *testing.T) {
	j := twoTasks(t)
	for name, c := range map[string]struct {
		subtask int
		stored  *wire.Subtask
		fits    bool
	}{
		"sound":                   {8, &wire.Subtask{Task: 1, State: wire.State_CANCELLED}, true},
		"another task's":          {7, &wire.Subtask{Task: 1}, false},
		"no such task":            {8, &wire.Subtask{Task: 2}, false},
		"no such subtask":         {12, &wire.Subtask{Task: 1}, false},
		"a state that would wrap": {0, &wire.Subtask{State: 256}, false},
		"a negative state":        {0, &wire.Subtask{State: -1}, false},
	} {
		if Unpack(c.stored).Fits(j, c.subtask) != c.fits {
			t.Errorf("%s: want %v", name, c.fits)
		}
	}
}

func TestANodesNotesOnFilesAreBounded(t *testing.T) {
	notes := NewFileNotes(slices.Repeat([]string{strings.Repeat("x", 1<<20)}, maxFileNotes+1), nil)
	if len(notes.Missing) != maxFileNotes || len(notes.Missing[0]) > 2<<10 {
		t.Errorf("%d notes are kept, the first of %d bytes", len(notes.Missing), len(notes.Missing[0]))
	}
}

func TestALeaderCannotPassItsJobOffAsAnotherSubmitters(t *testing.T) {
	j := twoTasks(t)
	for submitter, fits := range map[string]bool{string(j.Submitter): true, "another": false, "": false} {
		if _, err := UnpackChange(j, &wire.Change{Summary: &wire.Summary{Id: j.ID, Submitter: submitter}}); (err == nil) != fits {
			t.Errorf("a summary that names %q gave %v", submitter, err)
		}
	}
}
