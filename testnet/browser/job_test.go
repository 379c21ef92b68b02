package browser

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/node"
)

// troubled has subtasks that succeed, fail, time out, wait for a machine and wait for others.
func (f *fleet) troubled() string {
	fit := node.Task{
		Name: "fit", Need: "cpu=4", Timeout: 2 * time.Second,
		Grid:    []node.Parameter{{Name: "seed", Values: []string{"1", "2", "10"}}},
		Items:   []node.Item{{Text: "good.csv"}, {Text: scriptName}, {Text: "slow.csv"}},
		Command: []string{"sh", "-c", `case "$0{seed}" in "<"*) exit 3;; slow.csv10) sleep 600;; esac; sleep 0.{seed}`, "{}"},
	}
	job := f.submit("sweep", fit,
		node.Task{Name: "plot", ForEach: "fit", Command: []string{"sleep", "0.2"}},
		node.Task{Name: "giant", Need: "cpu=1000", Command: []string{"true"}},
		node.Task{Name: "report", After: []string{"giant"}, Command: []string{"true"}},
		node.Task{Name: "publish", After: []string{"report", "giant"}, Command: []string{"true"}})
	for must(f.Status(f.t.Context(), job))(f.t).Counts != (node.Counts{Done: 10, Failed: 4, Cancelled: 4, Queued: 3}) {
		time.Sleep(50 * time.Millisecond)
	}
	return job
}

const (
	subtaskRows = "#subtask-list tbody tr"
	indexes     = subtaskRows + " td:first-child"
)

func TestAJobsPageSaysAllThatStatusSays(t *testing.T) {
	f := startFleet(t, fivePeers())
	job := f.troubled()
	status := must(f.Status(t.Context(), job))(t)
	inEachBrowser(t, func(p *page) {
		p.open(f.url + "#/jobs")
		p.click("#job-list a", job)
		p.awaitText("#outcome", "10 done, 4 failed, 4 cancelled, 3 queued")
		for _, waiting := range status.Waiting {
			p.awaitText("#notes p", string(waiting.Reason), waiting.Detail)
		}
		p.awaitText("#notes p", "Used (task fit)", "9 commands")
		p.awaitList("#keepers li", "desk (leads)")
		p.await(len(status.Subtasks), subtaskRows)
		for _, s := range status.Subtasks {
			row := []string{fmt.Sprintf("%d|%s|", s.Index, s.Item), fmt.Sprintf("|%s|%s", s.State, s.Cause), "|" + s.Task + "|" + s.PeerName}
			if s.ExitCode != nil {
				row = append(row, "seed="+s.Params.Values()[0], fmt.Sprintf("|%d|%d|", s.Attempts, *s.ExitCode), " MiB")
			}
			if s.Waiting != nil {
				row = append(row, s.Waiting.Detail)
			}
			p.awaitText(subtaskRows, row...)
		}
		p.awaitList("#by-cause tbody tr", "exited with code 3|3", "timed out after 2s|1")
		p.awaitText("#timeline .on-bar", "slow.csv seed=10")
		p.await(0, "main script")
		p.shoot("job")
	})
}

func TestSubtasksAreFilteredAndSorted(t *testing.T) {
	f := startFleet(t, fivePeers())
	job := f.troubled()
	slow := must(f.Status(t.Context(), job))(t).Subtasks[8]
	inEachBrowser(t, func(p *page) {
		p.open(f.pageOf(job))
		p.click("#by-cause a", "exited with code 3")
		p.awaitList(indexes, "4", "5", "6")
		p.click("#subtask-list th a", "parameters")
		p.click(`#subtask-list [aria-sort="ascending"] a`, "parameters")
		p.awaitList(indexes, "6", "5", "4") // seeds 10, 2 and 1
		p.click("#by-machine a", slow.PeerName)
		p.awaitText(subtaskRows, "timed out after 2s")
		p.click(".filter", "machine: "+slow.PeerName)
		p.awaitList(indexes, "6", "9", "5", "4")
		p.typeInto("#search", "SLOW seed=10")
		p.awaitList(indexes, "9")
	})
}

