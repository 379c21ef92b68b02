package browser

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/testnet"
)

const (
	machineRows  = "#machine-list tbody tr"
	machineNames = machineRows + " .peer-name"
)

func TestMachinesAreSearchedAndSorted(t *testing.T) {
	f := startFleet(t, fivePeers())
	f.submit("render", batch("name=rack cpu=8", 2, "sleep 600"))
	inEachBrowser(t, func(p *page) {
		p.open(f.url + "#/machines")
		p.awaitList(machineNames, scriptName, "desk", "laptop", "rack", "trainer")
		p.awaitText(machineRows, "rack|up|64|256GiB|", "|25%|2 × render of ", markupLabel)
		p.click("#machine-list th a", "cores")
		p.awaitList(machineNames, "rack", "trainer", scriptName, "desk", "laptop")
		p.shoot("machines")
		p.typeInto("#search", "RENDER")
		p.awaitList(machineNames, "rack")
	})
}

func TestAMachineThatIsSetAsideIsMarked(t *testing.T) {
	f := startFleet(t, fivePeers())
	flaky := batch("cpu=4", 200, `test "$ORTHANT_PEER_NAME" != rack || exit 9; test {} -lt 190 || sleep 600`)
	flaky.Retries = 20
	job := f.submit("", flaky)
	inEachBrowser(t, func(p *page) {
		p.open(f.url + "#/machines")
		p.awaitText(machineRows, "rack|set aside by "+job)
		p.click("#machine-list .off a", job)
		p.awaitText("#notes p", "Set aside", "rack failed", "exited with code 9")
	})
}

func TestAMachineThatHasLeftKeepsItsNameAndSaysWhen(t *testing.T) {
	f := startFleet(t, fivePeers())
	laptop, job := f.idOf("laptop"), f.run(node.Task{Need: "name=laptop", Command: []string{"true"}})
	killed := false
	// The second browser opens its page only after the machine has gone.
	inEachBrowser(t, func(p *page) {
		p.open(f.url + "#/map?peer=" + laptop)
		if !killed {
			p.await(5, "#map .peer")
			must(f.Disturb(t.Context(), testnet.Disturbance{Action: testnet.Kill, Peers: []string{"laptop"}}))(t)
			killed = true
		}
		p.await(4, "#map .peer")
		p.awaitList("#peer h3", "laptop")
		p.awaitText("#peer .note", "left at ")
		when := p.texts("#peer .note")[0]
		p.open(f.url + "#/machines")
		p.awaitText(machineRows, "laptop|"+when+"|4|")
		p.open(f.pageOf(job.ID))
		p.awaitText(subtaskRows, "laptop ("+when+")")
	})
}

func TestThePageShowsTheWholeFleetsJobsAndShares(t *testing.T) {
	first, second := newMachine(t), newMachine(t)
	key := filepath.Join(t.TempDir(), "key")
	must(0, os.WriteFile(key, []byte(first.orthant("keygen")), 0o600))(t)
	first.start("first", "--allow", "members", "--swarm-key", key)
	second.start("second", "--allow", "members", "--join", first.orthant("invite"))
	newMachine(t).start("third", "--allow", "members", "--join", first.orthant("invite"))
	version := strings.Fields(first.orthant("--version"))
	first.orthant("run", "--keepers", "1", "--need", "name=first", "--", "sleep", "0.5")
	other := second.orthant("run", "--detach", "--need", "name=second", "--", "sleep", "600")
	t.Cleanup(func() { second.orthant("cancel", other) })
	inEachBrowser(t, func(p *page) {
		p.open(first.url() + "#/jobs")
		p.awaitList("#job-list td.command", "sleep 600", "sleep 0.5")
		p.click("#job-list a", other)
		p.awaitText(subtaskRows, "|running|", "|second|")
		p.await(3, "#keepers li")
		p.awaitText("#keepers li", "second (leads)")

		p.open(first.url() + "#/usage?span=10m")
		p.await(2, "#users tbody tr")
		p.awaitText("#users tbody tr", "@second|")
		p.awaitThat("both users in the chart", func() bool { return len(p.texts("#shares .user0")) > 0 && len(p.texts("#shares .user1")) > 0 })
		p.click("summary", "Shares in each step of 20 s")
		p.awaitText("#steps tbody tr:last-child", "%")
		p.shoot("usage")

		second.orthant("drain")
		p.open(first.url() + "#/machines")
		p.awaitText(machineRows, "second|drained|", "1 × sleep 600", version[len(version)-1])
		second.orthant("resume")
		p.awaitText(machineRows, "second|up|")
	})
}

func TestAFleetWithAnAuthorityShowsNoUsersText(t *testing.T) {
	m := newMachine(t)
	m.orthant("init", "--admin", "ada")
	m.start("lab", "--sandbox=false")
	job := m.orthant("run", "--detach", "--grid", "word=secret-item", "--", "sh", "-c", "echo secret {word}; exit 3")
	inEachBrowser(t, func(p *page) {
		for _, view := range [][3]string{
			{"jobs", "#job-list tbody tr", job + "|ada|failed"},
			{"job?id=" + job, subtaskRows, "exited with code 3"},
			{"usage", "#users tbody tr", "ada|100%"},
		} {
			p.open(m.url() + "#/" + view[0])
			p.awaitText(view[1], view[2])
			if page := p.run("document.body.outerHTML"); strings.Contains(page, "secret") {
				p.Errorf("%s shows a secret: %s", view[0], page)
			}
		}
	})
}
