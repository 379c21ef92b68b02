package control

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// A Principal is whom a call acts for: the peer's owner, a login of its machine, or a submitter on another peer.
type Principal struct {
	ID peer.ID
	// Key signs the principal's jobs and delegations. This peer lacks that of a submitter on another.
	Key crypto.PrivKey
	// Login is the name of a login, and empty for the others.
	Login string
}

func (p Principal) isLocal() bool { return p.Key != nil }
func (p Principal) isLogin() bool { return p.Login != "" }

// as returns a server whose calls act for a principal.
func (s *server) as(user Principal) *server {
	acting := *s
	acting.user = user
	return &acting
}

func (s *server) owner() Principal { return Principal{ID: s.config.Owner, Key: s.config.OwnerKey} }

func (s *server) login(id peer.ID) (Principal, bool) {
	if s.config.Login == nil {
		return Principal{}, false
	}
	return s.config.Login(id)
}

// signer is the principal in whose name this peer asks others. It lacks the key of a submitter on another peer, so it checks that
// one's right itself, and asks as its own owner.
func (s *server) signer() Principal {
	if s.user.isLocal() {
		return s.user
	}
	return s.owner()
}

var (
	errOwnerOnly = errors.New("only its owner may ask that")
	errPartOfID  = errors.New("another peer must give a job's whole ID")
)

// identify returns whom a caller acts for.
func (s *server) identify(from peer.ID, asked *wire.Request) (Principal, error) {
	if login, is := s.login(from); is {
		switch asked.GetKind().(type) {
		case *wire.Request_Submit, *wire.Request_Glance, *wire.Request_TakeOver:
			return login, errOwnerOnly
		}
		return login, nil
	}
	self := s.peer.Mesh.ID()
	id, err := spec.OpenDelegation(asked.GetDelegation(), from, self)
	if from == self {
		// A redirect may lead a login's call back to this peer, and must not make it the owner's.
		if login, is := s.login(id); is {
			return login, nil
		}
		return s.owner(), nil
	}
	user := Principal{ID: id}
	if err != nil {
		return user, err
	}
	switch asked.GetKind().(type) {
	case *wire.Request_Draft, *wire.Request_List, *wire.Request_ListFleet, *wire.Request_TakeOver:
		return user, errOwnerOnly
	}
	if s.peer.Users != nil {
		// Only a glance leaves out other users' jobs. Any other answer to part of an ID would show that they exist.
		if _, glances := asked.GetKind().(*wire.Request_Glance); !glances && asked.GetJob() != "" && !spec.IDPattern.MatchString(asked.GetJob()) {
			return user, errPartOfID
		}
		// Whatever work this peer takes now, it may hold jobs that the caller may see.
		return user, s.peer.Users.Check(id)
	}
	if spec.IDPattern.MatchString(asked.GetJob()) {
		// A keeper's owner may ask about its job, though this peer takes no work from it. It may not go through the others.
		return user, nil
	}
	return user, s.peer.CheckTakes(id)
}

// hides reports whether the caller is a login, and the job another user's. The login must not learn that it exists.
// This peer checks even the jobs that others hold, since those that allow all members would show a login every one.
func (s *server) hides(job *wire.Summary) bool {
	return s.user.isLogin() && s.peer.UserOf(peer.ID(job.GetSubmitter())) != s.peer.UserOf(s.user.ID)
}

// hidesHeld is hides for a job of which this peer has a copy or a note.
func (s *server) hidesHeld(id string) bool {
	seen, handedOn, err := s.look(id)
	switch {
	case err != nil:
		return s.hides(s.config.Folder.LastKnown(id))
	case handedOn != nil:
		return s.hides(handedOn.lastSeen)
	}
	return s.hides(seen.GetSummary())
}
