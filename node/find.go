package node

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

const (
	// DefaultCount is how many machines a [Query] asks for unless it says.
	DefaultCount = 10
	// joinPatience is how long after its start a peer holds back a lookup for
	// the sake of joining first.
	joinPatience = 3 * time.Second
)

// A Query asks for the machines that meet a requirement.
type Query struct {
	// Requirement is text such as "cpu>=8 mem>=32GiB os=linux". Empty matches all.
	Requirement string `json:"requirement"`
	// Count is how many of the best fits are wanted; 0 means [DefaultCount].
	Count int `json:"count,omitempty"`
	// All asks for every match, whatever Count is.
	All bool `json:"all,omitempty"`
	// ByCapacity ignores load.
	ByCapacity bool `json:"by_capacity,omitempty"`
	// Greedy walks the orthant links alone, and may miss matches.
	Greedy bool `json:"greedy,omitempty"`
	// Trace records each ask in the answer.
	Trace bool `json:"trace,omitempty"`
	// Same names a label or an attribute of which the matches must share one value. The answer then has the Count
	// such machines of least total waste, or none; with All, it has the largest such group.
	Same string `json:"same,omitempty"`
}

// An Answer is the outcome of a [Query].
type Answer struct {
	// Matches has the best fit first.
	Matches []Match `json:"matches"`
	// More means that other machines match too, and fit no better. It is not set for a query with Same.
	More bool `json:"more,omitempty"`
	// Group describes the matches of a query with Same. If there are too few, Largest is the group that comes nearest.
	Group   *MatchGroup `json:"group,omitempty"`
	Largest *MatchGroup `json:"largest,omitempty"`
	// Complete means that every part of the fleet that could have changed the
	// answer was asked or ruled out.
	Complete bool `json:"complete"`
	// Fleet is how many peers the lookup saw evidence of.
	Fleet int `json:"fleet"`
	// Silent is how many peers were in cells that mattered and gave no answer.
	Silent int `json:"silent,omitempty"`
	// Skipped is how many were not asked, with enough matches in hand, because they were last known to be busy.
	Skipped int `json:"skipped,omitempty"`
	// Rounds and Asked count the waves of requests and the peers that they went to.
	Rounds  int     `json:"rounds"`
	Asked   int     `json:"asked"`
	Seconds float64 `json:"seconds"`
	// Reason and Explanation say why nothing matched.
	Reason      overlay.MissReason `json:"reason,omitempty"`
	Explanation string             `json:"explanation,omitempty"`
	// Hints point out terms that may not mean what was meant.
	Hints []string `json:"hints,omitempty"`
	Trace []Hop    `json:"trace,omitempty"`
}

// A Match is a peer's own word on its machine. Its text is whatever that peer
// chose: pass it through [space.Printable] on the way to a terminal.
type Match struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Addrs are multiaddrs that end in the ID.
	Addrs    []string      `json:"addrs"`
	Capacity space.Amounts `json:"capacity"`
	Free     space.Amounts `json:"free"`
	Labels   space.Labels  `json:"labels"`
	// Waste is by how much the machine exceeds the requirement; less is a better fit.
	Waste int `json:"waste"`
	// OffDuty is set if the peer takes no work for now. Nothing of it is free then.
	OffDuty overlay.OffDuty `json:"off_duty,omitempty"`
	// ShuttingDown is set if the peer is only finishing its commands, and takes no new work.
	ShuttingDown bool `json:"shutting_down,omitempty"`
}

// A Hop is one ask of a lookup.
type Hop struct {
	// Round is 0 for the asker's own answer.
	Round int `json:"round"`
	// From is the peer whose link led to the peer ID, and Link the kind of link.
	From string           `json:"from"`
	ID   string           `json:"id"`
	Link overlay.LinkKind `json:"link"`
	// Name and Capacity are empty unless the peer answered.
	Name     string        `json:"name"`
	Capacity space.Amounts `json:"capacity,omitempty"`
	Answered bool          `json:"answered"`
	Matched  bool          `json:"matched"`
	Seconds  float64       `json:"seconds"`
}

var findMethod = rpc.JSON[Query, Answer]("/orthant/local/find/1")

// Find looks up the machines that meet a requirement. That nothing matches is
// an answer, not an error.
func (c *Client) Find(ctx context.Context, query Query) (Answer, error) {
	if query.Same != "" {
		return c.findSame(ctx, query)
	}
	return findMethod.Ask(ctx, c.open, query)
}

