package store

import (
	"crypto/rand"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// cachingName is an empty file that marks a job whose results later jobs of a user may use.
func cachingName(user string) string { return "caching-" + url.QueryEscape(user) }

// MarkCaching lets Caching find the job without opening it. If it fails, commands only run again.
func (r *Record) MarkCaching(user string) {
	if path := r.folder.path(r.id, cachingName(user)); !exists(path) {
		_ = os.WriteFile(path, nil, 0o600)
	}
}

// Caching lists a user's marked jobs, newest first.
func Caching(user string, folders ...Folder) []string {
	marked, name := map[string]time.Time{}, cachingName(user)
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
