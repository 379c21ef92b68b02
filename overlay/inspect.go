package overlay

import (
	"slices"
	"time"

	"github.com/orthant/orthant/overlay/internal/wire"
)

// Table returns a copy of the peer's links and rows.
func (p *Peer) Table() Table {
	t := newTable(p.self, p, p.liveLinks())
	t.Settled = p.settled()
	for _, r := range p.rows {
		if r.Count > 0 {
			t.addRow(Row{r.depth, r.Count, contactsOf(r.contacts), p.now() - r.born})
		}
	}
	return t
}

func (p *Peer) settled() bool {
	return p.joined && !p.news.due && !p.relink.running &&
		!slices.ContainsFunc(p.rows, func(r *row) bool { return r.Count > 0 && !r.linked })
}

func newTable(of *member, p *Peer, links []*member) Table {
	t := Table{Self: of.Contact, Axes: p.Axes(), Point: of.point, Fleet: 1, Links: make([]Link, len(links))}
	for i, m := range links {
		t.Links[i] = Link{of.point.Orthant(&m.point), m.Contact, m.point}
	}
	return t
}

func (t *Table) addRow(r Row) {
	t.Rows = append(t.Rows, r)
	t.Fleet = min(t.Fleet+r.Count, maxCount)
}

func (p *Peer) encodeTable(to Contact) *wire.Table {
	w := &wire.Table{Links: p.packMembers(p.liveLinks(), to), Settled: p.settled()}
	for _, r := range p.rows {
		if r.Count > 0 {
			w.Rows = append(w.Rows, &wire.TableRow{
				Depth: uint32(r.depth), Count: uint32(r.Count),
				AgeMilliseconds: uint32((p.now() - r.born).Milliseconds()), Contacts: p.packMembers(r.contacts, to),
			})
		}
	}
	return w
}

// FetchTable asks another peer for its table.
func (p *Peer) FetchTable(of Contact, done func(Table, error)) {
	p.withAxes(func(err error) {
		if err != nil {
			done(Table{}, err)
			return
		}
		p.send(of, &wire.Request{Body: &wire.Request_Table{Table: true}}, askTimeout, func(from *member, reply *wire.Reply, err error) {
			if err != nil {
				done(Table{}, err)
				return
			}
			done(p.decodeTable(from, reply.Table))
		})
	})
}

func (p *Peer) decodeTable(from *member, w *wire.Table) (Table, error) {
	if w == nil || len(w.Rows) > maxRows {
		return Table{}, malformed("no table, or one of %d rows", len(w.GetRows()))
	}
	links, err := p.unpackMembers(w.Links, len(p.links))
	if err != nil {
		return Table{}, err
	}
	t := newTable(from, p, links)
	t.Settled = w.Settled
	for _, r := range w.Rows {
		contacts, err := p.unpackMembers(r.Contacts, rowContacts)
		if err != nil {
			return Table{}, err
		}
		if r.Count > maxCount || int(r.Depth) >= from.point.KeyBits() {
			return Table{}, malformed("a row of %d peers at depth %d", r.Count, r.Depth)
		}
		t.addRow(Row{int(r.Depth), int(r.Count), contactsOf(contacts), time.Duration(r.AgeMilliseconds) * time.Millisecond})
	}
	return t, nil
}
