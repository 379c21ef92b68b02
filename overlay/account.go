package overlay

import (
	"math"
	"unique"

	"github.com/orthant/orthant/space"
)

// account is a cell's summary, with the hashes of its labels and the checksums that stand for it in messages. It is
// never changed once sealed, since rows, baselines and the peers of a simulation share it by pointer.
type account struct {
	space.Summary
	// values is nil if the account, or a part of it, came by version 1.
	values *valueSet
	// digest is the checksum of the summary, and is the same in both versions of the exchange. mark is the checksum
	// that version 2 sends, which also covers the values. Peers take equal checksums for equal accounts, so a field
	// that seal leaves out could change without the change spreading.
	digest, mark uint32
}

// nobody is the account of a cell that is known to be empty.
var nobody = newAccount(space.Summary{}, nil)

func newAccount(s space.Summary, values *valueSet) *account {
	a := &account{Summary: s, values: values}
	a.seal()
	return a
}

// seal works out the digest and the mark.
func (a *account) seal() {
	s := &a.Summary
	h := hash(0).word(uint64(s.Count)).word(s.Members).text(s.Attributes).text(s.LabelKeys)
	for i := range s.Box.Least.Dimensions() {
		h = h.word(s.Box.Least.Coordinate(i)).word(s.Box.Greatest.Coordinate(i))
	}
	for _, r := range s.Ranges {
		h = h.word(math.Float64bits(r.Least)).word(math.Float64bits(r.Greatest))
	}
	for i := range s.Labels {
		h = h.word(s.Labels[i]).word(s.Names[i])
	}
	if s.Overflow {
		h = h.word(1)
	}
	if s.Listening {
		h = h.word(2)
	}
	// 0 stands for no row.
	a.digest = max(uint32(h), 1)
	if a.mark = a.digest; a.values != nil {
		a.mark = max(uint32(h.word(uint64(a.values.digest))), 1)
	}
}

// versionBits is how many low bits of Summary.Members count the peers that speak version 2. Each such peer adds exactly
// 1 there, so they equal Count if all do. Version 1 passes the sum on, and sees only a hash in it.
const versionBits = 24

// accountOf describes one peer. Its share of Members covers its labels, which a full filter would hide.
func accountOf(s space.Summary, labels space.Labels) *account {
	// The peers of a simulation then share their lists of keys, which compare at once.
	s.Attributes, s.LabelKeys = unique.Make(s.Attributes).Value(), unique.Make(s.LabelKeys).Value()
	values := valuesOf(labels)
	s.Members = uint64(hash(s.Members).word(uint64(values.digest)))<<versionBits | 1
	return newAccount(s, values)
}

// modern reports whether every peer of the cell speaks version 2.
func (a *account) modern() bool { return (a.Members-uint64(a.Count))%(1<<versionBits) == 0 }

func (a *account) merge(b *account, commons *Commons) *account {
	switch {
	case b.Count == 0:
		return a
	case a.Count == 0:
		return b
	}
	sum := account{Summary: a.Merge(&b.Summary), values: a.values.union(b.values)}
	sum.seal()
	return commons.keep(&sum)
}

// freeKeys are the attributes whose greatest free amount a row keeps.
var freeKeys = [...]string{space.CPU, space.Mem, space.Disk, space.GPU}

// freeClasses holds the class of a free amount for each of freeKeys. The digest does not cover it, so a change of load
// is not spread as news, and a row's may be stale.
type freeClasses [len(freeKeys)]uint8

func classesOf(amount func(key string) float64) (f freeClasses) {
	for i, key := range freeKeys {
		f[i] = uint8(min(space.Class(key, amount(key)), math.MaxUint8))
	}
	return f
}

func freeOf(m space.Machine) freeClasses {
	return classesOf(func(key string) float64 {
		if free, has := m.Free[key]; has {
			return free
		}
		return m.Capacity[key]
	})
}

func (f freeClasses) merge(g freeClasses) freeClasses {
	for i := range f {
		f[i] = max(f[i], g[i])
	}
	return f
}

func (f freeClasses) covers(need freeClasses) bool { return f.merge(need) == f }
