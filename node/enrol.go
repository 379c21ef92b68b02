package node

import (
	"context"

	"github.com/orthant/orthant/node/internal/rpc"
)

// Init makes a fleet with an authority in config's Dir, whose identity is its first admin.
// [Start] on that folder then runs it. A folder that had a swarm key keeps it, and leaves the peers that it knew.
func Init(config Config, admin string) (Member, error) {
	s, unlock, err := config.openStopped()
	if err != nil {
		return Member{}, err
	}
	defer unlock() //nolint:errcheck // the lock ends with the process at the latest
	member, err := s.way.Found(admin)
	if err != nil {
		return Member{}, rpc.Invalid(err)
	}
	return newMember(member), nil
}

func (c Config) openStopped() (s settings, unlock func() error, err error) {
	if s, err = c.parse(); err != nil {
		return s, nil, err
	}
	unlock, err = s.way.LockStopped()
	return s, unlock, err
}

// Join redeems the token in config's Join, and makes its Dir a member with no peer running. Later
// calls on that folder need no token. For a fleet with no authority it only remembers the way in.
func Join(ctx context.Context, config Config) (Member, error) {
	s, unlock, err := config.openStopped()
	if err != nil {
		return Member{}, err
	}
	defer unlock() //nolint:errcheck // the lock ends with the process at the latest
	if s.Join == "" {
		return Member{}, rpc.Invalidf("there is no token; get one from `orthant invite`")
	}
	if !s.way.HasSecret() {
		if err := s.way.JoinEquals(ctx); err != nil {
			return Member{}, err
		}
		id, err := Identity(s.Dir)
		return Member{ID: id}, err
	}
	if err := s.way.Redeem(ctx); err != nil {
		return Member{}, err
	}
	// The issuer may be off by the next command, so the folder needs to know other hosts.
	config.Transient, config.SkipProbe = true, true
	visitor, err := start(ctx, config, roleVisitor, nil)
	if err != nil {
		return Member{}, err
	}
	defer visitor.Close()
	_, _ = visitor.way.FindHosts(ctx, visitor.lookup, visitor.guard) // it knows the issuer, at least
	return newMember(visitor.guard.Self()), nil
}
