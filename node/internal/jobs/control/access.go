package control

import (
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

var errOtherSubmitter = invalid(errors.New("the job is another submitter's"))

func (s *server) refuse(cause error) error {
	return wire.Faultf(wire.Fault_NO_MACHINE, "%s refuses: %v", s.peer.Name, cause)
}

// mayUse reports whether a user may see, cancel and retry a job that this peer holds.
func (s *server) mayUse(user peer.ID, job *wire.Summary) bool {
	submitter := peer.ID(job.GetSubmitter())
	mayUseAll := s.config.AllowsMembers()
	if users := s.peer.Users; users != nil {
		if users.Check(user) != nil {
			return false
		}
		mayUseAll = users.IsAdmin(user)
	}
	return mayUseAll || user == s.config.Owner || user == submitter || s.peer.UserOf(user) == s.peer.UserOf(submitter) ||
		slices.ContainsFunc(job.GetKeepers(), func(k *wire.Keeper) bool { return peer.ID(k.GetPeer().GetId()) == user })
}

// believes reports whether a peer that a lookup found may be asked about a job, which may be nil.
// In an open fleet a stranger could answer with results of its own, so it is not even told the job's ID.
func (s *server) believes(j *spec.Job) func(peer.ID) bool {
	if users, user := s.peer.Users, s.signer().ID; users != nil {
		return func(id peer.ID) bool { return s.peer.Entrusts(id, user) || users.IsAdmin(user) }
	}
	members, trusted := s.config.Trust()
	return func(id peer.ID) bool { return members || slices.Contains(trusted, id) || j != nil && j.Names(id) }
}