func (n *Node) find(ctx context.Context, query Query) (Answer, error) {
	count := query.Count
	switch {
	case count < 0:
		return Answer{}, rpc.Invalidf("cannot ask for %d machines", count)
	case query.All:
		count = 0
	case count == 0:
		count = DefaultCount
	}
	requirement, err := n.parseRequirement(ctx, query.Requirement)
	if err != nil {
		return Answer{}, err
	}
	began, sought := time.Now(), count
	if count > 0 && count < math.MaxInt {
		sought++ // the one after the last tells whether more match
	}
	result, err := n.lookup(ctx, overlay.Query{
		Requirement: requirement, Count: sought,
		ByCapacity: query.ByCapacity, Greedy: query.Greedy, Trace: query.Trace, Explain: true,
	})
	if err != nil {
		return Answer{}, err
	}
	answer := newAnswer(result)
	if answer.More = count > 0 && len(answer.Matches) > count; answer.More {
		answer.Matches = answer.Matches[:count]
	}
	answer.Seconds, answer.Hints = time.Since(began).Seconds(), requirement.Hints()
	return answer, nil
}

// parseRequirement reads a requirement under the fleet's axes.
func (n *Node) parseRequirement(ctx context.Context, text string) (space.Requirement, error) {
	if err := space.CheckRequirement(text); err != nil {
		return space.Requirement{}, rpc.Invalid(err)
	}
	axes, err := n.member.Axes(ctx)
	if err != nil {
		return space.Requirement{}, fleetError(err)
	}
	requirement, err := space.ParseRequirement(text, axes)
	if err != nil {
		return requirement, rpc.Invalid(err)
	}
	return requirement, nil
}

// lookup runs an overlay lookup. A peer that has only just started gets a
// moment to join first.
func (n *Node) lookup(ctx context.Context, query overlay.Query) (overlay.Result, error) {
	if n.role != roleVisitor && !n.standing.HasJoined() {
		select {
		case <-n.standing.Joined():
		case <-ctx.Done():
		case <-time.After(joinPatience - time.Since(n.started)):
		}
	}
	result, err := n.member.Lookup(ctx, query)
	return result, fleetError(err)
}

// fleetError gives an error of the overlay's its kind.
func fleetError(err error) error {
	var axes *overlay.AxesError
	switch {
	case err == nil, errors.Is(err, context.Canceled):
		return err
	case errors.As(err, &axes):
		return rpc.Invalid(err)
	}
	return rpc.Unreachable(fmt.Errorf("cannot reach the fleet: %w", err))
}

func newAnswer(result overlay.Result) Answer {
	answer := Answer{
		Matches:  make([]Match, len(result.Matches)),
		Complete: result.Complete, Fleet: result.Fleet, Silent: result.Silent, Skipped: result.Skipped,
		Rounds: result.Rounds, Asked: result.Asked,
	}
	for i, match := range result.Matches {
		answer.Matches[i] = newMatch(match)
	}
	if result.Miss != nil {
		answer.Reason, answer.Explanation = result.Miss.Reason, result.Miss.String()
	}
	for _, hop := range result.Trace {
		answer.Trace = append(answer.Trace, Hop{
			Round: hop.Round, From: idText(hop.From), ID: idText(hop.To), Link: hop.Link,
			Name: hop.Machine.Name, Capacity: hop.Machine.Capacity,
			Answered: hop.Answered, Matched: hop.Matched, Seconds: hop.Elapsed.Seconds(),
		})
	}
	return answer
}

func newMatch(match overlay.Match) Match {
	m := match.Machine
	return Match{
		ID: idText(match.Contact.ID), Name: m.Name, Addrs: address.Texts(membership.AddrInfo(match.Contact)),
		Capacity: orEmpty(m.Capacity), Free: orEmpty(m.Free), Labels: orEmpty(m.Labels), Waste: match.Waste,
		OffDuty: match.OffDuty, ShuttingDown: match.Draining,
	}
}

func idText(id overlay.ID) string { return peer.ID(id).String() }

// orEmpty keeps a map from being null in JSON.
func orEmpty[M ~map[string]V, V any](m M) M {
	if m == nil {
		return M{}
	}
	return m
}
