package request

import (
	"crypto/sha256"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

const (
	// The search for cached results ends at whichever of these it reaches first.
	historyJobs     = 1000
	historySubtasks = 2_000_000
	// historyPatience outlasts another process that is only reading a record.
	historyPatience = 250 * time.Millisecond
)

// History is the cache of results, as one job sees it. There is no store for that but the records of the user's
// earlier jobs, so a result stays for as long as some job has it, and keepers have it too.
type History struct {
	service *Service
	job     *spec.Job
	// results has the newest result with each key.
	results map[string]pastResult
	// last has the key of each subtask's last success, by its identity.
	last map[uint64]*wire.CacheKey
}

type pastResult struct {
	job     string
	subtask int
}

// History reads the earlier jobs that used the cache, newest first. One that cannot be read is passed over.
func (s *Service) History(j *spec.Job) *History {
	h := &History{service: s, job: j, results: map[string]pastResult{}, last: map[uint64]*wire.CacheKey{}}
	items := map[uint32]bool{}
	for subtask := range j.Subtasks {
		if j.GroupOf(subtask).GetCache() {
			items[uint32(j.CacheIdentity(subtask))] = true
		}
	}
	ids, seen := store.Caching(s.peer.UserOf(j.Submitter), s.config.Folder, s.config.Copies), 0
	for _, id := range ids[:min(len(ids), historyJobs)] {
		if id == j.ID || seen > historySubtasks {
			continue
		}
		h.read(id, func(earlier *Job) {
			seen += earlier.Spec.Subtasks
			_ = earlier.Record.EachSubtask(func(subtask int, stored *wire.Subtask) error { // What came before any damage is of use.
				key := stored.GetCacheKey()
				if key == nil || stored.GetState() != wire.State_DONE || !items[uint32(key.GetIdentity())] {
					return nil
				}
				if _, newer := h.results[string(key.GetDigest())]; !newer {
					h.results[string(key.GetDigest())] = pastResult{id, subtask}
				}
				if h.last[key.GetIdentity()] == nil {
					h.last[key.GetIdentity()] = key
				}
				return nil
			})
		})
	}
	return h
}

func (h *History) read(id string, visit func(*Job)) {
	if earlier, err := h.service.Acquire(id, historyPatience); err == nil {
		defer earlier.Release()
		if p := h.service.peer; earlier.Via == nil && p.Author(earlier.Spec) == p.Author(h.job) {
			visit(earlier)
		}
	}
}

// Peek answers as a running job's lookup would, but copies no archive.
func (h *History) Peek(queries []decide.Query) []decide.Recollection { return h.recall(queries, nil) }

// recall answers queries. Unless into is nil, each archive that it finds becomes a draft there.
func (h *History) recall(queries []decide.Query, into *store.Record) []decide.Recollection {
	answers, byJob := make([]decide.Recollection, len(queries)), map[string][]int{}
	for i, q := range queries {
		if past, found := h.results[string(q.Key.GetDigest())]; found {
			byJob[past.job] = append(byJob[past.job], i)
		} else {
			answers[i].Changed = spec.ChangedParts(h.last[q.Key.GetIdentity()], q.Key)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byJob)) {
		h.read(id, func(earlier *Job) {
			for _, i := range byJob[id] {
				if answer, err := h.reuse(queries[i], earlier.Record, into); err == nil {
					answers[i] = answer
				} else {
					h.service.peer.Log.Warn("cannot use a cached result, so its command runs again", "job", id, "error", err)
				}
			}
		})
	}
	return answers
}

func (h *History) reuse(q decide.Query, from, into *store.Record) (answer decide.Recollection, err error) {
	subtask := h.results[string(q.Key.GetDigest())].subtask
	stored, err := from.Subtask(subtask)
	if err != nil || stored.GetState() != wire.State_DONE {
		return answer, err
	}
	found, line := ledger.Unpack(stored).Details, ledger.Lineage{}
	wanted := h.job.MakesProducts(h.job.GroupOf(q.Subtask))
	if wanted && stored.GetProduct() != nil {
		line.Product, line.Holder = stored.GetProduct(), job.Peer(stored.GetHolder())
		// A short-lived peer has a new ID each time, and the same cache.
		if blob, p := tier.BlobOf(line.Product), h.service.peer; !h.service.config.Durable && p.CacheOf(h.job).Has(blob.Digest, blob.Size) {
			line.Holder = job.Peer(p.Mesh.ID())
		}
	}
	found.Manager, found.Tender, found.Lineage, answer.Found = nil, nil, &line, &found
	if !stored.GetArchived() {
		answer.Output, err = from.Output(subtask)
		return answer, err
	}
	archive, err := from.OpenArchive(job.Attempt{Subtask: subtask, Number: found.Output}, found.Checksum)
	if err != nil {
		return answer, err
	}
	defer archive.Close()
	if wanted && line.Product == nil {
		line.Product, err = h.productOf(archive)
	}
	if err == nil && into != nil {
		answer.Archive, err = into.Adopt(archive.Name(), stored.GetArchiveChecksum())
	}
	return answer, err
}

// productOf works out the product of a cached result that has none on record, since no task of its own job used its files.
func (h *History) productOf(archive *os.File) (*wire.Product, error) {
	hash, size := sha256.New(), &wire.Prefix{}
	fingerprint, empty, err := files.ProductOfResult(io.MultiWriter(hash, size), archive, h.service.peer.Author(h.job))
	if empty || err != nil {
		return nil, err
	}
	return &wire.Product{Digest: hash.Sum(nil), Size: size.GetSize(), Fingerprint: fingerprint[:]}, nil
}

func (f *fleet) Recall(queries []decide.Query, done func([]decide.Recollection)) {
	f.goroutines.Go(func() {
		f.opened.drafted.Store(true)
		answers := f.history().recall(queries, f.opened.Record)
		f.loop.post(func() { done(answers) })
	})
}
