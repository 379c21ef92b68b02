package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
)

func randomSubtasks(count int) []*wire.Subtask {
	random := rand.New(rand.NewPCG(1, 0))
	subtasks := make([]*wire.Subtask, count)
	for i := range subtasks {
		machine := fmt.Sprint("Rack", random.IntN(30))
		s := &wire.Subtask{
			Index: int64(i + 1), Item: fmt.Sprint("sample", i+1), State: wire.State(random.IntN(5)), Node: &wire.Peer{Id: machine, Name: machine},
			StartedNanos: int64(i) * 1e8, ElapsedNanos: random.Int64N(1e10), Columns: []string{"seed"}, Values: []string{fmt.Sprint(random.IntN(20))},
		}
		if s.GetState() == wire.State_FAILED {
			s.Cause = fmt.Sprint("exited with code ", 1+random.IntN(3))
		}
		subtasks[i] = s
	}
	return subtasks
}

// jobOf serves one job, whose rows are their indexes, and counts how often it is read.
func jobOf(summary *wire.Summary, subtasks []*wire.Subtask, private bool, reads *int) *Jobs[string, int64] {
	return &Jobs[string, int64]{
		Read: func(context.Context, string) (*wire.Summary, []*wire.Subtask, error) {
			*reads++
			return summary, slices.Clone(subtasks), nil
		},
		Private: func() bool { return private }, AsStatus: (*wire.Summary).GetId, AsRow: (*wire.Subtask).GetIndex,
	}
}

func TestThePagesOfATableEqualAScan(t *testing.T) {
	subtasks, reads := randomSubtasks(2345), 0
	jobs := jobOf(&wire.Summary{Id: "j"}, subtasks, false, &reads)
	var want, got []int64
	for _, s := range slices.SortedFunc(slices.Values(subtasks), func(a, b *wire.Subtask) int { return int(b.GetElapsedNanos() - a.GetElapsedNanos()) }) {
		if s.GetState() == wire.State_FAILED && strings.HasPrefix(s.GetNode().GetName(), "Rack1") && strings.HasPrefix(s.GetValues()[0], "1") {
			want = append(want, s.GetIndex())
		}
	}
	for from := 0; from < len(want); from += pageRows {
		page, err := jobs.subtasks(t.Context(), url.Values{"id": {"j"}, "state": {"failed"}, "q": {"SEED=1  rack1"}, "sort": {"-time"}, "from": {fmt.Sprint(from)}})
		if got = append(got, page.Rows...); err != nil || page.Matching != len(want) {
			t.Fatalf("%d match, want %d: %v", page.Matching, len(want), err)
		}
	}
	if !slices.Equal(got, want) || len(want) == 0 || reads != 1 {
		t.Errorf("after %d readings got %v, want %v", reads, got, want)
	}
	if last, _ := jobs.subtasks(t.Context(), url.Values{"id": {"j"}, "sort": {"item"}, "from": {"99999"}}); last.From != 2300 || last.Rows[0] != 2301 || len(last.Rows) != 45 {
		t.Errorf("past the end is %+v", last)
	}
	for _, bad := range []url.Values{{"state": {"lost"}}, {"sort": {"colour"}}, {"from": {"-1"}}, {"machine": {"rack"}}} {
		if _, err := jobs.subtasks(t.Context(), bad); !errors.Is(err, rpc.ErrInvalid) {
			t.Errorf("%v gives %v", bad, err)
		}
	}
}

func TestEachFailureIsInOneGroupOfEachKind(t *testing.T) {
	subtasks := randomSubtasks(2345)
	failures := failuresOf(subtasks)
	failed := len(slices.DeleteFunc(subtasks, func(s *wire.Subtask) bool { return s.GetState() != wire.State_FAILED }))
	for listed, groups := range map[int]Groups{3: failures.ByCause, maxGroups: failures.ByMachine} {
		total := groups.Others
		for _, group := range groups.Largest {
			total += group.Failed
		}
		if total != failed || len(groups.Largest) != listed || !slices.IsSortedFunc(groups.Largest, func(a, b Group) int { return b.Failed - a.Failed }) {
			t.Errorf("%d failures are grouped as %+v", failed, groups)
		}
	}
}

