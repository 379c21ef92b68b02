package progress

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/orthant/orthant/node"
)

// report plays a script on virtual time and returns what was shown.
func report(t *testing.T, style Style, script func(*Reporter, io.Writer)) string {
	t.Helper()
	var out strings.Builder
	synctest.Test(t, func(*testing.T) {
		r := Start(&out, style)
		script(r, &out)
		r.Stop()
	})
	return out.String()
}

func busy(done int, detail string) node.JobStatus {
	return node.JobStatus{ID: "j", Counts: node.Counts{Done: done, Queued: 100 - done}, Waiting: []node.Waiting{{Reason: "busy", Detail: detail}}}
}

func TestAMovingJobIsSilent(t *testing.T) {
	got := report(t, Lines, func(r *Reporter, _ io.Writer) {
		for done := range 10 {
			r.Update(busy(done, "x"))
			time.Sleep(time.Second)
		}
	})
	if got != "" {
		t.Errorf("got %q", got)
	}
}

func TestAStallIsExplainedWithoutFlooding(t *testing.T) {
	got := report(t, Attached, func(r *Reporter, _ io.Writer) {
		time.Sleep(tick / 2)
		for second := range 40 {
			r.Update(busy(0, fmt.Sprint("\x1b", second)))
			time.Sleep(time.Second)
		}
	})
	if want := "waiting (busy): \\x1b1\nwaiting (busy): \\x1b31\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRunningIsSaidUnlessAttached(t *testing.T) {
	for style, want := range map[Style]string{Attached: "", Lines: "job j: 1 running\n"} {
		got := report(t, style, func(r *Reporter, _ io.Writer) {
			r.Update(node.JobStatus{ID: "j", Counts: node.Counts{Running: 1}})
			time.Sleep(time.Minute)
		})
		if got != want {
			t.Errorf("style %d: got %q, want %q", style, got, want)
		}
	}
}

func TestTheBarLeavesAnUnfinishedLineAlone(t *testing.T) {
	got := report(t, Bar, func(r *Reporter, out io.Writer) {
		r.Update(busy(50, "x"))
		time.Sleep(time.Second)
		fmt.Fprint(r.Around(out), "no newline")
		time.Sleep(time.Second / 2)
	})
	if !strings.Contains(got, "50%") || !strings.Contains(got, "50 done, 50 queued") || !strings.HasSuffix(got, "\rno newline") {
		t.Errorf("got %q", got)
	}
}

// move reports a transfer of so many MiB, one each 50 ms.
func move(report func(node.Transfer), mebibytes int64) {
	for done := int64(1); done <= mebibytes; done++ {
		time.Sleep(50 * time.Millisecond)
		report(node.Transfer{Done: done << 20, Total: mebibytes << 20})
	}
}

func TestQuickTransfersAreSilent(t *testing.T) {
	got := report(t, Attached, func(r *Reporter, _ io.Writer) {
		r.Update(node.JobStatus{ID: "j"})
		move(r.Upload, 7)
		time.Sleep(time.Second)
		move(r.Download, 7)
		time.Sleep(time.Second)
		for range 100 {
			move(r.Download, 1)
		}
	})
	if got != "" {
		t.Errorf("got %q", got)
	}
}

func TestASlowTransferShowsItsBytesAndRateAndLeavesNothing(t *testing.T) {
	got := report(t, Attached, func(r *Reporter, out io.Writer) {
		time.Sleep(tick / 4)
		move(r.Upload, 60)
		time.Sleep(time.Second)
		fmt.Fprint(r.Around(out), "output")
	})
	if !strings.Contains(got, "\ruploading 19MiB of 60MiB, 19.46MiB/s") || !strings.HasSuffix(got, "  \routput") || strings.Contains(got, "\n") {
		t.Errorf("got %q", got)
	}
}

func TestResultsThatFollowEachOtherShowInPlaceOfTheBar(t *testing.T) {
	got := report(t, Bar, func(r *Reporter, _ io.Writer) {
		r.Update(busy(50, "x"))
		time.Sleep(tick / 4)
		for range 10 {
			move(r.Download, 4)
		}
		time.Sleep(time.Second)
	})
	_, after, shown := strings.Cut(got, "\rdownloading 3MiB of 4MiB, 19.46MiB/s; 50 of 100 ended")
	if !shown || !strings.Contains(after, "50 done, 50 queued") {
		t.Errorf("got %q", got)
	}
}
