package tier

import (
	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
)

// KeepsApart reports whether users have their own views of the cache.
func (p *Peer) KeepsApart() bool { return p.Apart || p.Users != nil }

// CacheOf returns the view in which a job has its inputs and products. Where users are kept apart, naming a
// digest gets a job nothing that its user has not supplied, and does not show whether anyone else has.
// The owner can read the folder anyway, and keeps the common view, which short-lived commands on the folder use too.
func (p *Peer) CacheOf(j *spec.Job) *files.Cache {
	if !p.KeepsApart() || j.Submitter == p.Owner {
		return p.Cache
	}
	return p.Cache.Of(p.UserOf(j.Submitter))
}

// CacheOfKey is a job's view on a peer that keeps users apart and has no name for the submitter.
// So it has only what that key has supplied, and any job of the key's may adopt from it.
func (p *Peer) CacheOfKey(j *spec.Job) *files.Cache { return p.Cache.Of(j.Submitter.String()) }

// Author is whose a job's products and cached results are, which goes into their digests.
// It is the same for all the keys of a named user, and otherwise the bytes of the submitter's ID.
func (p *Peer) Author(j *spec.Job) string {
	if p.Users != nil {
		if user := p.Users.UserOf(j.Submitter); user != "" {
			return "user " + user
		}
	}
	return string(j.Submitter)
}
