package control

import (
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// nameOf is a user's name where this peer knows one, and otherwise the key's ID.
func (s *server) nameOf(key peer.ID) string {
	if login, is := s.login(key); is {
		return login.Login
	}
	return s.peer.UserOf(key)
}

// audit logs what the caller has done to a job, on the peer that leads it. A short-lived peer has no log but its user's terminal.
func (s *server) audit(event string, j *spec.Job) {
	if s.config.TakesJobs {
		s.peer.Log.Info("a job was "+event, "event", event, "job", j.ID, "user", s.nameOf(j.Submitter), "by", s.nameOf(s.user.ID))
	}
}

// audited is audit for an act that may have failed.
func (s *server) audited(event string, j *spec.Job, err error) error {
	if err == nil {
		s.audit(event, j)
	}
	return err
}

// naming adds the user's name to each summary on its way to a caller. Records hold only the submitter's key.
type naming struct {
	replier
	server *server
}

func (n naming) Reply(reply *wire.Reply) error {
	if summary := reply.GetSummary(); summary != nil {
		key := peer.ID(summary.GetSubmitter())
		if name := n.server.nameOf(key); name != key.String() {
			reply = proto.CloneOf(reply)
			reply.GetSummary().User = name
		}
	}
	return n.replier.Reply(reply)
}
