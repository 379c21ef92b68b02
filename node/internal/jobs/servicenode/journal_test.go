package servicenode

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/orthant/orthant/scheduler/job"
)

func attemptsOf(subtasks ...int) (attempts []job.Attempt) {
	for _, s := range subtasks {
		attempts = append(attempts, job.Attempt{Subtask: s, Number: 2})
	}
	return attempts
}

func unstored(subtasks ...int) func() []job.Attempt {
	return func() []job.Attempt { return attemptsOf(subtasks...) }
}

func TestAJournalLastsForOneBootAndADay(t *testing.T) {
	for name, c := range map[string]struct {
		boot  string
		age   time.Duration
		known bool
	}{"a restart": {"one", 23 * time.Hour, true}, "a reboot": {"two", 0, false}, "long after": {"one", 25 * time.Hour, false}} {
		dir := t.TempDir()
		j := openJournals(dir, "one").of("job")
		j.add(attemptsOf(1), unstored())
		j.add(attemptsOf(2, 3), unstored(1))
		if err := os.Chtimes(j.path, time.Time{}, time.Now().Add(-c.age)); err != nil {
			t.Fatal(err)
		}
		begun, known := openJournals(dir, c.boot).of("job").read()
		if _, err := os.Stat(j.path); known != c.known || (err == nil) != known || known && !slices.Equal(begun, attemptsOf(1, 2, 3)) {
			t.Errorf("%s: read %v, %v; the file: %v", name, begun, known, err)
		}
	}
}

func TestAJournalStaysSmallAndKeepsWhatIsNotStored(t *testing.T) {
	j := openJournals(t.TempDir(), "boot").of("job")
	const last = 3 * spareRecords
	for s := 2; s <= last; s += 2 {
		j.add(attemptsOf(s-1, s), unstored(0))
	}
	begun, _ := j.read()
	if len(begun) > spareRecords+6 || begun[0].Subtask != 0 || begun[len(begun)-1].Subtask != last {
		t.Errorf("it has %d records, from %v to %v", len(begun), begun[0], begun[len(begun)-1])
	}
}

func TestAJournalIsWholeOrAbsent(t *testing.T) {
	j := openJournals(t.TempDir(), "boot").of("job")
	j.add(attemptsOf(1), unstored())
	os.Remove(j.path)
	j.add(attemptsOf(2), unstored(1))
	if begun, _ := j.read(); !slices.Equal(begun, attemptsOf(1, 2)) {
		t.Errorf("after it was deleted it has %v", begun)
	}
	if err := os.MkdirAll(filepath.Join(j.path+".new", "in the way"), 0o700); err != nil {
		t.Fatal(err)
	}
	j.add(make([]job.Attempt, 2*spareRecords), unstored(1, 2))
	if begun, known := j.read(); known {
		t.Errorf("after a failed write it vouches for %v", begun)
	}
	if err := os.WriteFile(j.path, make([]byte, recordSize+1), 0o600); err != nil {
		t.Fatal(err)
	}
	if begun, known := j.read(); known {
		t.Errorf("with a torn record it vouches for %v", begun)
	}
}

func BenchmarkJournal(b *testing.B) {
	dir := openJournals(b.TempDir(), "boot")
	b.Run("a start", func(b *testing.B) {
		j := dir.of("batch")
		for b.Loop() {
			j.add(attemptsOf(1), unstored())
		}
	})
	b.Run("a job of one command", func(b *testing.B) {
		for b.Loop() {
			j := dir.of("short")
			j.read()
			j.add(attemptsOf(1), unstored())
			j.remove()
		}
	})
}

func FuzzJournal(f *testing.F) {
	f.Add(packRecords(attemptsOf(1, 2)))
	f.Add([]byte("cut"))
	j := &journal{path: filepath.Join(f.TempDir(), "journal")}
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(j.path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if begun, known := j.read(); known && !slices.Equal(packRecords(begun), data) {
			t.Errorf("%x is read as %v", data, begun)
		}
	})
}
