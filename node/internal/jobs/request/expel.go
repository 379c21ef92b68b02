package request

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Expel cancels the jobs of submitters who are no longer members, where this peer leads them. It reports whether
// any such job is unfinished, since this peer may yet come to lead it.
func (s *Service) Expel(revoked func(submitter peer.ID) bool) (unfinished bool) {
	s.residence.Lock()
	residents := slices.Collect(maps.Keys(s.residents))
	s.residence.Unlock()
	for _, o := range residents {
		if revoked(o.Spec.Submitter) {
			unfinished = s.cancelRevoked(o.ID) || unfinished
		}
	}
	return unfinished
}

func (s *Service) cancelRevoked(id string) (unfinished bool) {
	j, err := s.Acquire(id, time.Millisecond)
	if err != nil {
		return true
	}
	defer j.Release()
	summary, leads := j.Glance()
	if ended := summary.GetState().Ended(); ended || !leads {
		return !ended
	}
	if standing, err := j.Consult(s.Context(), ToCancel); err != nil || standing.Leader != nil || j.Cancel() != nil {
		return true
	}
	s.peer.Log.Info("a job was cancelled, since its user has been revoked", "event", "cancelled", "job", id, "user", s.peer.UserOf(j.Spec.Submitter), "by", "revocation")
	return false
}
