package overlay

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/orthant/orthant/overlay/internal/wire"
)

// Version 2 of the exchange sends each stamp as a change to what the receiver
// was last told. overlay.proto gives the layout.

// The low bits of a change's flags say how its account is given.
const (
	asTold = iota
	asMark
	asPatch
	asWhole
	asEmpty
	formMask = 7

	withFree     = 8
	withContacts = 16
)

// usualChanges is a buffer size that holds the changes of most messages.
const usualChanges = 8 << 10

var changesRoom = sync.Pool{New: func() any { return new([usualChanges]byte) }}

// recycleChanges returns the buffer of w.Changes to the pool, so w must have been marshalled already. w may be nil.
func recycleChanges(w *wire.Exchange) {
	if cap(w.GetChanges()) >= usualChanges {
		changesRoom.Put((*[usualChanges]byte)(w.Changes[:usualChanges]))
		w.Changes = nil
	}
}

func ageUnits(age time.Duration) uint64 { return uint64((max(age, 0) + ageUnit - 1) / ageUnit) }

// encodeChanges writes version 2. For a reply, request holds the caller's stamps, to which it may refer. It is nil
// otherwise.
func (p *Peer) encodeChanges(x *exchange, base *baseline, request []stamp, to Contact) *wire.Exchange {
	room := changesRoom.Get().(*[usualChanges]byte) //nolint:forcetypeassert // the pool holds nothing else
	b := binary.AppendUvarint(room[:0], uint64(x.side.depth))
	last := -1
	for i := range x.shared {
		s := &x.shared[i]
		old, held := at(base.shared, s.depth), heldIn(request, base, s.depth)
		// A change to a large cell goes without contacts, since those that the receiver has are likely still good.
		named := s.asked || s.inFull && (held.account == nil || held.mark != s.body.mark) && (old.account == nil || min(old.Count, s.body.Count) <= smallCell)
		b = p.appendChange(binary.AppendUvarint(b, uint64(s.depth-last)), s, old, held, named)
		if last = s.depth; named && s.body.Count > 0 {
			b = p.appendContacts(b, s.contacts, s.lag, to)
		}
	}
	s := &x.side
	b = p.appendChange(append(b, 0), s, base.ours, base.ours, s.inFull)
	if s.inFull && s.body.Count > 0 {
		b = p.appendContacts(b, s.contacts[1:], 0, to) // the first is the sender
	}
	x.Changes, x.Leads = b, p.packMembers(x.leads, to)
	return x.Exchange
}

// heldIn is the latest word on a row that both ends have: in the request, if this is the reply, or else in the baseline.
func heldIn(request []stamp, base *baseline, depth int) told {
	if request == nil {
		return at(base.shared, depth)
	}
	for i := range request {
		if s := &request[i]; s.depth == depth && s.body != nil {
			return s.told()
		}
	}
	return told{}
}

// appendChange writes s as the same as held, or as a patch to old.
func (p *Peer) appendChange(b []byte, s *stamp, old, held told, named bool) []byte {
	flags := byte(asPatch)
	switch {
	case s.body.Count == 0:
		flags, named = asEmpty, false
	case held.account != nil && held.mark == s.body.mark:
		flags = asTold
	case old.account == nil && !named:
		flags = asMark
	case old.account == nil:
		flags, old.account = asWhole, nobody
	}
	if s.free != old.free {
		flags |= withFree
	}
	if named {
		flags |= withContacts
	}
	b = binary.AppendUvarint(append(b, flags), ageUnits(s.age))
	if flags&withFree != 0 {
		b = append(b, s.free[:]...)
	}
	switch flags & formMask {
	case asMark:
		b = le.AppendUint32(b, s.body.mark)
	case asPatch, asWhole:
		b = le.AppendUint16(le.AppendUint32(b, s.body.mark), 0)
		start := len(b)
		b = appendPatch(b, old.account, s.body, len(p.axes))
		le.PutUint16(b[start-2:], uint16(len(b)-start))
	}
	return b
}

