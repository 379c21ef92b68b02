package overlay

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"strings"

	"github.com/orthant/orthant/space"
)

// A patch turns one account into another. A join or a leave alters few of an
// account's words, so a patch is some tens of bytes. overlay.proto gives the layout.

const (
	flagValues = flagListening << 1
	countShift = 3
	// usualWords is a capacity that holds the words of most accounts.
	usualWords = 64
)

// appendWords lays out all that is in an account but its keys and values.
func (a *account) appendWords(words []uint64, dimensions int) []uint64 {
	head := uint64(a.Count)<<countShift | uint64(flagsOf(&a.Summary))
	if a.values != nil {
		head |= flagValues
	}
	// Among peers of version 2 the low bits are then 0, and cost nothing.
	words = append(words, head, bits.RotateLeft64(a.Members-uint64(a.Count), -versionBits))
	for i := range dimensions {
		words = append(words, a.Box.Least.Coordinate(i), a.Box.Greatest.Coordinate(i))
	}
	words = append(append(words, a.Labels[:]...), a.Names[:]...)
	for _, r := range a.Ranges {
		words = append(words, math.Float64bits(r.Least), math.Float64bits(r.Greatest))
	}
	return words
}

// resize cuts words to n, or adds zeros.
func resize(words []uint64, n int) []uint64 {
	for len(words) < n {
		words = append(words, 0)
	}
	return words[:n]
}

func appendPatch(b []byte, from, to *account, dimensions int) []byte {
	if from.Attributes == to.Attributes && from.LabelKeys == to.LabelKeys {
		b = append(b, 0)
	} else {
		b = appendText(appendText(append(b, 1), to.Attributes), to.LabelKeys)
	}
	words := to.appendWords(make([]uint64, 0, usualWords), dimensions)
	old, last := resize(from.appendWords(make([]uint64, 0, usualWords), dimensions), len(words)), -1
	for i, word := range words {
		if word != old[i] {
			b, last = binary.AppendUvarint(binary.AppendUvarint(b, uint64(i-last)), word^old[i]), i
		}
	}
	b = append(b, 0)
	if to.values != nil && (from.values == nil || from.values.digest != to.values.digest) {
		last := -1
		for _, h := range appendInOnlyOne(make([]uint32, 0, usualValues), cmp.Or(from.values, noValues).hashes, to.values.hashes) {
			b, last = binary.AppendUvarint(b, uint64(int(h)-last)), int(h)
		}
	}
	return append(b, 0)
}

// position reads the next of a rising list of numbers under limit, each given by its distance from the last.
func (r *reader) position(last, limit int) (next int, more bool) {
	gap := r.varint()
	if gap >= uint64(limit-last) {
		r.rest, r.short = nil, true
		return 0, false
	}
	return last + int(gap), gap > 0
}

// patched applies a patch to the account of the row at depth.
func (p *Peer) patched(from *account, patch []byte, mark uint32, depth int) (*account, error) {
	r, usual, dimensions := reader{rest: patch}, p.own, len(p.axes)
	s := space.Summary{Attributes: from.Attributes, LabelKeys: from.LabelKeys, Ranges: from.Ranges}
	if r.uint(1) != 0 {
		s.Attributes, s.LabelKeys = shared(r.counted(2), usual.Attributes), shared(r.counted(2), usual.LabelKeys)
	}
	words := from.appendWords(make([]uint64, 0, usualWords), dimensions)
	rangesAt, ranges := len(words)-2*len(from.Ranges), strings.Count(s.Attributes, ",")
	words = resize(words, rangesAt+2*ranges)
	sameRanges := ranges == len(from.Ranges)
	for i, more := r.position(-1, len(words)); more; i, more = r.position(i, len(words)) {
		words[i] ^= r.varint()
		sameRanges = sameRanges && i < rangesAt
	}
	s.Overflow, s.Listening = words[0]&flagOverflow != 0, words[0]&flagListening != 0
	s.Count = int(min(words[0]>>countShift, maxCount+1))
	s.Members = bits.RotateLeft64(words[1], versionBits) + uint64(s.Count)
	var least, greatest [space.MaxAxes]uint64
	for i := range dimensions {
		least[i], greatest[i] = words[2+2*i], words[3+2*i]
	}
	s.Box = space.Box{Least: space.NewPoint(least[:dimensions]...), Greatest: space.NewPoint(greatest[:dimensions]...)}
	filters := words[2+2*dimensions : rangesAt]
	s.Labels, s.Names = space.Filter(filters), space.Filter(filters[len(s.Labels):])
	if !sameRanges {
		s.Ranges = make([]space.Range, 0, ranges)
		for i := rangesAt; i < len(words); i += 2 {
			s.Ranges = append(s.Ranges, space.Range{Least: math.Float64frombits(words[i]), Greatest: math.Float64frombits(words[i+1])})
		}
	}
	values := r.patchedValues(from.values, words[0]&flagValues != 0)
	if r.short || len(r.rest) > 0 || s.Count == 0 || !s.Box.InSibling(&p.self.point, depth) {
		return nil, malformed("the patch at depth %d is of the wrong length, describes nobody, or lies outside its cell", depth)
	}
	if err := s.Check(); err != nil {
		return nil, malformed("%w", err)
	}
	a := account{Summary: s, values: values}
	if a.seal(); a.mark != mark {
		return nil, malformed("the row at depth %d does not have its mark", depth)
	}
	return p.commons.keep(&a), nil
}

func (r *reader) patchedValues(from *valueSet, known bool) *valueSet {
	toggled := make([]uint32, 0, usualValues)
	for h, more := r.position(-1, 1<<valueBits); more; h, more = r.position(h, 1<<valueBits) {
		toggled = append(toggled, uint32(h))
	}
	if !known {
		return nil
	}
	return cmp.Or(from, noValues).toggle(toggled)
}
