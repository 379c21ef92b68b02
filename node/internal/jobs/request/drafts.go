package request

import (
	"cmp"
	"io"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/scheduler/job"
)

// receiveDraft stores an archive, and counts it if the job is another peer's. Only if bounded does it stop at the
// limit on those: a keeper that votes must take what is sent, or the change that replaces it could not be committed.
func (o *opened) receiveDraft(a job.Attempt, content io.Reader, bounded bool) (ledger.Archive, error) {
	o.drafted.Store(true)
	metered := &meteredReader{content: content, job: o, bounded: bounded}
	draft, err := o.Record.Receive(a, metered)
	if err != nil {
		o.service.copies.refund(o, metered.charged)
	}
	return draft, cmp.Or(metered.refusal, err)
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
