package overlay

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/orthant/orthant/space"
)

// Members and rows are most of what peers send, so they are packed by hand inside
// the protobuf messages, which spares dozens of allocations for each row.
// overlay.proto gives the layouts.

var le = binary.LittleEndian

const (
	flagOverflow = 1 << iota
	flagListening
)

func flagsOf(s *space.Summary) (flags byte) {
	if s.Overflow {
		flags |= flagOverflow
	}
	if s.Listening {
		flags |= flagListening
	}
	return flags
}

// reader takes little-endian fields off a packed value. Past the end it gives zeros, and sets short.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.rest, r.short = nil, true
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) uint(size int) uint64 {
	var word [8]byte
	copy(word[:], r.take(size))
	return le.Uint64(word[:])
}

func (r *reader) varint() uint64 {
	value, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.short = nil, true
		return 0
	}
	r.rest = r.rest[size:]
	return value
}

// counted reads a field that follows its length.
func (r *reader) counted(lengthSize int) []byte { return r.take(int(r.uint(lengthSize))) }

func (r *reader) point(dimensions int) space.Point {
	var coordinates [space.MaxAxes]uint64
	for i := range dimensions {
		coordinates[i] = r.uint(8)
	}
	return space.NewPoint(coordinates[:dimensions]...)
}

func (r *reader) box(dimensions int) space.Box {
	return space.Box{Least: r.point(dimensions), Greatest: r.point(dimensions)}
}

func appendBox(b []byte, box *space.Box) []byte {
	for _, corner := range [...]*space.Point{&box.Least, &box.Greatest} {
		for i := range corner.Dimensions() {
			b = le.AppendUint64(b, corner.Coordinate(i))
		}
	}
	return b
}

func appendText(b []byte, text string) []byte {
	return append(le.AppendUint16(b, uint16(len(text))), text...)
}

// These sizes are room enough for most members and rows, so that buffers seldom grow.
const (
	typicalMember = 80
	typicalRow    = 640
)

// appendPlace packs where m is, in the space and on the network, as it may be told to a peer.
func (p *Peer) appendPlace(b []byte, m *member, to Contact) []byte {
	for i := range m.point.Dimensions() {
		b = le.AppendUint16(b, m.point.Class(i))
	}
	addrs := m.Addrs
	if p.cfg.ShareAddrs != nil {
		addrs = p.cfg.ShareAddrs(to, addrs)
	}
	countAt, size := len(b), 0
	b = append(b, 0)
	for _, addr := range addrs {
		if b[countAt] < maxAddrs && size+len(addr) <= maxAddrBytes {
			b, size = appendText(b, addr), size+len(addr)
			b[countAt]++
		}
	}
	return b
}

func (p *Peer) packSelf(to Contact) []byte {
	return p.appendPlace(make([]byte, 0, typicalMember/2), p.self, to)
}

func (p *Peer) appendMembers(b []byte, members []*member, to Contact) []byte {
	for _, m := range members {
		b = p.appendPlace(append(append(b, byte(len(m.ID))), m.ID...), m, to)
	}
	return b
}

func (p *Peer) packMembers(members []*member, to Contact) []byte {
	if len(members) == 0 {
		return nil
	}
	return p.appendMembers(make([]byte, 0, typicalMember*len(members)), members, to)
}

// readPlace reads the member with this ID.
func (p *Peer) readPlace(r *reader, id []byte) (*member, error) {
	var classes [space.MaxAxes]uint16
	start := r.rest
	for i := range p.axes {
		classes[i] = uint16(r.uint(2))
	}
	count, size := r.uint(1), 0
	if len(id) == 0 || len(id) > maxIDLength || count > maxAddrs {
		return nil, malformed("an ID of %d bytes and %d addresses, where the limits are %d and %d", len(id), count, maxIDLength, maxAddrs)
	}
	addrs := *r
	for range count {
		size += len(r.counted(2))
	}
	if r.short || size > maxAddrBytes {
		return nil, malformed("a member that is cut short, or has addresses past the limit of %d bytes", maxAddrBytes)
	}
	place, slot := start[:len(start)-len(r.rest)], p.commons.memberSlot(id)
	if slot != nil {
		if m := slot.Load(); m != nil && m.ID == ID(id) && m.place == string(place) {
			return &m.member, nil
		}
	}
	// The ID and the addresses are cut from one string.
	text := string(id) + string(place)
	m := &placed{member{Contact{ID(text[:len(id)]), make([]string, count)}, space.PointInClasses(text[:len(id)], classes[:len(p.axes)])}, text[len(id):]}
	for i := range m.Addrs {
		length := len(addrs.counted(2))
		end := len(text) - (len(addrs.rest) - len(r.rest))
		m.Addrs[i] = text[end-length : end]
	}
	if slot != nil {
		slot.Store(m)
	}
	return &m.member, nil
}

