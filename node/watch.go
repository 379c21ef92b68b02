package node

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/orthant/orthant/node/internal/gossip"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/watch"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// watchMethod replies with each change, and ends only with an error.
var watchMethod = rpc.JSON[Query, Change]("/orthant/local/watch/1")

// A Cause is why a machine has come to match or ceased to.
type Cause string

// The first three causes make a machine match, and the last three end that.
const (
	// CausePresent means that it matched when the watch began.
	CausePresent Cause = "present"
	// CauseJoined means that it is new, or back after it left or was lost.
	CauseJoined Cause = "joined"
	// CauseFree means that it was too busy to match until now.
	CauseFree Cause = "free"
	// CauseBusy means that too little of it is free.
	CauseBusy Cause = "busy"
	// CauseLeft means that it said it was going.
	CauseLeft Cause = "left"
	// CauseLost means that it died, fell silent or was cut off.
	CauseLost Cause = "lost"
)

// A Change is a machine that has come to match a watched requirement, or ceased to.
type Change struct {
	// Matches says whether the machine matches from now on.
	Matches bool  `json:"matches"`
	Cause   Cause `json:"cause"`
	Match
}

// Watch yields each machine that matches a query, and then each change, without polling the
// fleet. It heeds the query's Requirement and ByCapacity. It goes on until the caller stops or ctx
// ends; if it fails first, it yields the error last.
func (c *Client) Watch(ctx context.Context, query Query) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		err := watchMethod.Call(ctx, c.open, query, func(_ *rpc.Exchange[Change], change Change) (bool, error) { return yield(change, nil), nil })
		if broken, is := errors.AsType[*rpc.BrokenError](err); is {
			err = rpc.Unreachable(fmt.Errorf("the peer stopped during the watch: %w", broken.Cause))
		}
		if err != nil && ctx.Err() == nil {
			yield(Change{}, err)
		}
	}
}

func (n *Node) serveWatches(context.Context) error {
	n.gossip = gossip.New(n.mesh.Host())
	n.watches = watch.New(n.mesh, n.gossip, watchedFleet{n})
	n.onClose(func() error {
		n.watches.Close()
		n.gossip.Close()
		return nil
	})
	n.mesh.HandleLocal(watchMethod.Protocol, watchMethod.Handler(n.ctx, n.mesh, n.serveWatch))
	n.mesh.OpenToLogins(watchMethod.Protocol)
	return nil
}

func (n *Node) serveWatch(ctx context.Context, query Query, caller *rpc.Caller[Change]) error {
	requirement, err := n.parseRequirement(ctx, query.Requirement)
	if err != nil {
		return err
	}
	err = n.watches.Watch(ctx, watch.Query{Requirement: requirement, ByCapacity: query.ByCapacity}, func(c watch.Change) error {
		if c.From != watch.Matching && c.To != watch.Matching {
			return nil
		}
		c.OffDuty, c.Draining = "", false // They are as of the lookup, which may be long ago.
		return errors.Join(caller.Reply(Change{c.To == watch.Matching, causeOf(c), newMatch(c.Match)}), caller.Flush())
	})
	if errors.Is(err, watch.ErrTooMany) {
		return rpc.Invalid(err)
	}
	return err
}

func causeOf(c watch.Change) Cause {
	switch {
	case c.To == watch.Busy:
		return CauseBusy
	case c.To == watch.Left:
		return CauseLeft
	case c.To == watch.Lost:
		return CauseLost
	case c.Present:
		return CausePresent
	case c.From == watch.Busy:
		return CauseFree
	}
	return CauseJoined
}

// watchedFleet is the overlay as watches use it.
type watchedFleet struct{ n *Node }

func (f watchedFleet) Lookup(ctx context.Context, query overlay.Query) (overlay.Result, error) {
	return f.n.lookup(ctx, query)
}

func (f watchedFleet) SetListening(on bool) {
	f.n.member.Post(func(p *overlay.Peer) { p.SetListening(on) })
}

func (f watchedFleet) Size() int {
	if f.n.role == roleVisitor {
		return 0
	}
	table, _ := f.n.member.Table(f.n.ctx) // It fails only when the peer is closing.
	return table.Fleet
}

func (f watchedFleet) Machine() space.Machine { return f.n.advertised() }
