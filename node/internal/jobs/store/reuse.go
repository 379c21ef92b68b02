package store

import (
	"crypto/rand"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// cachingName is an empty file that marks a job whose results later jobs of a submitter may use.
func cachingName(submitter peer.ID) string { return "caching-" + submitter.String() }

// MarkCaching lets Caching find the job without opening it. If it fails, commands only run again.
func (r *Record) MarkCaching(submitter peer.ID) {
	if path := r.folder.path(r.id, cachingName(submitter)); !exists(path) {
		_ = os.WriteFile(path, nil, 0o600)
	}
}

// Caching lists a submitter's marked jobs, newest first.
func Caching(submitter peer.ID, folders ...Folder) []string {
	marked, name := map[string]time.Time{}, cachingName(submitter)
	for _, folder := range folders {
		ids, _ := folder.IDs() // A folder that cannot be read has nothing to give.
		for _, id := range ids {
			if info, err := os.Stat(folder.path(id, name)); err == nil {
				marked[id] = info.ModTime()
			}
		}
	}
	return slices.SortedFunc(maps.Keys(marked), func(a, b string) int { return marked[b].Compare(marked[a]) })
}

// Subtask returns an entry that has been written.
func (r *Record) Subtask(subtask int) (*wire.Subtask, error) {
	stored := &wire.Subtask{}
	return stored, r.get(subtasksBucket, subtaskKey(subtask), stored)
}

// Adopt makes a draft of another job's archive: a link to it, or a copy on a file system that has none.
func (r *Record) Adopt(path string, checksum uint32) (*ledger.Archive, error) {
	name := strings.Replace(draftPattern, "*", rand.Text(), 1)
	if os.Link(path, r.folder.path(r.id, name)) == nil {
		return &ledger.Archive{Draft: name, Checksum: checksum}, nil
	}
	archive, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	draft := NewDraft(job.Attempt{})
	if err := r.Receive(draft, archive); err != nil {
		if draft.Draft != "" {
			r.Discard(draft.Archive)
		}
		return nil, err
	}
	return &draft.Archive, nil
}