func TestAPipelineIsAGraphOfStages(t *testing.T) {
	f := startFleet(t, fivePeers())
	job := f.troubled()
	inEachBrowser(t, func(p *page) {
		p.open(f.pageOf(job))
		p.awaitText(".stage", "fit", "5 of 9 done", "4 failed")
		p.await(1, ".edge.each")
		p.await(3, ".edge.all")
		left := evaluate[map[string]float64](p, `Object.fromEntries(`+all(".stage")+`.map(e => [e.dataset.key, e.getBoundingClientRect().x]))`)
		if left["fit"] != left["giant"] || left["fit"] >= left["plot"] || left["giant"] >= left["report"] || left["report"] >= left["publish"] {
			p.Errorf("the stages stand at %v", left)
		}
		p.click(".stage", "report")
		p.awaitList(indexes, "20")
	})
}

func TestManyStagesWithLongNamesCanBeToldApart(t *testing.T) {
	f := startFleet(t, fivePeers())
	tasks := []node.Task{{Name: "first", Command: []string{"true"}}}
	for i := range 4 {
		tasks = append(tasks, node.Task{Name: fmt.Sprint("align_reads_to_reference_sample_", i), After: []string{"first"}, Command: []string{"true"}})
	}
	job := f.run(tasks...)
	inEachBrowser(t, func(p *page) {
		p.open(f.pageOf(job.ID) + "&sort=bogus")
		p.awaitText(".stage .tier", "align_reads…e_sample_3")
		p.awaitText("#notes summary", "What 5 tasks used")
		p.click("#subtasks a", "Show all")
		p.await(5, subtaskRows)
	})
}

func TestATableOf100000RowsIsSentAPageAtATime(t *testing.T) {
	f := startFleet(t, fivePeers())
	job := f.submit("", batch("cpu=1000", 100_000, "true"))
	inEachBrowser(t, func(p *page) {
		p.open(f.pageOf(job))
		p.awaitList(".pager span", "1 to 100 of 100,000")
		p.await(100, subtaskRows)
		p.click(".pager button", "Last")
		p.awaitText(subtaskRows+":last-child", "100000|100000|queued")
		p.click("#subtask-list th a", "item")
		p.click(`#subtask-list [aria-sort="ascending"] a`, "item")
		p.awaitText(subtaskRows+":first-child", "100000|100000|queued")
		p.typeInto("#search", "54321")
		p.awaitList(indexes, "54321")
	})
}

func TestIdleGapsAreFolded(t *testing.T) {
	f, mended := startFleet(t, fivePeers()), filepath.Join(t.TempDir(), "mended")
	first := f.run(batch("cpu=1", 2, "sleep 0.1; test {} = 1 -o -e "+mended))
	// The gap must dwarf the commands, however slowly those ran.
	time.Sleep(3*time.Second + time.Duration(4*first.Seconds*float64(time.Second)))
	if err := os.WriteFile(mended, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	must(f.Retry(t.Context(), first.ID))(t)
	must(f.Wait(t.Context(), first.ID, node.WaitOptions{}))(t)
	inEachBrowser(t, func(p *page) {
		p.open(f.pageOf(first.ID))
		p.await(2, "#timeline .node .done")
		p.awaitText("#tiers .legend", "idle, folded")
		widths := evaluate[[]float64](p, all("#timeline .node .span")+".map(e => e.getBBox().width)")
		if fold := evaluate[[]float64](p, all("#timeline .fold")+".map(e => e.getBBox().width)"); slices.Max(fold) > 20 || slices.Max(widths) < 100 {
			p.Errorf("the bars are %v pixels wide, and the gaps %v", widths, fold)
		}
		p.shoot("folded")
	})
}

func TestACommandCanBePasted(t *testing.T) {
	f := startFleet(t, fivePeers())
	words := []string{"two  words", `it's "quoted"`, "$HOME", "#1", ""}
	job := f.run(node.Task{Command: append([]string{"printf", `%s\n`}, words...)})
	inEachBrowser(t, func(p *page) {
		for address, selector := range map[string]string{f.url + "#/jobs": "#job-list td.command", f.pageOf(job.ID): "#job .command"} {
			p.open(address)
			p.await(1, selector)
			// This is the text that a selection would copy.
			shown := evaluate[[]string](p, all(selector)+".map(e => e.innerText)")[0]
			if out, err := exec.Command("sh", "-c", shown).Output(); err != nil || string(out) != strings.Join(words, "\n")+"\n" {
				p.Errorf("%s prints %q, %v", shown, out, err)
			}
		}
	})
}
