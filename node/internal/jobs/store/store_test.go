package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const someID = "0123456789ab"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t testing.TB, f Folder, id string) *Record {
	t.Helper()
	r, err := f.Create(&wire.Header{Run: 1}, &wire.Summary{Id: id})
	check(t, err)
	return r
}

func TestSweepKeepsWhatIsUnfinishedOrRecent(t *testing.T) {
	f, now := Folder(t.TempDir()), time.Now()
	ages := []time.Duration{0, time.Hour, keepFor - time.Hour, keepFor + time.Hour, 2 * keepFor}
	var ids []string
	for i, age := range ages {
		ids = append(ids, fmt.Sprintf("%012d", i))
		r := create(t, f, ids[i])
		if i < len(ages)-1 {
			r.MarkEnded()
		}
		check(t, errors.Join(r.Close(), os.Chtimes(f.path(ids[i], recordName), now, now.Add(-age))))
	}
	for _, c := range []struct {
		keepMost int
		want     []string
	}{{keepNewest, []string{ids[0], ids[1], ids[2], ids[4]}}, {3, []string{ids[0], ids[1], ids[2], ids[4]}}, {2, []string{ids[0], ids[1], ids[4]}}} {
		check(t, f.sweep(now, c.keepMost))
		if left, _ := f.IDs(); !slices.Equal(left, c.want) {
			t.Errorf("keeping %d leaves %v, want %v", c.keepMost, left, c.want)
		}
	}
}

func TestResolveTakesAUniqueStartAndNoPath(t *testing.T) {
	f := Folder(t.TempDir())
	check(t, errors.Join(create(t, f, "aa0000000000").Close(), create(t, f, "ab0000000000").Close()))
	for prefix, want := range map[string]string{"ab": "ab0000000000", "aa0000000000": "aa0000000000", "a": "", "c": "", "": "", "..": "", "aa0000000000/.": ""} {
		if got, err := f.Resolve(prefix); got != want || (want == "") != errors.Is(err, ErrUnknown) {
			t.Errorf("%q gives %q, %v", prefix, got, err)
		}
	}
}

func TestARecordIsOpenInOnePlaceAtATime(t *testing.T) {
	f := Folder(t.TempDir())
	defer create(t, f, someID).Close()
	if _, err := f.Open(someID, time.Millisecond); !errors.Is(err, ErrInUse) {
		t.Errorf("got %v", err)
	}
}

func TestALaterFormatIsRefusedByName(t *testing.T) {
	f := Folder(t.TempDir())
	r := create(t, f, someID)
	check(t, errors.Join(r.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(jobBucket).Put(versionKey, []byte("3")) }), r.Close()))
	if _, err := f.Open(someID, time.Millisecond); err == nil || !strings.Contains(err.Error(), `format version "3"`) {
		t.Errorf("got %v", err)
	}
}

func TestDamageGivesAnErrorAndNeverAWrongResult(t *testing.T) {
	const subtasks = 100
	text := func(s int) string { return strings.Repeat(fmt.Sprint(s), 40) }
	f := Folder(t.TempDir())
	r, change := create(t, f, someID), ledger.Change{Entries: map[int]*ledger.Entry{}, Outputs: map[int]*wire.InlineOutput{}}
	for s := range subtasks {
		change.Entries[s], change.Outputs[s] = &ledger.Entry{Details: ledger.Details{Cause: text(s)}}, &wire.InlineOutput{Stdout: []byte(text(s))}
	}
	check(t, errors.Join(r.Commit(change), r.Close()))
	whole, err := os.ReadFile(f.path(someID, recordName))
	check(t, err)

	read := func(f Folder) error {
		r, err := f.Open(someID, time.Millisecond)
		if err != nil {
			return err
		}
		defer r.Close()
		return r.EachSubtask(func(s int, stored *wire.Subtask) error {
			output, err := r.Output(s)
			if err == nil && (stored.GetCause() != text(s) || string(output.GetStdout()) != text(s)) {
				t.Errorf("subtask %d reads as %q and %q", s, stored.GetCause(), output.GetStdout())
			}
			return err
		})
	}
	random, noticed := rand.New(rand.NewPCG(1, 2)), 0
	for trial := range 200 {
		damaged := slices.Clone(whole)
		if trial%10 == 0 {
			damaged = damaged[:random.IntN(len(damaged))]
		}
		for range min(20, len(damaged)) {
			damaged[random.IntN(len(damaged))] ^= 1 << random.IntN(8)
		}
		copied := Folder(t.TempDir())
		check(t, errors.Join(os.Mkdir(copied.path(someID), 0o700), os.WriteFile(copied.path(someID, recordName), damaged, 0o600)))
		if read(copied) != nil {
			noticed++
		}
	}
	if noticed == 0 || read(f) != nil {
		t.Errorf("%d damaged copies were noticed, and the whole one gives %v", noticed, read(f))
	}
}

var settlers = map[string]func(*Record) error{
	"Settle":         (*Record).Settle,
	"Commit":         func(r *Record) error { return r.Commit(ledger.Change{Summary: &wire.Summary{Id: someID}}) },
	"MarkUnfinished": (*Record).MarkUnfinished,
	"MarkCancelled":  (*Record).MarkCancelled,
}

func begin(t *testing.T) (Folder, *Record) {
	f := Folder(t.TempDir())
	r, err := f.Begin(&wire.Header{}, &wire.Summary{Id: someID})
	check(t, err)
	check(t, r.TakeUp(&wire.Header{Run: 1}))
	return f, r
}

func TestABegunJobIsMarkedOnlyOnceItIsOnDisk(t *testing.T) {
	for name, settle := range settlers {
		f, r := begin(t)
		if f.Unfinished(someID) || r.Mark() != ledger.Unfinished {
			t.Errorf("before %s: marked for a restart: %v; for its manager: %v", name, f.Unfinished(someID), r.Mark())
		}
		check(t, errors.Join(settle(r), r.Close()))
		r, err := f.Open(someID, time.Second)
		check(t, err)
		if header, err := r.Header(); err != nil || header.GetRun() != 1 || !f.Unfinished(someID) {
			t.Errorf("after %s: %v, %v; marked: %v", name, header, err, f.Unfinished(someID))
		}
		check(t, r.Close())
	}
}

func TestAJobThatFailedToReachTheDiskTakesNoWrite(t *testing.T) {
	for name, settle := range settlers {
		f, r := begin(t)
		inTheWay := f.path(someID, unfinishedName)
		check(t, os.Mkdir(inTheWay, 0o700))
		first := settle(r)
		check(t, os.Remove(inTheWay))
		if again := settle(r); first == nil || again == nil {
			t.Errorf("%s gave %v, and then %v", name, first, again)
		}
		check(t, r.Close())
	}
}

func TestARecordThatWasNeverFilledIsAbsent(t *testing.T) {
	f := Folder(t.TempDir())
	check(t, create(t, f, "000000000000").Close())
	r, err := f.create(someID, func(*Record) error { return nil })
	check(t, err)
	check(t, r.Close())
	if _, err := f.Peek(someID); !errors.Is(err, ErrAbsent) {
		t.Errorf("got %v", err)
	}
}
