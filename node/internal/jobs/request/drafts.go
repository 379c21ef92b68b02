package request

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// partialLife is how long a draft waits to be continued. Its sender may never come back.
const partialLife = 15 * time.Minute

// partials has the drafts of one job whose transfers broke. They count against the limit on copies like any other.
type partials struct {
	mu     sync.Mutex
	drafts map[job.Attempt]partial
}

type partial struct {
	*store.Draft
	expiry *time.Timer
}

// takeDraft returns what has arrived of an archive, which may be nothing. The caller commits it, sets it aside or drops it.
func (o *opened) takeDraft(a job.Attempt) *store.Draft {
	o.partials.mu.Lock()
	defer o.partials.mu.Unlock()
	p, found := o.partials.drafts[a]
	if !found {
		return store.NewDraft(a)
	}
	p.expiry.Stop()
	delete(o.partials.drafts, a)
	return p.Draft
}

// setAside keeps a draft for the next try. Of two tries that overlapped, it keeps the longer.
func (o *opened) setAside(draft *store.Draft) {
	o.partials.mu.Lock()
	defer o.partials.mu.Unlock()
	a := draft.Attempt
	other, found := o.partials.drafts[a]
	if draft.Have.Size == 0 || found && other.Have.Size >= draft.Have.Size {
		o.dropDraft(draft)
		return
	}
	if found {
		other.expiry.Stop()
		o.dropDraft(other.Draft)
	} else if o.partials.drafts == nil {
		o.partials.drafts = map[job.Attempt]partial{}
	}
	o.partials.drafts[a] = partial{draft, time.AfterFunc(partialLife, func() { o.dropDraft(o.takeDraft(a)) })}
}

// dropDraft leaves the draft empty.
func (o *opened) dropDraft(draft *store.Draft) {
	if draft.Draft != "" {
		o.Record.Discard(draft.Archive)
		o.service.copies.refund(o, draft.Have.Size)
		*draft = *store.NewDraft(draft.Attempt)
	}
}

func (o *opened) dropPartials() {
	o.partials.mu.Lock()
	defer o.partials.mu.Unlock()
	for _, p := range o.partials.drafts {
		p.expiry.Stop()
		o.dropDraft(p.Draft)
	}
	clear(o.partials.drafts)
}

// receiveDraft stores the answer to a request that had the draft's prefix. After an error the draft
// is empty, unless that is store.ErrCutShort.
//
// It counts the bytes if the job is another peer's. Only if bounded does it stop at the limit on
// those: a keeper that votes must take what is sent, or the change that replaces it could not be committed.
func (o *opened) receiveDraft(draft *store.Draft, answer io.Reader, bounded bool) error {
	o.drafted.Store(true)
	content := bufio.NewReaderSize(answer, wire.ChunkSize)
	if draft.Have.Size > 0 {
		if continues, err := wire.Continues(content); err != nil {
			return fmt.Errorf("%w: %w", store.ErrCutShort, err)
		} else if !continues {
			o.dropDraft(draft)
		}
	}
	had, metered := draft.Have.Size, &meteredReader{content: content, job: o, bounded: bounded}
	err := o.Record.Receive(draft, metered)
	o.service.copies.refund(o, metered.charged-(draft.Have.Size-had))
	if err = cmp.Or(metered.refusal, err); err != nil && !errors.Is(err, store.ErrCutShort) {
		o.dropDraft(draft)
	}
	return err
}

// lacksRoom reports whether a draft failed through this peer's fault.
func lacksRoom(err error) bool {
	_, unwritable := errors.AsType[*store.WriteError](err)
	return unwritable || files.Exhausted(err)
}

func (o *opened) discardDraft(draft ledger.Archive) {
	o.service.copies.refund(o, o.Record.Discard(draft))
}

type meteredReader struct {
	content io.Reader
	job     *opened
	bounded bool
	charged int64
	refusal error
}

func (m *meteredReader) Read(buffer []byte) (int, error) {
	n, err := m.content.Read(buffer)
	m.charged += int64(n)
	if over := m.job.service.copies.charge(m.job, int64(n)); over != nil && m.bounded {
		m.refusal = over
		return 0, over
	}
	return n, err
}
