package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// list shows a job that cannot be read, too, with the reason.
func (s *server) list(ctx context.Context, c *caller) error {
	ids, err := s.config.Folder.IDs()
	if err != nil {
		return err
	}
	summaries := make([]*wire.Summary, len(ids))
	var asking sync.WaitGroup
	for i, id := range ids {
		summarize := func() {
			summary, err := s.summarize(ctx, id)
			if err != nil {
				summary = s.config.Folder.LastKnown(id)
				if summary.Problem = err.Error(); !errors.Is(err, store.ErrInUse) && !files.Exhausted(err) {
					summary.State = wire.State_FAILED
				}
			}
			summaries[i] = summary
		}
		// An unfinished job may be with another peer, which takes time to ask.
		if s.config.Folder.Unfinished(id) {
			asking.Go(summarize)
		} else {
			summarize()
		}
	}
	asking.Wait()
	slices.SortFunc(summaries, func(a, b *wire.Summary) int { return cmp.Compare(a.GetSubmittedUnixNanos(), b.GetSubmittedUnixNanos()) })
	for _, summary := range summaries {
		if err := replySummary(c, summary); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) summarize(ctx context.Context, id string) (*wire.Summary, error) {
	if summary, ok := s.jobs.EndedSummary(id); ok {
		return summary, nil
	}
	j, err := s.jobs.Acquire(id, time.Millisecond)
	if err != nil {
		return nil, err
	}
	defer j.Release()
	if j.Via != nil {
		return s.refresh(ctx, j)
	}
	return j.Summary(), nil
}
