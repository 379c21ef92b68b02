package overlay

import "time"

// DefaultPeriod is the pace of upkeep.
const DefaultPeriod = 5 * time.Second

const (
	// maxPeriod keeps the age of a row within what a stamp can carry.
	maxPeriod = time.Minute
	// rowLifetime and sweepInterval are in periods.
	rowLifetime   = 6
	sweepInterval = 8
	// partnerLifetime, in periods, outlasts a rest and a failed call.
	partnerLifetime = 5
	// steadyUnrest is the number of periods of change after which news is no longer hurried.
	steadyUnrest = 16
	// unrestShare divides the length of a run of changes, to give the wait before its news.
	unrestShare = 8

	callTimeout = 5 * time.Second
	askTimeout  = 3 * time.Second
	// lookupTimeout ends a lookup whatever the peers that it meets go on inventing.
	lookupTimeout = time.Minute
	// firstRoundTrip is assumed until one has been measured.
	firstRoundTrip = 20 * time.Millisecond
)

// longestRest is how long a large cell may go uncalled, and a row unvouched for, before calls are made every period.
func longestRest(period time.Duration) time.Duration { return 5 * period / 2 }

// hedgeDelay is how long a lookup waits for a peer before it also asks another.
func hedgeDelay(roundTrip time.Duration) time.Duration {
	return min(max(4*roundTrip, 150*time.Millisecond), time.Second)
}

// staggerDelay is the same for upkeep, where a needless connection costs more than the wait.
func staggerDelay(roundTrip time.Duration) time.Duration {
	return min(max(8*roundTrip, time.Second), callTimeout)
}

// transit is added to the age of a row for each hop, so that rows never grow younger by circling.
func transit(roundTrip time.Duration) time.Duration {
	return min(roundTrip, 250*time.Millisecond)
}

// newsDelay is how long changes are gathered before they are passed on. It grows
// with the time for which the table has kept changing, so one change spreads at
// once, while a mass join or steady churn slows down. A small fleet can always
// afford to hurry.
func newsDelay(unrest, roundTrip time.Duration, fleet int) time.Duration {
	peers := time.Duration(fleet)
	least := 20*time.Millisecond + min(peers*time.Millisecond/3, time.Second) + roundTrip
	return max(least, min(unrest/unrestShare, min(peers, 1000)*min(peers, 1000)*time.Millisecond/5))
}

// backoff doubles first for each failure, up to most.
func backoff(first, most time.Duration, failures int) time.Duration {
	return min(first<<min(failures, 16), most)
}

// allowance is a rate limit of one use for each interval, after a burst. Its value is the time until which the uses so
// far have spent it.
type allowance time.Duration

func (a *allowance) spend(now, interval time.Duration, burst int) bool {
	if time.Duration(*a) > now+time.Duration(burst-1)*interval {
		return false
	}
	*a = allowance(max(time.Duration(*a), now) + interval)
	return true
}
