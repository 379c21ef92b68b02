package progress

import (
	"fmt"
	"time"

	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

// brief is how long bytes may move without a word about it.
const brief = 500 * time.Millisecond

// A spell is a run of transfers with no pause between them. So many results that are each quick still show, and at one rate.
type spell struct {
	verb   string
	latest node.Transfer
	// began is the time of the first report, and moved the bytes since then.
	began, reported time.Time
	moved           int64
}

func (s *spell) unfinished() bool { return s.latest.Done != s.latest.Total }

func (s *spell) lasts(now time.Time) bool { return s.unfinished() || now.Sub(s.reported) < tick }

func (s *spell) add(verb string, transfer node.Transfer, now time.Time) {
	switch {
	case !s.unfinished() && transfer.Done == transfer.Total:
		return // It came in one piece.
	case !s.lasts(now) || verb != s.verb:
		*s = spell{verb: verb, began: now}
	case s.unfinished():
		s.moved += max(0, transfer.Done-s.latest.Done)
	default:
		s.moved += transfer.Done
	}
	s.latest, s.reported = transfer, now
}

// describe returns "" if there is nothing to show.
func (s *spell) describe(now time.Time) string {
	took := now.Sub(s.began)
	if !s.lasts(now) || took < brief {
		return ""
	}
	text := s.verb + " " + size(float64(s.latest.Done))
	if s.latest.Total > 0 {
		text += " of " + size(float64(s.latest.Total))
	}
	return fmt.Sprintf("%s, %s/s", text, size(float64(s.moved)/took.Seconds()))
}

func size(bytes float64) string { return space.FormatQuantity(space.Mem, bytes) }
