package request

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/store"
)

func (o *opened) cache() *files.Cache { return o.service.peer.CacheOf(o.Spec) }

// reserveInputs holds the job's inputs in the cache, as files.Cache.Hold does. It first moves over those that are in the view of
// the submitter's key, as they are if the submitter has since been given a name, or the peer has stopped keeping users apart.
func (o *opened) reserveInputs() (missing []files.Entry, release func(), err error) {
	cache, inputs := o.cache(), o.Spec.Inputs()
	if p := o.service.peer; o.Spec.Submitter != p.Owner {
		_ = cache.Adopt(p.CacheOfKey(o.Spec), inputs) // What it leaves behind is missing.
	}
	return cache.Hold(inputs)
}

// DivideInputs must come before a durable peer serves anyone. If that peer is beginning to keep users apart, each
// unfinished job takes its inputs out of the common view, which its commands could read until now.
// That happens only once: later, a copy of a job may list inputs that nobody has supplied for it.
func (s *Service) DivideInputs() error {
	common, apart := s.peer.Cache, s.peer.KeepsApart()
	if apart == common.MarkedApart() {
		return nil
	}
	if !apart {
		_ = common.MarkApart(false) // A cache that cannot be changed has its own errors.
		return nil
	}
	views := map[string]*files.Cache{"": common}
	for _, id := range s.unfinished() {
		j, err := readJob(s.folderOf(id), id)
		if err != nil {
			continue // Resuming it says why.
		}
		view := s.peer.CacheOf(j)
		for _, earlier := range views {
			err = errors.Join(err, view.Adopt(earlier, j.Inputs()))
		}
		if err != nil {
			s.peer.Log.Warn("cannot give a job its own copy of its inputs", "job", id, "error", err)
		}
		// While they are held, a later job with the same inputs gets copies.
		if _, release, err := view.Hold(slices.DeleteFunc(j.Inputs(), func(e files.Entry) bool { return !view.Has(e.Digest, e.Size) })); err == nil {
			defer release()
		}
		views[string(j.Submitter)] = view
	}
	if err := common.MarkApart(true); err != nil {
		return fmt.Errorf("cannot keep users apart in the cache: %w", err)
	}
	return nil
}

func readJob(folder store.Folder, id string) (*spec.Job, error) {
	record, err := folder.Open(id, time.Second)
	if err != nil {
		return nil, err
	}
	defer record.Close()
	header, err := record.Header()
	if err != nil {
		return nil, err
	}
	return spec.Open(header.GetJob(), header.GetAnnex())
}