func (p *Peer) unpackSender(id ID, packed []byte) (*member, error) {
	r := reader{rest: packed}
	m, err := p.readPlace(&r, append(make([]byte, 0, maxIDLength), id...))
	if err == nil && len(r.rest) > 0 {
		return nil, malformed("%d bytes after a sender", len(r.rest))
	}
	return m, err
}

func (p *Peer) unpackMembers(packed []byte, most int) ([]*member, error) {
	if len(packed) == 0 {
		return nil, nil
	}
	members := make([]*member, 0, min(most, rowContacts+1))
	for r := (reader{rest: packed}); len(r.rest) > 0; {
		if len(members) == most {
			return nil, malformed("more members than the limit of %d", most)
		}
		m, err := p.readPlace(&r, r.counted(1))
		if err != nil {
			return nil, err
		}
		members = append(members, m)
	}
	return members, nil
}

// unpackContacts checks that a box and its contacts lie in the sibling cell of a point at depth.
func (p *Peer) unpackContacts(packed []byte, most int, box *space.Box, of *space.Point, depth int) ([]*member, error) {
	contacts, err := p.unpackMembers(packed, most)
	if err != nil {
		return nil, err
	}
	if !box.InSibling(of, depth) {
		return nil, malformed("the row at depth %d lies outside its cell", depth)
	}
	return contacts, checkContacts(contacts, of, depth)
}

func checkContacts(contacts []*member, of *space.Point, depth int) error {
	inside := len(contacts) > 0
	for _, m := range contacts {
		inside = inside && of.Split(&m.point) == depth
	}
	if !inside {
		return malformed("the row at depth %d has no contact, or one outside its cell", depth)
	}
	return nil
}

func (p *Peer) appendRow(b []byte, depth int, a *account, contacts []*member, to Contact) []byte {
	if cap(b)-len(b) < typicalRow {
		b = slices.Grow(b, len(b)+typicalRow)
	}
	b = le.AppendUint16(le.AppendUint16(b, uint16(depth)), 0)
	if a.Count == 0 {
		return b
	}
	start := len(b)
	b = le.AppendUint64(le.AppendUint32(append(b, flagsOf(&a.Summary)), uint32(a.Count)), a.Members)
	b = appendBox(b, &a.Box)
	for i := range a.Labels {
		b = le.AppendUint64(le.AppendUint64(b, a.Labels[i]), a.Names[i])
	}
	b = append(appendText(appendText(b, a.Attributes), a.LabelKeys), byte(len(a.Ranges)))
	for _, r := range a.Ranges {
		b = le.AppendUint64(le.AppendUint64(b, math.Float64bits(r.Least)), math.Float64bits(r.Greatest))
	}
	b = p.appendMembers(b, contacts, to)
	le.PutUint16(b[start-2:], uint16(len(b)-start))
	return b
}

// unpackRow reads the body of a row for this peer's table.
func (p *Peer) unpackRow(depth int, packed []byte) (*account, []*member, error) {
	if len(packed) == 0 {
		return nobody, nil, nil
	}
	r := reader{rest: packed}
	flags := r.uint(1)
	s := space.Summary{
		Overflow: flags&flagOverflow != 0, Listening: flags&flagListening != 0,
		Count: int(min(r.uint(4), maxCount+1)), Members: r.uint(8), Box: r.box(len(p.axes)),
	}
	for i := range s.Labels {
		s.Labels[i], s.Names[i] = r.uint(8), r.uint(8)
	}
	s.Attributes, s.LabelKeys = shared(r.counted(2), p.own.Attributes), shared(r.counted(2), p.own.LabelKeys)
	s.Ranges = make([]space.Range, r.uint(1))
	for i := range s.Ranges {
		s.Ranges[i] = space.Range{Least: math.Float64frombits(r.uint(8)), Greatest: math.Float64frombits(r.uint(8))}
	}
	if r.short || s.Count == 0 {
		return nil, nil, malformed("a row that is cut short, or describes nobody")
	}
	if err := s.Check(); err != nil {
		return nil, nil, malformed("%w", err)
	}
	contacts, err := p.unpackContacts(r.rest, rowContacts, &s.Box, &p.self.point, depth)
	return newAccount(s, nil), contacts, err
}

// shared converts text to a string, without allocating if it equals usual.
func shared(text []byte, usual string) string {
	if string(text) == usual {
		return usual
	}
	return string(text)
}
