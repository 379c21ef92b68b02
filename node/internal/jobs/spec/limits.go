package spec

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/space"
)

// WithLimits signs the job again, with the need and the timeout that a retry gives in place of those of some groups.
func (j *Job) WithLimits(submitter crypto.PrivKey, groups []uint32, retry *wire.Retry, axes space.Axes) (*Job, error) {
	completed := &wire.Task{Need: retry.GetNeed()}
	if err := Complete(&wire.Job{Tasks: []*wire.Task{completed}}, axes); err != nil {
		return nil, err
	}
	draft := proto.CloneOf(j.message)
	for _, g := range groups {
		if uint64(g) >= uint64(len(draft.GetTasks())) {
			return nil, fmt.Errorf("job %s has only %d tasks", j.ID, len(draft.GetTasks()))
		}
		if retry.GetNeed() != "" {
			draft.Tasks[g].Need = completed.GetNeed()
			requireRuntime(draft.Tasks[g])
		}
		if retry.TimeoutNanos != nil {
			draft.Tasks[g].TimeoutNanos = retry.GetTimeoutNanos()
		}
	}
	return Sign(submitter, draft, j.Annex)
}