// fillWithSecrets sets every text of a message, however deep, but those that the fleet chose.
func fillWithSecrets(m protoreflect.Message) {
	public := []protoreflect.Name{"id", "policy", "submitter", "user", "request_manager"}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case field.Kind() == protoreflect.StringKind && field.IsList():
			m.Mutable(field).List().Append(protoreflect.ValueOfString("secret"))
		case field.Kind() == protoreflect.StringKind && !slices.Contains(public, field.Name()):
			m.Set(field, protoreflect.ValueOfString("secret"))
		case field.Kind() != protoreflect.MessageKind || field.Message().Name() == "Peer":
		case field.IsList():
			fillWithSecrets(m.Mutable(field).List().AppendMutable().Message())
		default:
			fillWithSecrets(m.Mutable(field).Message())
		}
	}
}

func TestAPrivateJobHasNoneOfItsUsersText(t *testing.T) {
	summary, subtask, tasks := &wire.Summary{}, &wire.Subtask{}, aliases{}
	fillWithSecrets(summary.ProtoReflect())
	fillWithSecrets(subtask.ProtoReflect())
	if shown := fmt.Sprint(tasks.summary(summary), tasks.subtask(subtask)); strings.Contains(shown, "secret") || !strings.Contains(summary.String(), "secret") {
		t.Errorf("it shows %s", shown)
	}
	for cause, want := range map[string]string{
		"":                            "",
		"timed out after 1m30s":       "timed out after 1m30s",
		"killed by signal 9 (killed)": "killed by signal 9",
		"ran out of memory at mem=1.5GiB; ask for more":                     "ran out of memory at mem=1.5GiB",
		`program "secret" not found on PATH`:                                "its program was not found",
		`3 attempts were lost with their machines; the last: "secret" went`: "3 attempts were lost with their machines",
	} {
		if got := privateCause(cause); got != want {
			t.Errorf("%q is shown as %q", cause, got)
		}
	}
}

// The job comes from another peer, and the query from a browser.
func FuzzJobViews(f *testing.F) {
	subtask, _ := proto.Marshal(randomSubtasks(1)[0])
	summary, _ := proto.Marshal(&wire.Summary{Id: "j", ElapsedNanos: 1e12, Stages: []*wire.Stage{{Task: "a", After: []string{"a"}}}})
	f.Add(summary, subtask, "q=rack+1&sort=-params&from=100&state=done&machine=", true)
	f.Fuzz(func(t *testing.T, packedSummary, packedSubtask []byte, text string, private bool) {
		summary, subtask := &wire.Summary{}, &wire.Subtask{}
		query, err := url.ParseQuery(text)
		if errors.Join(err, proto.Unmarshal(packedSummary, summary), proto.Unmarshal(packedSubtask, subtask)) != nil {
			return
		}
		jobs := jobOf(summary, append(randomSubtasks(3), subtask), private, new(0))
		defer jobs.forget(summary.GetId())
		for _, name := range []string{"job", "subtasks"} {
			if body, err := jobs.Views()[name](t.Context(), query); !errors.Is(err, rpc.ErrInvalid) && !json.Valid(body) {
				t.Errorf("%s is %q, %v", name, body, err)
			}
		}
	})
}

// BenchmarkTable makes a page of a job of 100,000. The baseline is to encode every row, as sending the whole job would.
func BenchmarkTable(b *testing.B) {
	subtasks := randomSubtasks(100_000)
	jobs := jobOf(&wire.Summary{Id: "j"}, subtasks, false, new(0))
	began := time.Now()
	if _, err := json.Marshal(subtasks); err != nil {
		b.Fatal(err)
	}
	baseline := time.Since(began)
	for name, query := range map[string]string{"first": "", "time": "sort=-time", "parameters": "sort=params", "machine": "sort=machine", "search": "q=rack1+seed%3D7"} {
		b.Run(name, func(b *testing.B) {
			values, _ := url.ParseQuery("id=j&" + query)
			for b.Loop() {
				if page, err := jobs.subtasks(b.Context(), values); err != nil || len(page.Rows) != pageRows {
					b.Fatal(page, err)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(baseline), "x-all-rows")
		})
	}
}
