package servicenode

import (
	"cmp"
	"context"
	"io"
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/scheduler/job"
)

const (
	defaultCheckpointEvery = 5 * time.Minute
	// shortestCheckpointEvery leaves the machine time for the command.
	shortestCheckpointEvery = 100 * time.Millisecond
	// settleTime is how long files should stay as they were packed, or the command may have been in the middle of writing them.
	settleTime  = 50 * time.Millisecond
	settleTries = 3
)

// saver takes the checkpoints of one attempt. The latest stays in the cache until the attempt is over and done with.
type saver struct {
	service  *Service
	tenant   *tenant
	attempt  job.Attempt
	workDir  string
	patterns []string
	basis    []byte
	// lent has the paths of shared trees, which are in the work folder while the command runs.
	lent []string

	stamp   files.Digest
	latest  *wire.Product
	release func()
}

// newSaver returns nil for a task that has no checkpoints. A nil saver does nothing.
func (sn *Service) newSaver(t *tenant, a job.Attempt, workDir string, with *setting) *saver {
	if len(t.GroupOf(a.Subtask).GetCheckpoints()) == 0 {
		return nil
	}
	return &saver{service: sn, tenant: t, attempt: a, workDir: workDir, patterns: t.CheckpointPatterns(a.Subtask), lent: with.lent(), basis: with.briefing.GetBasis()}
}

// watch offers the request manager a checkpoint every period, until stop. It offers the same one again, since that may have been missed.
func (s *saver) watch(ctx context.Context) (stop func()) {
	if s == nil {
		return func() {}
	}
	every := max(shortestCheckpointEvery, cmp.Or(time.Duration(s.tenant.GroupOf(s.attempt.Subtask).GetCheckpointEveryNanos()), defaultCheckpointEvery))
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for routine.Sleep(ctx, every) {
			for try := 1; try <= settleTries && !s.take(ctx, try < settleTries); try++ { //nolint:revive // the condition does the work
			}
			if s.latest != nil {
				s.service.tell(s.tenant, &wire.FromNode{Kind: &wire.FromNode_Saving{Saving: &wire.Saving{Attempt: wire.PackAttempt(s.attempt), Product: s.latest, Basis: s.basis}}})
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// take reports false if the files were changing. Without settle, only a change during the reading counts:
// a command that replaces its files all the time would otherwise never be saved.
func (s *saver) take(ctx context.Context, settle bool) (calm bool) {
	selected, err := files.Select(s.workDir, s.patterns, s.lent...)
	if err != nil || selected.Empty() {
		return true
	}
	stamp := selected.Stamp()
	if stamp == s.stamp {
		return true
	}
	product, steady, release, err := s.service.makeProduct(s.tenant, selected)
	if err != nil {
		s.service.peer.Log.Warn("cannot take a checkpoint", "job", s.tenant.ID, "index", s.tenant.Index(s.attempt.Subtask), "error", err)
		return true
	}
	if !steady || settle && (!routine.Sleep(ctx, settleTime) || selected.Stamp() != stamp) {
		release()
		return false
	}
	s.close()
	s.stamp, s.latest, s.release = stamp, product, release
	return true
}

// last returns the latest checkpoint of a command that did not succeed. With tidy, the command had the chance to finish writing,
// and its files are saved once more.
func (s *saver) last(ctx context.Context, tidy bool) *wire.Product {
	if s == nil {
		return nil
	}
	if tidy {
		s.take(ctx, false)
	}
	return s.latest
}

func (s *saver) close() {
	if s != nil && s.release != nil {
		s.release()
	}
}

// packCheckpoint writes one for the request manager to store.
func (sn *Service) packCheckpoint(to io.Writer, t *tenant, product *wire.Product) error {
	if product.Checked() == nil || !sn.peer.OwnsProduct(t.Job, tier.BlobOf(product).Digest) {
		return errNotHeld
	}
	file, err := t.cache.Open(tier.BlobOf(product).Digest)
	if err != nil {
		return err
	}
	defer file.Close()
	return files.ResultOfProduct(to, file)
}
