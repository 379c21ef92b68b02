package decide

import (
	"slices"
	"sort"
	"time"
)

// timers are calls that wait for a time, soonest first.
type timers []timer

type timer struct {
	at   time.Duration
	fire func()
}

func (t *timers) add(at time.Duration, fire func()) {
	*t = slices.Insert(*t, sort.Search(len(*t), func(i int) bool { return (*t)[i].at > at }), timer{at, fire})
}

func (t *timers) next() time.Duration {
	if len(*t) == 0 {
		return Never
	}
	return (*t)[0].at
}

func (t *timers) fire(now time.Duration) {
	for t.next() <= now {
		due := (*t)[0]
		*t = (*t)[1:]
		due.fire()
	}
}

// turns are requests that take several events each, and must not overlap. The first is under way.
type turns []func(finished func())

// take starts a request once those before it have called their finished.
func (t *turns) take(request func(finished func())) {
	if *t = append(*t, request); len(*t) == 1 {
		t.start()
	}
}

func (t *turns) start() {
	(*t)[0](func() {
		if *t = (*t)[1:]; len(*t) > 0 {
			t.start()
		}
	})
}
