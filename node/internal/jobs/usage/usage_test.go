package usage

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/mesh/meshtest"
	"github.com/orthant/orthant/node/internal/state"
)

var quiet = slog.New(slog.DiscardHandler)

func near(got, want, tolerance float64) bool { return math.Abs(got-want) <= tolerance*want+1e-9 }

// memory is a store that counts its savings, and fails while it is broken.
type memory struct {
	Store
	data    []byte
	savings int
	broken  error
}

func (m *memory) Usage() ([]byte, error) {
	if m.data == nil {
		return nil, os.ErrNotExist
	}
	return m.data, m.broken
}

func (m *memory) SaveUsage(data []byte) error {
	if m.broken == nil {
		m.data, m.savings = data, m.savings+1
	}
	return m.broken
}

func runFor(meter *Meter, grant Grant, d time.Duration) {
	end := meter.Begin(grant)
	time.Sleep(d)
	end(d)
}

func TestAMeterCountsGrantsTimesSecondsOfCommandsThatRunOrRan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		meter := NewMeter(&memory{}, true, quiet)
		defer meter.Close()
		runFor(meter, Grant{User: "first", CPU: 2, GPUs: 0.5}, 10*time.Second)
		meter.Begin(Grant{User: "missing program", CPU: 1})(0)
		time.Sleep(time.Hour)
		defer meter.Begin(Grant{User: "second", CPU: 4})(time.Hour)
		time.Sleep(2500 * time.Millisecond)
		if got := meter.Since(0); len(got) != 2 || got["first"] != (Use{20, 5, 1}) || got["second"] != (Use{10, 0, 1}) {
			t.Errorf("in all: %v", got)
		}
		if got := meter.Since(time.Second); len(got) != 1 || got["second"] != (Use{4, 0, 0}) {
			t.Errorf("in the last second: %v", got)
		}
	})
}

func TestARecordOutlivesACrashAndCostsNoWriteForEachCommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &memory{}
		meter := NewMeter(store, true, quiet)
		defer meter.Close()
		for range 1000 {
			runFor(meter, Grant{User: "first", CPU: 1}, 3*time.Millisecond)
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		if got := NewMeter(store, true, quiet).Since(0)["first"]; !near(got.CPUSeconds, 3, 0) || got.Subtasks != 1000 || store.savings > 4 {
			t.Errorf("the next process finds %v, after %d savings", got, store.savings)
		}
	})
}

