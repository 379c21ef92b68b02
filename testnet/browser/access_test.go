package browser

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/orthant/orthant/node"
)

// afterTwoPolls returns once the page has shown the job's time change twice.
func (p *page) afterTwoPolls(selector string) {
	p.Helper()
	for range 2 {
		before := p.texts(selector)[0]
		p.awaitThat("a new "+selector, func() bool { return p.texts(selector)[0] != before })
	}
}

func TestTheKeyboardReachesAllAndKeepsItsPlace(t *testing.T) {
	f := startFleet(t, fivePeers())
	job := f.submit("", batch("name=rack", 3, "test {} != 2 && sleep 600"))
	inEachBrowser(t, func(p *page) {
		p.open(f.url)
		p.await(5, "#choose-peer option")
		p.tabTo("header a", "Jobs")
		p.press(keyEnter)
		p.tabTo("#job-list a", job)
		// A newer job moves the row that has the focus.
		newer := f.run(node.Task{Command: []string{"true"}})
		p.awaitText("#job-list tbody tr:first-child", newer.ID)
		if !p.isFocused("#job-list a", job) {
			p.Fatal("the list of jobs lost the focus")
		}
		p.press(keyEnter)
		p.tabTo("#subtask-list tbody a", "rack")
		if p.afterTwoPolls("#outcome"); !p.isFocused("#subtask-list tbody a", "rack") {
			p.Fatal("the table lost the focus")
		}
		p.tabTo("#timeline", "")
		for _, step := range [][2]string{{keyDown, "job " + job}, {keyDown, "task "}, {keyDown, "On rack"}} {
			p.press(step[0])
			p.awaitText("#bar", step[1])
		}
		if p.afterTwoPolls("#outcome"); !p.isFocused("#timeline", "") || len(p.texts("#timeline .node .picked")) != 1 {
			p.Fatal("the timeline lost the focus, or its bar")
		}
		p.press(keyLeft + keyLeft)
		for bar := range 3 {
			p.await(1, fmt.Sprintf("#timeline .node .picked:nth-of-type(%d)", bar+1))
			p.press(keyRight)
		}

		p.open(f.url + "#/map")
		p.tabTo("#choose-y", "gpu")
		p.press("g")
		p.awaitList("#map .axis", "cpu", "gpu")
		p.tabTo("#choose-peer", "trainer")
		p.press("t")
		p.awaitList("#peer h3", "trainer")
	})
}

func TestATouchedBarGivesItsDetails(t *testing.T) {
	f := startFleet(t, fivePeers())
	job := f.run(batch("name=rack", 3, "sleep 0.3; test {} != 2"))
	inEachBrowser(t, func(p *page) {
		p.resize(phoneWidth, 700)
		p.open(f.pageOf(job.ID))
		p.await(3, subtaskRows)
		p.touch("#timeline .span.failed", "")
		p.awaitText("#bar", "subtask 2 (2), failed: exited with code 1. On rack")
	})
}

func TestTheAddressHoldsTheView(t *testing.T) {
	f := startFleet(t, fivePeers())
	job := f.run(batch("", 12, "test {} -lt 9"))
	inEachBrowser(t, func(p *page) {
		p.open(f.url)
		p.typeInto("#need", "cpu=32"+keyEnter)
		p.awaitList("#matches .peer-name", "rack", "trainer")
		p.reload()
		p.awaitList("#matches .peer-name", "rack", "trainer")
		if need := p.run(`document.getElementById("need").value`); need != "cpu=32" {
			p.Errorf("the requirement is %q", need)
		}

		p.open(f.pageOf(job.ID))
		p.click("#by-cause a", "exited with code 1")
		p.awaitList(indexes, "9", "10", "11", "12")
		p.click("#subtask-list th a", "index")
		p.click(`#subtask-list [aria-sort="ascending"] a`, "index")
		p.awaitList(indexes, "12", "11", "10", "9")
		p.reload()
		p.awaitList(indexes, "12", "11", "10", "9")
		p.run("history.back()")
		p.awaitList(indexes, "9", "10", "11", "12")

		p.open(f.pageOf("absent"))
		p.awaitText("#job .error", "absent")
	})
}

