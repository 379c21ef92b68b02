package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

func TestTheLogIsCompactedAndOverwrittenAsStepsSay(t *testing.T) {
	f := Folder(t.TempDir())
	r := create(t, f, someID)
	entries := func(term uint64, indexes ...uint64) (all []*raftpb.Entry) {
		for _, index := range indexes {
			all = append(all, &raftpb.Entry{Term: new(term), Index: new(index)})
		}
		return all
	}
	for _, test := range []struct {
		ledger.Step
		want []*raftpb.Entry
	}{
		{ledger.Step{State: &wire.KeeperState{Seat: 1}, Entries: entries(1, 1, 2, 3, 4)}, entries(1, 1, 2, 3, 4)},
		{ledger.Step{State: &wire.KeeperState{Compacted: 1}, Entries: entries(2, 3)}, slices.Concat(entries(1, 2), entries(2, 3))},
		{ledger.Step{State: &wire.KeeperState{Compacted: 1}, ClearLog: true}, nil},
	} {
		check(t, r.Write(test.Step))
		check(t, r.Close())
		var err error
		r, err = f.Open(someID, time.Second)
		check(t, err)
		state, log, err := r.Keeping()
		if check(t, err); !proto.Equal(state, test.State) || fmt.Sprint(log) != fmt.Sprint(test.want) {
			t.Errorf("got {%v} and %v, want {%v} and %v", state, log, test.State, test.want)
		}
	}
	check(t, r.Commit(ledger.Change{Header: &wire.Header{Run: 2}}))
	if state, _, err := r.Keeping(); state != nil || err != nil {
		t.Errorf("after a short-lived peer took it up, it has {%v}: %v", state, err)
	}
	check(t, r.Close())
}

func pagesOf(t *testing.T, r *Record, j *spec.Job) (pages []*wire.Page) {
	for first, last := 0, false; !last; {
		page, err := r.Page(first, j.Subtasks)
		check(t, err)
		pages, first, last = append(pages, page), first+int(page.GetCount()), page.GetCount() == 0
	}
	return pages
}

func TestPagesReplaceWhateverACopyHad(t *testing.T) {
	key, _, _ := crypto.GenerateEd25519Key(strings.NewReader(strings.Repeat("k", 32)))
	j, err := spec.Sign(key, &wire.Job{Version: 1, Id: someID, Tasks: []*wire.Task{{Name: "a", Command: []string{"a"}, Array: &wire.Range{First: 1, Last: 10_000}}}}, nil)
	check(t, err)
	fill := func(seed uint64) *Record {
		r, random := create(t, Folder(t.TempDir()), someID), rand.New(rand.NewPCG(seed, 0))
		t.Cleanup(func() { r.Close() })
		change := ledger.Change{
			Header: &wire.Header{Job: j.Signed, Durable: true, Run: uint32(seed)}, Nodes: map[job.Peer]*wire.Peer{job.Peer(fmt.Sprint(seed)): {Id: fmt.Sprint(seed)}},
			Entries: map[int]*ledger.Entry{}, Outputs: map[int]*wire.InlineOutput{}, Attempts: map[job.Attempt]*wire.InlineOutput{},
		}
		for _, s := range random.Perm(j.Subtasks)[:2000] {
			change.Entries[s] = &ledger.Entry{State: job.StateDone, Attempts: 2, Details: ledger.Details{Output: 2}}
			// The first page is cut short by its size.
			change.Outputs[s] = &wire.InlineOutput{Stdout: bytes.Repeat([]byte{byte(seed)}, map[bool]int{true: wire.MaxInlineOutput}[s < pageSubtasks])}
			if s%10 == 0 {
				change.Attempts[job.Attempt{Subtask: s, Number: 1}] = &wire.InlineOutput{Stderr: []byte{byte(seed)}}
			}
		}
		change.Summary = &wire.Summary{Id: someID, Submitter: string(j.Submitter)}
		check(t, r.Commit(change))
		return r
	}
	leader, stale := fill(1), fill(2)
	pages := pagesOf(t, leader, j)
	first := 0
	for _, page := range pages {
		change, err := ledger.UnpackChange(j, page.GetChange())
		check(t, err)
		check(t, stale.Replace(first, int(page.GetCount()), change))
		first += int(page.GetCount())
	}
	if same := func(a, b *wire.Page) bool { return proto.Equal(a, b) }; !slices.EqualFunc(pagesOf(t, stale, j), pages, same) || pages[0].GetCount() == pageSubtasks {
		t.Errorf("the copy differs, or the first page has all %d subtasks", pages[0].GetCount())
	}
}

func TestAShelfKeepsFewFilesOpenAndNoticesAChangeBehindItsBack(t *testing.T) {
	f, shelf := Folder(t.TempDir()), &Shelf{}
	var records []*Record
	for i := range shelfSize + 2 {
		r := create(t, f, fmt.Sprintf("%012d", i))
		defer r.Close()
		r.Shelve(shelf)
		records = append(records, r)
	}
	other, err := f.Open(records[0].id, time.Second)
	check(t, err)
	check(t, other.Commit(ledger.Change{Summary: &wire.Summary{}}))
	check(t, other.Close())
	for i, r := range records {
		if _, err := r.Summary(); (err != nil) != (i == 0) {
			t.Errorf("record %d: %v", i, err)
		}
	}
	if open := slices.DeleteFunc(slices.Clone(records), func(r *Record) bool { return r.db == nil }); len(open) != shelfSize {
		t.Errorf("%d files are open", len(open))
	}
}
