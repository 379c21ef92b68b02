package overlay

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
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

// reference is what the stamps of one message are changes to.
type reference struct {
	shared []told
	side   told
}

func ageUnits(age time.Duration) uint64 { return uint64((max(age, 0) + ageUnit - 1) / ageUnit) }

func (p *Peer) encodeChanges(x *exchange, from reference, to Contact) *wire.Exchange {
	b := binary.AppendUvarint(make([]byte, 0, typicalRow/2), uint64(x.side.depth))
	last := -1
	for i := range x.shared {
		s := &x.shared[i]
		old := at(from.shared, s.depth)
		// The receiver's own contacts serve a large cell for a while yet.
		named := s.asked || s.inFull && (old.account == nil || old.mark != s.body.mark && min(old.Count, s.body.Count) <= smallCell)
		b = p.appendChange(binary.AppendUvarint(b, uint64(s.depth-last)), s, old, named)
		if last = s.depth; named && s.body.Count > 0 {
			b = p.appendContacts(b, s.contacts, s.lag, to)
		}
	}
	s := &x.side
	b = p.appendChange(append(b, 0), s, from.side, s.inFull)
	if s.inFull && s.body.Count > 0 {
		b = p.appendContacts(b, s.contacts[1:], 0, to) // the first is the sender
	}
	x.Changes, x.Leads = b, p.packMembers(x.leads, to)
	return x.Exchange
}

func (p *Peer) appendChange(b []byte, s *stamp, old told, named bool) []byte {
	flags := byte(asPatch)
	switch {
	case s.body.Count == 0:
		flags, named = asEmpty, false
	case old.account == nil && !named:
		flags = asMark
	case old.account == nil:
		flags = asWhole
	case old.mark == s.body.mark:
		flags = asTold
	}
	if old.account == nil || s.free != old.free {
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
		b = appendPatch(b, cmp.Or(old.account, nobody), s.body, len(p.axes))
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
func (p *Peer) decodeChanges(from *member, w *wire.Exchange, ref reference) (x *exchange, err error) {
	x = &exchange{Exchange: w, from: from, terse: true, shared: make([]stamp, 0, len(p.rows))}
	r, split := reader{rest: w.GetChanges()}, p.split(from)
	if x.side.depth = split; r.varint() != uint64(split) || r.short {
		return nil, malformed("changes that do not begin with the split")
	}
	for depth, more := r.position(-1, split); more; depth, more = r.position(depth, split) {
		if len(x.shared) == maxRows {
			return nil, malformed("more changes than the limit of %d", maxRows)
		}
		x.shared = append(x.shared, stamp{depth: depth})
		if err := p.decodeChange(&r, &x.shared[len(x.shared)-1], at(ref.shared, depth), nil); err != nil {
			return nil, err
		}
	}
	if err := p.decodeChange(&r, &x.side, ref.side, from); err != nil {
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

// decodeChange fills in s. The sender is given for its side, of which it is the first contact.
// A mark that this peer's row does not have leaves s with no body.
func (p *Peer) decodeChange(r *reader, s *stamp, old told, sender *member) (err error) {
	flags, own := r.uint(1), p.row(s.depth)
	if s.age, s.free = r.age(), old.free; flags&withFree != 0 {
		copy(s.free[:], r.take(len(s.free)))
	}
	form, mark := flags&formMask, uint32(0)
	if old.account == nil && (form == asTold || form == asPatch) {
		return malformed("a change to a row at depth %d that was never told", s.depth)
	}
	switch form {
	case asEmpty:
		s.body = nobody
	case asMark:
		mark = uint32(r.uint(4))
	case asTold:
		s.body = old.account
	case asWhole:
		old.account = nobody
		fallthrough
	case asPatch:
		if s.body, err = r.patched(old.account, p.own, len(p.axes)); err != nil {
			return err
		}
		mark = s.body.mark
	default:
		return malformed("a change of an unknown form")
	}
	if own != nil && mark != 0 && own.mark == mark {
		s.body = own.account
	}
	if s.body != nil {
		s.digest = s.body.digest
		if s.body.Count > 0 && (own == nil || s.body != own.account) && !s.body.Box.InSibling(&p.self.point, s.depth) {
			return malformed("the row at depth %d lies outside its cell", s.depth)
		}
	}
	if flags&withContacts != 0 {
		err = p.decodeContacts(r, s, sender)
	}
	if r.short {
		return malformed("a change that is cut short")
	}
	return err
}

func (p *Peer) decodeContacts(r *reader, s *stamp, sender *member) (err error) {
	if s.body == nil || s.body.Count == 0 {
		return malformed("contacts with no row, at depth %d", s.depth)
	}
	s.lag = r.age()
	if s.contacts, err = unpackMembers(r.counted(2), len(p.axes), rowContacts); err != nil {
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