// everyView visits each view of a fleet that has something to show in all of them.
func everyView(t *testing.T, visit func(p *page, name string)) {
	f := startFleet(t, fivePeers())
	job := f.troubled()
	inEachBrowser(t, func(p *page) {
		for _, view := range []struct{ name, address, ready string }{
			{"map", "map", "#orthants"},
			{"lookup", "map?tab=lookup&find=1&need=cpu%3D16", "#route"},
			{"machines", "machines", machineRows},
			{"jobs", "jobs", "#job-list"},
			{"job", "job?id=" + job + "&task=fit", subtaskRows},
			{"usage", "usage?span=10m", "#users"},
		} {
			p.open(f.url + "#/" + view.address)
			p.awaitText(view.ready, "")
			visit(p, view.name)
		}
	})
}

func TestEveryViewFitsAPhone(t *testing.T) {
	everyView(t, func(p *page, name string) {
		p.resize(phoneWidth, 700)
		p.awaitThat(name+" to fit", func() bool {
			return evaluate[bool](p, "document.documentElement.scrollWidth <= document.documentElement.clientWidth")
		})
		if name == "job" {
			p.awaitList("#timeline .tier", "Request manager", "Service managers", "Service nodes")
			p.awaitThat("the timeline to fit", func() bool {
				return evaluate[[]int](p, all("#timeline svg")+".map(e => e.clientWidth)")[0] < phoneWidth
			})
		}
		p.shoot("phone-" + name)
	})
}

const violations = `axe.run().then(found => found.violations.map(v => v.impact + " " + v.id + ": " + v.nodes.slice(0, 3).map(n => n.html + " " + n.failureSummary).join("; ")))`

func TestAxeFindsNoViolation(t *testing.T) {
	if os.Getenv("ORTHANT_AXE") == "" {
		lacks(t, errors.New("ORTHANT_AXE does not name axe-core's axe.min.js"))
	}
	axe := string(must(os.ReadFile(os.Getenv("ORTHANT_AXE")))(t))
	everyView(t, func(p *page, name string) {
		if !evaluate[bool](p, `"axe" in window`) {
			p.run(axe + ";0")
		}
		for scheme, width := range map[string]int{"light": 1440, "dark": phoneWidth} {
			p.resize(width, 900)
			p.run("document.documentElement.style.colorScheme = '" + scheme + "'")
			if found := evaluate[[]string](p, violations); len(found) > 0 {
				p.Errorf("%s, %s and %d wide:\n%s", name, scheme, width, strings.Join(found, "\n"))
			}
		}
	})
}

// noticeInSight is true if the notice is the thing at the top of the window.
const noticeInSight = `document.elementFromPoint(innerWidth / 2, 5).id === "trouble"`

func TestASilentPeerIsNoticedWhereverThePageIsScrolled(t *testing.T) {
	m := newMachine(t).start("solo")
	job := m.orthant("run", "--detach", "--array", "1-80", "--", "true")
	inEachBrowser(t, func(p *page) {
		p.open(m.url() + "#/job?id=" + job)
		p.awaitText("#outcome", "80 done")
		p.await(80, subtaskRows)
		p.run("scrollTo(0, 1200)")
		for _, outage := range [][2]func(){
			{func() { m.signal(syscall.SIGSTOP) }, func() { m.signal(syscall.SIGCONT) }},
			{m.stop, func() { m.start("solo") }},
		} {
			outage[0]()
			began := time.Now()
			p.awaitText("#trouble", "The peer has not answered since ")
			p.Logf("the notice came after %v", time.Since(began))
			if !evaluate[bool](p, noticeInSight+" && scrollY > 1000") || len(p.texts(subtaskRows)) != 80 {
				p.Error("the notice is out of sight, or the page has lost what it showed")
			}
			outage[1]()
			p.awaitList("#trouble", "")
		}
		newer := m.orthant("run", "--detach", "--", "true")
		p.click("header a", "Jobs")
		p.awaitText("#job-list tbody tr", newer, "done")
	})
}
