package space

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

const (
	// maxSummaryKeys and maxSummaryKeyBytes cap each of a summary's two key lists.
	maxSummaryKeys     = 96
	maxSummaryKeyBytes = 1024
	// maxSummaryCount is where a count saturates.
	maxSummaryCount = 1 << 24
)

// Summary describes the peers of a cell in bounded size. The zero value describes no peer.
//
// Merging summaries gives the same result in any order. Peers build the summary of one cell from different parts and
// compare digests, so otherwise they would never agree.
type Summary struct {
	Count int
	// Members is a sum of one hash for each peer, so it changes when any comes or goes.
	Members uint64
	Box     Box
	// Attributes lists keys in order, with a comma after each. Ranges has one entry for each.
	Attributes string
	Ranges     []Range
	// LabelKeys is a list of the same form.
	LabelKeys string
	// Overflow means that a list was cut short, so an unlisted key rules out nothing.
	Overflow bool
	// Listening means that some peer wants to hear of changes to the fleet.
	Listening bool
	// Labels holds key=value pairs. Names holds names and IDs, which would soon fill Labels.
	Labels, Names Filter
}

// Range is the least and the greatest capacity among the peers that have an attribute.
type Range struct {
	Least, Greatest float64
}

// Filter is a Bloom filter.
type Filter [8]uint64

const filterProbes = 3

func (f *Filter) add(key, value string) {
	for i, h := 0, mix(hashText(key)+golden*hashText(value)); i < filterProbes; i, h = i+1, h>>9 {
		f[h>>6&7] |= 1 << (h & 63)
	}
}

func (f *Filter) mayHold(key, value string) bool {
	var one Filter
	one.add(key, value)
	for i := range f {
		if one[i]&^f[i] != 0 {
			return false
		}
	}
	return true
}

// Summarize describes one peer. Its share of Members also covers its addresses.
func Summarize(id string, addrs []string, at Point, m Machine) Summary {
	s := Summary{Count: 1, Members: hashText(id), Box: Box{at, at}}
	for _, addr := range addrs {
		s.Members = mix(s.Members ^ hashText(addr))
	}
	attributes, labels := []string{CPU, Disk, GPU, Mem}, make([]string, 0, len(m.Labels))
	for key := range m.Capacity {
		attributes = append(attributes, key)
	}
	for key, value := range m.Labels {
		labels = append(labels, key)
		s.Labels.add(key, fold(value))
	}
	slices.Sort(attributes)
	slices.Sort(labels)
	for _, key := range slices.Compact(attributes) {
		if s.list(&s.Attributes, key) {
			s.Ranges = append(s.Ranges, Range{m.Capacity[key], m.Capacity[key]})
			continue
		}
		break
	}
	for _, key := range labels {
		if !s.list(&s.LabelKeys, key) {
			break
		}
	}
	s.Names.add("", id)
	s.Names.add(nameKey, fold(m.Name))
	return s
}

// list appends key if there is room. Lists are cut at the first key that does
// not fit, so a key that stays in a merged list was in every list that had it,
// and its range is whole.
func (s *Summary) list(keys *string, key string) bool {
	if len(*keys)+len(key) >= maxSummaryKeyBytes || strings.Count(*keys, ",") >= maxSummaryKeys {
		s.Overflow = true
		return false
	}
	*keys += key + ","
	return true
}

// Merge describes the peers of both s and t. The result may share Ranges with either.
func (s *Summary) Merge(t *Summary) Summary {
	switch {
	case t.Count == 0:
		return *s
	case s.Count == 0:
		return *t
	}
	sum := *s
	sum.Count = min(s.Count+t.Count, maxSummaryCount)
	sum.Members += t.Members
	sum.Overflow = s.Overflow || t.Overflow
	sum.Listening = s.Listening || t.Listening
	sum.Box.include(&t.Box)
	for i := range sum.Labels {
		sum.Labels[i] |= t.Labels[i]
		sum.Names[i] |= t.Names[i]
	}
	sum.Attributes = sum.union(s.Attributes, t.Attributes)
	sum.LabelKeys = sum.union(s.LabelKeys, t.LabelKeys)
	if s.Attributes != t.Attributes || !slices.Equal(s.Ranges, t.Ranges) {
		sum.Ranges = mergeRanges(sum.Attributes, s, t)
	}
	return sum
}

func (s *Summary) union(a, b string) string {
	if a == b {
		return a
	}
	var keys strings.Builder
	keys.Grow(len(a) + len(b))
	for n := 0; a != "" || b != ""; n++ {
		x, afterX, _ := strings.Cut(a, ",")
		y, afterY, _ := strings.Cut(b, ",")
		key := x
		if a == "" || b != "" && y < x {
			key = y
		}
		if keys.Len()+len(key) >= maxSummaryKeyBytes || n >= maxSummaryKeys {
			s.Overflow = true
			break
		}
		keys.WriteString(key)
		keys.WriteByte(',')
		if key == x {
			a = afterX
		}
		if key == y {
			b = afterY
		}
	}
	return keys.String()
}

func mergeRanges(keys string, s, t *Summary) []Range {
	ranges := make([]Range, 0, strings.Count(keys, ","))
	lists, rest := [2]string{s.Attributes, t.Attributes}, [2][]Range{s.Ranges, t.Ranges}
	for keys != "" {
		key := keys[:strings.IndexByte(keys, ',')+1]
		merged := Range{Least: math.Inf(1)}
		for i := range lists {
			if after, has := strings.CutPrefix(lists[i], key); has {
				merged = Range{min(merged.Least, rest[i][0].Least), max(merged.Greatest, rest[i][0].Greatest)}
				lists[i], rest[i] = after, rest[i][1:]
			}
		}
		ranges, keys = append(ranges, merged), keys[len(key):]
	}
	return ranges
}

// Check reports the first way in which a summary from a peer is malformed or past a limit.
func (s *Summary) Check() error {
	if s.Count < 0 || s.Count > maxSummaryCount {
		return fmt.Errorf("a count of %d is outside 0 to %d", s.Count, maxSummaryCount)
	}
	if !wellListed(s.Attributes) || !wellListed(s.LabelKeys) {
		return fmt.Errorf("keys are out of order, or past the limit of %d in %d bytes", maxSummaryKeys, maxSummaryKeyBytes)
	}
	if len(s.Ranges) != strings.Count(s.Attributes, ",") {
		return errors.New("attributes and ranges differ in number")
	}
	for _, r := range s.Ranges {
		if ordered := 0 <= r.Least && r.Least <= r.Greatest && r.Greatest <= maxQuantity; !ordered {
			return fmt.Errorf("%v to %v is not a range of capacities", r.Least, r.Greatest)
		}
	}
	return nil
}

func wellListed(keys string) bool {
	if len(keys) > maxSummaryKeyBytes {
		return false
	}
	for n, previous := 0, ""; keys != ""; n++ {
		key, rest, ended := strings.Cut(keys, ",")
		if !ended || key <= previous || n >= maxSummaryKeys {
			return false
		}
		previous, keys = key, rest
	}
	return true
}

func position(keys, key string) int {
	for i := 0; keys != ""; i++ {
		var listed string
		if listed, keys, _ = strings.Cut(keys, ","); listed == key {
			return i
		}
	}
	return -1
}
