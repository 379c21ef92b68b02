// Package usage says who used what. Each machine meters the commands that it runs, and whoever wants the fleet's figures asks them all.
package usage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	recordVersion = 1
	// fineness is how many times its own length a period must be old. So a record grows with the logarithm
	// of its age, and the one period that the start of a question cuts is a small part of what is asked.
	fineness = 32
	// maxUsers bounds the names in a period, and in an answer. The smallest users beyond it are summed as Others.
	maxUsers = 512
	// MaxSteps and maxStepUsers keep an answer with steps small.
	MaxSteps     = 60
	maxStepUsers = 32
	// Others is no user's name.
	Others = "(others)"
	// absurd is more than any machine can have counted. It keeps sums finite.
	absurd = 1e18
)

// Totals has the use of each user.
type Totals map[string]Use

// Use is granted cores and devices times seconds, and the commands that began.
type Use struct{ CPUSeconds, GPUSeconds, Subtasks float64 }

func (t Totals) add(user string, use Use, times float64) {
	sum := t[user]
	t[user] = Use{sum.CPUSeconds + times*use.CPUSeconds, sum.GPUSeconds + times*use.GPUSeconds, sum.Subtasks + times*use.Subtasks}
}

func (t Totals) addAll(other Totals, times float64) {
	for user, use := range other {
		t.add(user, use, times)
	}
}

// Users has the largest user of cores first.
func (t Totals) Users() []string {
	return slices.SortedFunc(maps.Keys(t), func(a, b string) int {
		return cmp.Or(cmp.Compare(t[b].CPUSeconds, t[a].CPUSeconds), cmp.Compare(a, b))
	})
}

func (t Totals) bound(most int) {
	if len(t) <= most {
		return
	}
	for _, user := range t.Users()[most-1:] {
		if user != Others {
			t.add(Others, t[user], 1)
			delete(t, user)
		}
	}
}

func (t Totals) pack() (packed []*wire.UserUsage) {
	for user, use := range t {
		packed = append(packed, &wire.UserUsage{User: user, CpuSeconds: use.CPUSeconds, GpuSeconds: use.GPUSeconds, Subtasks: use.Subtasks})
	}
	return packed
}

func unpack(packed []*wire.UserUsage) (Totals, error) {
	totals := Totals{}
	for _, u := range packed {
		use := Use{u.GetCpuSeconds(), u.GetGpuSeconds(), u.GetSubtasks()}
		// Both are NaN if any figure is.
		if least := min(use.CPUSeconds, use.GPUSeconds, use.Subtasks); math.IsNaN(least) || least < 0 || max(use.CPUSeconds, use.GPUSeconds, use.Subtasks) > absurd {
			return nil, errors.New("its figures are impossible")
		}
		totals.add(wire.Clip(u.GetUser()), use, 1)
	}
	totals.bound(maxUsers)
	return totals, nil
}

// record is a machine's use over time, oldest first.
type record []period

type period struct {
	from, to time.Time
	totals   Totals
}

// add takes the newest period, and joins those that have grown old enough.
func (r record) add(newest period) record {
	newest.totals.bound(maxUsers)
	joined := r[:0]
	for _, p := range r {
		if last := len(joined) - 1; last >= 0 && p.to.Sub(joined[last].from) <= newest.to.Sub(p.to).Abs()/fineness {
			joined[last].to = p.to
			joined[last].totals.addAll(p.totals, 1)
			joined[last].totals.bound(maxUsers)
		} else {
			joined = append(joined, p)
		}
	}
	return append(joined, newest)
}

// since returns the use from a moment on.
func (r record) since(moment time.Time) Totals { return r.between(moment, endOfTime, maxUsers) }

// endOfTime comes after every period, even one that a wrong clock has stored.
var endOfTime = time.Unix(0, math.MaxInt64).Add(time.Second)

// between takes the use to be even within each period.
func (r record) between(from, until time.Time, mostUsers int) Totals {
	totals := Totals{}
	for _, p := range r {
		start, end := p.from, p.to
		if start.Before(from) {
			start = from
		}
		if end.After(until) {
			end = until
		}
		if start.Equal(p.from) && end.Equal(p.to) && start.Before(until) {
			totals.addAll(p.totals, 1)
		} else if end.After(start) {
			totals.addAll(p.totals, float64(end.Sub(start))/float64(p.to.Sub(p.from)))
		}
	}
	totals.bound(mostUsers)
	return totals
}

func (r record) steps(now time.Time, span time.Duration, count int) []Totals {
	steps := make([]Totals, min(count, MaxSteps))
	for i := range steps {
		length := span / time.Duration(len(steps))
		from := now.Add(-length * time.Duration(len(steps)-i))
		steps[i] = r.between(from, from.Add(length), maxStepUsers)
	}
	return steps
}

func (r record) encode() ([]byte, error) {
	stored := &wire.UsageRecord{Version: recordVersion}
	for _, p := range r {
		stored.Periods = append(stored.Periods, &wire.UsagePeriod{FromUnixNanos: p.from.UnixNano(), ToUnixNanos: p.to.UnixNano(), Users: p.totals.pack()})
	}
	return proto.Marshal(stored)
}

func decode(data []byte) (r record, _ error) {
	stored := &wire.UsageRecord{}
	if err := proto.Unmarshal(data, stored); err != nil {
		return nil, err
	}
	if stored.GetVersion() != recordVersion {
		return nil, fmt.Errorf("it is of version %d, and this release reads version %d", stored.GetVersion(), recordVersion)
	}
	for _, p := range stored.GetPeriods() {
		totals, err := unpack(p.GetUsers())
		if err != nil {
			return nil, err
		}
		r = append(r, period{time.Unix(0, p.GetFromUnixNanos()), time.Unix(0, p.GetToUnixNanos()), totals})
	}
	return r, nil
}
