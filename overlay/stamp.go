package overlay

import (
	"math"
	"sync"
	"time"

	"github.com/orthant/orthant/overlay/internal/wire"
)

const (
	stampSize = 12
	ageUnit   = 10 * time.Millisecond
)

// stamp stands for a row in a message. While nothing changes, stamps are all that is sent.
type stamp struct {
	depth  int
	age    time.Duration
	digest uint32
	free   freeClasses
	// On arrival, body and contacts are set only as far as the message gave them.
	body     *account
	contacts []*member
	// lag is 0 if the contacts were named for this very account. Otherwise it is how much older than the row they are.
	lag time.Duration
	// For sending: inFull means that the receiver is thought to lack the body, and asked that it wants contacts.
	inFull, asked bool
}

func appendStamp(to []byte, depth int, age time.Duration, digest uint32, free freeClasses) []byte {
	to = le.AppendUint16(to, uint16(depth))
	to = le.AppendUint16(to, uint16(min(ageUnits(age), math.MaxUint16)))
	return append(le.AppendUint32(to, digest), free[:]...)
}

func readStamp(b []byte) stamp {
	return stamp{
		depth:  int(le.Uint16(b)),
		age:    time.Duration(le.Uint16(b[2:])) * ageUnit,
		digest: le.Uint32(b[4:]),
		free:   freeClasses(b[8:stampSize]),
	}
}

// exchange is one half of a call: this peer's, yet to be encoded, or the other's, checked.
type exchange struct {
	*wire.Exchange
	from *member
	// terse means version 2.
	terse bool
	// shared are the sender's rows shallower than the split, which describe the same cells at both ends. side is the
	// sender and its deeper rows.
	shared []stamp
	side   stamp
	leads  []*member
	// room is the pooled array behind shared, or nil.
	room *[usualRows]stamp
}

// stampRoom is reused because stamps would be a fifth of all that upkeep allocates.
var stampRoom = sync.Pool{New: func() any { return new([usualRows]stamp) }}

func newExchange(w *wire.Exchange, from *member, terse bool) *exchange {
	room := stampRoom.Get().(*[usualRows]stamp) //nolint:forcetypeassert // the pool holds nothing else
	return &exchange{Exchange: w, from: from, terse: terse, shared: room[:0], room: room}
}

// release returns x's stamps to the pool, and empties x, since the timers of a walk may keep it long after its use. x
// may be nil.
func (x *exchange) release() {
	if x != nil && x.room != nil {
		clear(x.room[:min(len(x.shared), usualRows)])
		stampRoom.Put(x.room)
		*x = exchange{}
	}
}

// encodeStamps writes version 1.
func (p *Peer) encodeStamps(x *exchange, to Contact) *wire.Exchange {
	x.Stamps = make([]byte, 0, (len(x.shared)+1)*stampSize)
	add := func(s *stamp) {
		if x.Stamps = appendStamp(x.Stamps, s.depth, s.age, s.digest, s.free); s.inFull {
			x.Rows = p.appendRow(x.Rows, s.depth, s.body, s.contacts, to)
		}
	}
	for i := range x.shared {
		add(&x.shared[i])
	}
	add(&x.side)
	x.Leads = p.packMembers(x.leads, to)
	return x.Exchange
}

// splitOf is the depth at which the sender takes the two keys to differ, or -1.
func splitOf(w *wire.Exchange) int {
	n := len(w.GetStamps())
	if n == 0 || n%stampSize != 0 || n > (maxRows+1)*stampSize {
		return -1
	}
	return readStamp(w.Stamps[n-stampSize:]).depth
}

// decodeStamps checks the whole of a message of version 1 before any of it is merged.
func (p *Peer) decodeStamps(from *member, w *wire.Exchange) (*exchange, error) {
	if splitOf(w) != p.split(from) {
		return nil, malformed("stamps that do not end at the split, or too many")
	}
	stamps, rows := make([]stamp, len(w.Stamps)/stampSize), reader{rest: w.Rows}
	for i := range stamps {
		s := &stamps[i]
		if *s = readStamp(w.Stamps[i*stampSize:]); i > 0 && s.depth <= stamps[i-1].depth {
			return nil, malformed("stamps out of order")
		}
		if len(rows.rest) >= 2 && int(le.Uint16(rows.rest)) == s.depth {
			rows.take(2)
			if err := p.decodeBody(s, rows.counted(2), i == len(stamps)-1); err != nil {
				return nil, err
			}
		}
	}
	if len(rows.rest) > 0 || rows.short {
		return nil, malformed("a row with no stamp, or one that is cut short")
	}
	x := &exchange{Exchange: w, from: from, shared: stamps[:len(stamps)-1], side: stamps[len(stamps)-1]}
	return x, p.checkExchange(x)
}

// checkExchange checks what both versions have, and reads the leads.
func (p *Peer) checkExchange(x *exchange) (err error) {
	if max(len(x.Wanted), len(x.Unnamed)) > maxRows+1 {
		return malformed("more depths are asked for than the limit of %d", maxRows+1)
	}
	if side := x.side.body; side != nil && !x.Leaving && !side.MayHold(string(x.from.ID), &x.from.point) {
		return malformed("a side that leaves out its sender")
	}
	x.leads, err = p.unpackMembers(x.Leads, maxNamed)
	return err
}

func (p *Peer) decodeBody(s *stamp, packed []byte, isSide bool) (err error) {
	if r := p.row(s.depth); r != nil && !r.doubted && !r.lagging() && !isSide && (r.digest == s.digest || r.born >= p.now()-s.age) {
		return nil // it would not be taken
	}
	if s.body, s.contacts, err = p.unpackRow(s.depth, packed); err == nil && s.body.digest != s.digest {
		return malformed("the row at depth %d does not have its digest", s.depth)
	}
	return err
}