func TestARecordThatCannotBeReadForNowIsNotOverwritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &memory{}
		for _, broken := range []error{nil, errors.New("too many open files")} {
			store.broken = broken
			meter := NewMeter(store, true, quiet)
			runFor(meter, Grant{User: "first", CPU: 1}, 5500*time.Millisecond)
			meter.recording.Lock()
			store.broken = nil
			meter.recording.Unlock()
			meter.Close()
		}
		if got := NewMeter(store, false, quiet).Since(0)["first"]; got != (Use{11, 0, 2}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestADamagedOrNewerRecordIsKeptAside(t *testing.T) {
	newer, _ := proto.Marshal(&wire.UsageRecord{Version: recordVersion + 1})
	for _, content := range [][]byte{{}, []byte("damaged"), newer} {
		folder, log := state.Folder(t.TempDir()), &strings.Builder{}
		if err := folder.SaveUsage(content); err != nil {
			t.Fatal(err)
		}
		meter := NewMeter(folder, true, slog.New(slog.NewTextHandler(log, nil)))
		runFor(meter, Grant{User: "first"}, 1)
		meter.Close()
		kept, err := os.ReadFile(folder.Path("usage.pb.unread"))
		if got := NewMeter(folder, false, quiet).Since(0); err != nil || !bytes.Equal(kept, content) || got["first"].Subtasks != 1 || !strings.Contains(log.String(), "unread") {
			t.Errorf("kept %q (%v), counted %v, and said %s", kept, err, got, log)
		}
	}
}

func TestYearsOfUseStaySmallAndAnySpanIsWithinFivePercent(t *testing.T) {
	for seed := range uint64(5) {
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(1_800_000_000, 0)
		var r, exact record
		// Ever shorter periods, so that each is no longer than a meter would have left it by the end.
		for left := 5 * 365 * 24 * time.Hour; left > 0; {
			length := max(step, left/200)
			use := Use{CPUSeconds: (0.5 + random.Float64()) * length.Seconds()}
			r, exact = r.add(period{now, now.Add(length), Totals{"first": use}}), append(exact, period{now, now.Add(length), Totals{"first": use}})
			now, left = now.Add(length), left-length
		}
		data, _ := r.encode()
		r, err := decode(data)
		if err != nil || len(r) > 1000 || len(exact) < 2000 {
			t.Fatalf("seed %d: %d periods of %d are left (%v)", seed, len(r), len(exact), err)
		}
		for span := time.Second; span < 10*365*24*time.Hour; span += span / 2 {
			if got, want := r.since(now.Add(-span))["first"].CPUSeconds, exact.since(now.Add(-span))["first"].CPUSeconds; !near(got, want, 0.05) {
				t.Errorf("seed %d: the last %v has %v, want %v", seed, span, got, want)
			}
		}
	}
}

func TestUsersBeyondTheLimitAreSummed(t *testing.T) {
	totals := Totals{}
	for i := range 2 * maxUsers {
		totals[fmt.Sprint(i)] = Use{CPUSeconds: float64(i), Subtasks: 1}
	}
	totals.bound(maxUsers)
	if len(totals) != maxUsers || totals[Others].Subtasks != maxUsers+1 || totals[fmt.Sprint(2*maxUsers-1)].Subtasks != 1 {
		t.Errorf("%d names are left, and the others have %v", len(totals), totals[Others])
	}
}

func checkPossible(t *testing.T, totals Totals) {
	for user, use := range totals {
		if sum := use.CPUSeconds + use.GPUSeconds + use.Subtasks; math.IsNaN(sum) || math.IsInf(sum, 0) || sum < 0 {
			t.Errorf("%q has %v", user, use)
		}
	}
}

// FuzzRecord covers an answer too, whose figures are read as a period's.
func FuzzRecord(f *testing.F) {
	for _, seconds := range []float64{1, -1, math.NaN(), math.Inf(1)} {
		data, _ := record{{time.Unix(5, 0), time.Unix(9, 0), Totals{"first": {GPUSeconds: seconds}}}}.encode()
		f.Add(data, int64(7e9))
	}
	f.Fuzz(func(t *testing.T, data []byte, moment int64) {
		if r, err := decode(data); err == nil {
			checkPossible(t, r.add(period{totals: Totals{}}).since(time.Unix(0, moment)))
		}
	})
}

func FuzzQuestion(f *testing.F) {
	machine, asker := meshtest.New(f), meshtest.New(f)
	meter := NewMeter(&memory{}, false, quiet)
	runFor(meter, Grant{User: "first"}, 1)
	f.Cleanup(func() { meter.Close() })
	Serve(machine, meter, nil, func(peer.ID) bool { return false })
	delegation, err := spec.Delegate(asker.Host().Peerstore().PrivKey(asker.ID()), asker.ID(), machine.ID())
	if err != nil {
		f.Fatal(err)
	}
	question, _ := proto.Marshal(&wire.UsageQuestion{Delegation: delegation, SinceNanos: math.MinInt64})
	f.Add(question)
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, question []byte) {
		s, err := asker.Open(t.Context(), meshtest.Info(machine), wire.UsageProtocol)
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		answer := &wire.UsageAnswer{}
		if mesh.WriteFrame(s, question) == nil && mesh.Receive(s, answer, wire.MaxSmallMessage) == nil && (answer.GetRefusal() == "" || len(answer.GetUsers()) > 0) {
			t.Errorf("a stranger was told %v", answer)
		}
	})
}

func TestStepsAddUpToTheWholeAndRunningCommandsAreListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		meter := NewMeter(&memory{}, false, quiet)
		defer meter.Close()
		runFor(meter, Grant{User: "first", CPU: 2}, 15*time.Second)
		for range 3 {
			defer meter.Begin(Grant{Job: "j", User: "second", CPU: 1})(time.Hour)
		}
		time.Sleep(15 * time.Second)
		report, err := readAnswer("", answerOf(meter, &wire.UsageQuestion{SinceNanos: int64(40 * time.Second), Steps: 4}), 4)
		if err != nil || !slices.Equal(report.Running, []Running{{"j", "second", 3}}) || report.Version == "" {
			t.Fatalf("got %+v, %v", report, err)
		}
		for i, want := range [][2]float64{{0, 0}, {20, 0}, {10, 15}, {0, 30}} {
			if step := report.steps[i]; math.Abs(step["first"].CPUSeconds-want[0])+math.Abs(step["second"].CPUSeconds-want[1]) > 1e-6 {
				t.Errorf("step %d is %v, want %v", i, step, want)
			}
		}
	})
}

func FuzzAnswer(f *testing.F) {
	meter := NewMeter(&memory{}, false, quiet)
	runFor(meter, Grant{User: "first", CPU: 1}, 1)
	f.Cleanup(func() { meter.Close() })
	answer, _ := proto.Marshal(answerOf(meter, &wire.UsageQuestion{SinceNanos: 1e9, Steps: 2}))
	f.Add(answer, int64(1e9), uint32(2))
	f.Fuzz(func(t *testing.T, packed []byte, span int64, steps uint32) {
		if _, err := readAnswer("", answerOf(meter, &wire.UsageQuestion{SinceNanos: span, Steps: steps}), MaxSteps); err != nil {
			t.Errorf("its own answer is refused: %v", err)
		}
		answer, survey := &wire.UsageAnswer{}, Survey{Totals: Totals{}, Steps: []Totals{{}, {}}}
		if proto.Unmarshal(packed, answer) != nil {
			return
		}
		if report, err := readAnswer("", answer, len(survey.Steps)); err == nil {
			survey.add(report)
			for _, totals := range append(survey.Steps, survey.Totals) {
				checkPossible(t, totals)
			}
		}
	})
}
