package overlay

import (
	"slices"
	"strings"

	"github.com/orthant/orthant/space"
)

const (
	valueBits = 24
	// maxValues bounds a set. A cell with more is asked, and its parts are ruled out instead.
	maxValues = 4096
	// usualValues is a capacity that holds the hashes of most sets.
	usualValues = 256
)

// valueSet holds a hash of each different label in a cell. A summary's filter is full at a few
// hundred labels, and this goes on ruling cells out. It is never changed. A nil set rules out nothing.
type valueSet struct {
	// hashes are in order, each once.
	hashes []uint32
	digest hash
}

var noValues = &valueSet{digest: 1}

// toggle adds each of the ordered hashes that v lacks, and takes away each that it has.
func (v *valueSet) toggle(hashes []uint32) *valueSet {
	if len(hashes) == 0 {
		return v
	}
	result := appendInOnlyOne(make([]uint32, 0, usualValues), v.hashes, hashes)
	if len(result) > maxValues {
		return nil
	}
	w := &valueSet{slices.Clone(result), v.digest}
	for _, h := range hashes {
		w.digest ^= hash(1).word(uint64(h))
	}
	return w
}

func hashLabel(key, folded string) uint32 {
	return uint32(hash(0).text(key).text(folded) >> (64 - valueBits))
}

func valuesOf(labels space.Labels) *valueSet {
	hashes := make([]uint32, 0, len(labels))
	for key, value := range labels {
		hashes = append(hashes, hashLabel(key, strings.ToLower(value)))
	}
	slices.Sort(hashes)
	return noValues.toggle(slices.Compact(hashes))
}

// union returns v or w itself where it can, so that rows share their sets.
func (v *valueSet) union(w *valueSet) *valueSet {
	switch {
	case v == nil || w == nil:
		return nil
	case v.digest == w.digest:
		return v
	case len(v.hashes) < len(w.hashes):
		v, w = w, v
	}
	added, rest := make([]uint32, 0, usualValues), v.hashes
	for _, h := range w.hashes {
		for len(rest) > 0 && rest[0] < h {
			rest = rest[1:]
		}
		if len(rest) == 0 || rest[0] != h {
			added = append(added, h)
		}
	}
	return v.toggle(added)
}

// appendInOnlyOne merges two ordered lists, and leaves out what is in both.
func appendInOnlyOne(merged, a, b []uint32) []uint32 {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0] < b[0]:
			merged, a = append(merged, a[0]), a[1:]
		case b[0] < a[0]:
			merged, b = append(merged, b[0]), b[1:]
		default:
			a, b = a[1:], b[1:]
		}
	}
	return append(append(merged, a...), b...)
}

// labelTerm is a term that a label meets only by being one of these.
type labelTerm struct {
	key    string
	hashes []uint32
}

func labelTermsOf(need space.Requirement) []labelTerm {
	var terms []labelTerm
	for _, t := range need.Terms() {
		// A machine's name matches as a label, but no valueSet holds it.
		if literals, only := t.Literals(); only && !t.Negated() && t.Key() != "name" {
			term := labelTerm{key: t.Key()}
			for _, value := range literals {
				term.hashes = append(term.hashes, hashLabel(t.Key(), value))
			}
			terms = append(terms, term)
		}
	}
	return terms
}

// mayCarry reports whether some peer of the cell could meet each of the terms.
func (a *account) mayCarry(terms []labelTerm) bool {
	if a.values == nil || a.Overflow {
		return true
	}
	held := func(h uint32) bool {
		_, found := slices.BinarySearch(a.values.hashes, h)
		return found
	}
	for _, t := range terms {
		// What is a label on one machine may be a number on another.
		if !slices.ContainsFunc(t.hashes, held) && !strings.Contains(","+a.Attributes, ","+t.key+",") {
			return false
		}
	}
	return true
}