func (p *Peer) appendContacts(b []byte, contacts []*member, lag time.Duration, to Contact) []byte {
	b = le.AppendUint16(binary.AppendUvarint(b, ageUnits(lag)), 0)
	start := len(b)
	b = p.appendMembers(b, contacts, to)
	le.PutUint16(b[start-2:], uint16(len(b)-start))
	return b
}

// splitOfChanges is the depth at which the sender takes the two keys to differ, or -1.
func splitOfChanges(w *wire.Exchange) int {
	depth, size := binary.Uvarint(w.GetChanges())
	if size <= 0 || depth > math.MaxUint16 {
		return -1
	}
	return int(depth)
}

// decodeChanges checks the whole of a message before any of it is merged.
func (p *Peer) decodeChanges(from *member, w *wire.Exchange, base *baseline, request []stamp) (x *exchange, err error) {
	x = newExchange(w, from, true)
	r, split := reader{rest: w.GetChanges()}, p.split(from)
	if x.side.depth = split; r.varint() != uint64(split) || r.short {
		return nil, malformed("changes that do not begin with the split")
	}
	for depth, more := r.position(-1, split); more; depth, more = r.position(depth, split) {
		if len(x.shared) == maxRows {
			return nil, malformed("more changes than the limit of %d", maxRows)
		}
		x.shared = append(x.shared, stamp{depth: depth})
		if err := p.decodeChange(&r, &x.shared[len(x.shared)-1], at(base.shared, depth), heldIn(request, base, depth), request != nil, nil); err != nil {
			return nil, err
		}
	}
	if err := p.decodeChange(&r, &x.side, base.theirs, base.theirs, true, from); err != nil {
		return nil, err
	}
	if len(r.rest) > 0 {
		return nil, malformed("%d bytes after the last change", len(r.rest))
	}
	return x, p.checkExchange(x)
}

func (r *reader) age() time.Duration {
	return time.Duration(min(r.varint(), uint64(time.Hour/ageUnit))) * ageUnit
}

// decodeChange fills in s. The sender is given for its side, of which it is the first contact. s is left with no body
// if only a mark came that this peer's row does not have, or if the body is not needed and the row is younger.
func (p *Peer) decodeChange(r *reader, s *stamp, old, held told, needed bool, sender *member) (err error) {
	flags, own := r.uint(1), p.row(s.depth)
	if s.age, s.free = r.age(), old.free; flags&withFree != 0 {
		copy(s.free[:], r.take(len(s.free)))
	}
	switch form := flags & formMask; {
	case form == asEmpty:
		s.body = nobody
	case form == asTold && held.account != nil:
		s.body = held.account
	case form == asMark, form == asWhole, form == asPatch && old.account != nil:
		mark, patch := uint32(r.uint(4)), []byte(nil)
		if form != asMark {
			patch = r.counted(2)
		}
		if form == asWhole {
			old.account = nobody
		}
		if own != nil && own.mark == mark {
			s.body = own.account
		} else if form != asMark && (needed || own == nil || own.born <= p.now()-s.age) {
			s.body, err = p.patched(old.account, patch, mark, s.depth)
		}
	default:
		err = malformed("a change at depth %d of an unknown form, or to a row that was never told", s.depth)
	}
	if s.body != nil {
		s.digest = s.body.digest
	}
	if err == nil && flags&withContacts != 0 {
		err = p.decodeContacts(r, s, sender)
	}
	if r.short {
		return malformed("a change that is cut short")
	}
	return err
}

func (p *Peer) decodeContacts(r *reader, s *stamp, sender *member) (err error) {
	s.lag = r.age()
	packed := r.counted(2)
	if s.body == nil || s.body.Count == 0 {
		return nil
	}
	if s.contacts, err = p.unpackMembers(packed, rowContacts); err != nil {
		return err
	}
	if sender != nil {
		s.contacts = slices.Insert(s.contacts, 0, sender)
	}
	if len(s.contacts) > rowContacts {
		return malformed("more contacts than the limit of %d", rowContacts)
	}
	return checkContacts(s.contacts, &p.self.point, s.depth)
}
