package browser

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/orthant/orthant/testnet"
)

func TestTheMapShowsLinksAndLookups(t *testing.T) {
	f := startFleet(t, fivePeers())
	links := must(f.Links(t.Context(), ""))(t)
	inEachBrowser(t, func(p *page) {
		p.open(f.url)
		p.await(5, "#map .peer")
		p.await(len(links.Orthants), "#map .link.orthant")
		p.await(len(links.Orthants), "#orthants tbody tr")
		p.shoot("peer")

		p.typeInto("#need", "cpu=16"+keyEnter)
		p.await(3, "#map .match")
		p.awaitList("#lookup h3", "3 matches")
		p.awaitList("#matches .peer-name", scriptName, "rack", "trainer")
		route := p.texts("#route .peer-name")
		if len(route) < 4 || route[0] != "desk" || !slices.Contains(route, scriptName) {
			p.Errorf("the route is %q", route)
		}
		p.await(len(route)-1, "#map .hop:not(.growing)")

		p.click("#matches .peer-name", scriptName)
		p.awaitList("#peer h3", scriptName)
		p.awaitText("#map .name", scriptName)
		p.awaitText("#peer .chips li", "note "+markupLabel)
		p.await(0, "main script, main img")
		p.click("#map .peer", "trainer")
		p.awaitList("#peer h3", "trainer")

		p.typeInto("#need", "mem=32"+keyEnter)
		p.awaitText("#lookup .error", "no unit")
		p.typeInto("#need", "cpu=128"+keyEnter)
		p.awaitText("#lookup .note", "rack")
	})
}

func TestALookupSaysThatMoreMatch(t *testing.T) {
	f := startFleet(t, testnet.Config{Peers: 33, Seed: 1})
	inEachBrowser(t, func(p *page) {
		p.open(f.url)
		p.typeInto("#need", "cpu=1"+keyEnter)
		p.awaitList("#lookup h3", "The best 10; more match")
		p.await(10, "#matches tbody tr")
		p.click("#all", "")
		p.click("#query button", "Find")
		p.awaitList("#lookup h3", "33 matches")
	})
}

func TestALinkWithAnEqualFigureIsShownAsEqual(t *testing.T) {
	f := startFleet(t, fivePeers())
	inEachBrowser(t, func(p *page) {
		// All have the same disk, and so lie on either side of each other on that axis.
		p.open(f.url + "#/map?peer=" + f.idOf("laptop"))
		p.awaitText("#orthants tbody tr", "|▲|▲|=|")
		p.awaitList("#orthants tbody tr:first-child td:nth-child(4)", "=")
		p.await(len(p.texts("#orthants tbody tr")), `#orthants td:nth-child(4) [aria-label="equal"]`)
	})
}

func (f *fleet) idOf(name string) string {
	return must(f.Links(f.t.Context(), name))(f.t).ID
}

func TestASelectedMachineShowsItsLoad(t *testing.T) {
	f := startFleet(t, fivePeers())
	inEachBrowser(t, func(p *page) {
		p.open(f.url + "#/map?peer=" + f.idOf("rack"))
		p.await(1, "#map .selected")
		p.await(0, "#map .load")
		job := f.submit("", batch("name=rack cpu=8", 2, "sleep 600"))
		p.await(1, "#map .load + .selected")
		p.awaitText("#peer .chips li", "cpu 64", "48 free")
		if err := f.Cancel(t.Context(), job); err != nil {
			p.Fatal(err)
		}
		p.await(0, "#map .load")
	})
}

// padFleet makes the page see a full map, in a fleet of window.fleetSize.
const padFleet = `{
  const realFetch = fetch;
  window.fetch = async (url) => {
    const view = await (await realFetch(url)).json();
    if (url.startsWith("api/peer?")) return Response.json({ ...view, fleet: window.fleetSize });
    if (!url.startsWith("api/fleet?")) return Response.json(view);
    return Response.json(Array.from({ length: 2000 }, (_, i) => view[i] ?? { ...view[0], id: "copy" + i }));
  };
}`

func TestThePageSaysWhenTheMapLeavesPeersOut(t *testing.T) {
	f := startFleet(t, testnet.Config{Fleet: fivePeers().Fleet[:1]})
	inEachBrowser(t, func(p *page) {
		p.call("script.addPreloadScript", object{"contexts": []string{p.tab}, "functionDeclaration": "() => { window.fleetSize = 2000;" + padFleet + "}"}, nil)
		p.open(f.url)
		p.awaitText("#totals div", "peers2,000")
		p.await(2000, "#map .peer")
		p.run("window.fleetSize = 2001")
		p.awaitText("#totals div", "peers, 2,000 drawn2,001")
	})
}

// TestLargeFleet makes the picture of the map in the docs.
func TestLargeFleet(t *testing.T) {
	if os.Getenv("ORTHANT_SCREENSHOTS") == "" {
		t.Skip("set ORTHANT_SCREENSHOTS to a folder")
	}
	const peers = 300
	f := startFleet(t, testnet.Config{Peers: peers, Seed: 1})
	inEachBrowser(t, func(p *page) {
		p.resize(1440, 760)
		p.open(f.url)
		p.await(peers, "#map .peer")
		p.typeInto("#need", "gpu=1 mem=128GiB site=west"+keyEnter)
		p.await(10, "#matches tbody tr")
		p.await(len(p.texts("#route .peer-name"))-1, "#map .hop:not(.growing)")
		p.shoot(fmt.Sprint(peers, "-lookup"))
	})
}
