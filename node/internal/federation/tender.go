package federation

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/scheduler/tender"
)

const (
	// maxRounds bounds the announcements of one tender. A lot is announced again when its
	// winner declines it or falls silent.
	maxRounds = 8
	// passOver is how long an agent that did not answer is left out of first rounds.
	passOver = time.Minute
	// maxSlots bounds the slots that take part in a round, shared equally among the agents.
	maxSlots = 4096
	// KeptBids is how many of a lot's bids its contract records.
	KeptBids = 8
)

// A Lot is a subtask put out to tender.
type Lot struct {
	Subtask int
	// Work is its seconds on a reference machine.
	Work float64
	// Due is zero for no deadline.
	Due time.Time
}

// A Bid is what an agent offered for a lot that would take it that many seconds.
type Bid struct {
	Agent          Agent
	Value, Seconds float64
}

// A Contract is a lot that an agent has accepted.
type Contract struct {
	Lot
	Agent Agent
	// End is when the agent plans to end it, never after Due. It is zero behind work of unknown length.
	End time.Time
	// Bids has the highest first.
	Bids []Bid
}

// A Rejection is a lot that the federation cannot take.
type Rejection struct {
	Lot
	Why string
}

// An Outcome accounts for each lot once. An agent's contracts are in the order of its queue.
type Outcome struct {
	Contracts  []Contract
	Rejections []Rejection
}

// Tender puts at most MaxLots lots out to the agents. It fails only if ctx ends or gossip has stopped.
func (a *Ambassador) Tender(ctx context.Context, agents []Agent, lots []Lot) (Outcome, error) {
	var outcome Outcome
	for tries := 1; len(lots) > 0; tries++ {
		r := &round{Ambassador: a, lots: lots, members: len(agents)}
		asked := agents
		if tries == 1 {
			// One silent agent must not hold up every tender. It is asked again before anything is rejected.
			asked = slices.DeleteFunc(slices.Clone(agents), func(agent Agent) bool { return time.Since(a.silent[agent.ID]) < passOver })
		}
		if err := r.play(ctx, asked); err != nil {
			return Outcome{}, err
		}
		outcome.Contracts, lots = append(outcome.Contracts, r.contracts...), nil
		// An announcement can be lost, so a silent agent gets one more chance before anything is rejected.
		lastChance := tries > 1 || len(r.bidders) == len(agents)
		for _, rejection := range r.rejections {
			if lastChance {
				outcome.Rejections = append(outcome.Rejections, rejection)
			} else {
				lots = append(lots, rejection.Lot)
			}
		}
		for _, lot := range r.declined {
			if tries == maxRounds {
				outcome.Rejections = append(outcome.Rejections, Rejection{lot, "each agent that won it then declined it, or fell silent"})
			} else {
				lots = append(lots, lot)
			}
		}
		agents = slices.DeleteFunc(slices.Clone(agents), func(agent Agent) bool { return slices.Contains(r.defaulters, agent.ID) })
	}
	return outcome, nil
}

// A round is one announcement, and what comes of it.
type round struct {
	*Ambassador
	lots    []Lot
	members int

	absence error // why some agent has no seat
	bidders []*bidder
	slots   []*bidder // the owner of each

	contracts  []Contract
	rejections []Rejection
	declined   []Lot
	defaulters []peer.ID // won, and then did not answer
}

type bidder struct {
	*seatedAgent
	quote *Quote
	won   []Contract
}

func (r *round) play(ctx context.Context, agents []Agent) error {
	var seated []*seatedAgent
	seated, r.absence = r.summon(ctx, agents)
	r.round++
	data, err := proto.Marshal(r.announcement(r.lots))
	if err == nil {
		err = r.topic.Publish(ctx, data)
	}
	if err != nil {
		return err
	}
	r.gatherQuotes(ctx, seated)
	for _, agent := range agents {
		r.silent[agent.ID] = time.Now()
	}
	for _, b := range r.bidders {
		delete(r.silent, b.ID)
	}
	r.decide()
	r.award(ctx)
	return ctx.Err()
}

func (r *round) announcement(lots []Lot) *Announcement {
	a, now := &Announcement{Hall: r.hall, Round: r.round}, time.Now()
	for _, lot := range lots {
		a.Subtasks, a.Work, a.Deadlines = append(a.Subtasks, uint32(lot.Subtask)), append(a.Work, lot.Work), append(a.Deadlines, lot.secondsLeft(now))
	}
	return a
}

// secondsLeft takes one time for all lots, so that equal deadlines stay equal.
func (l Lot) secondsLeft(now time.Time) float64 {
	if l.Due.IsZero() {
		return math.Inf(1)
	}
	return l.Due.Sub(now).Seconds()
}

func (r *round) gatherQuotes(ctx context.Context, seated []*seatedAgent) {
	quotes := make([]*Quote, len(seated))
	askAll(ctx, seated, func(ctx context.Context, i int, d *seatedAgent) {
		quotes[i] = d.await(ctx, func(a *Answer) bool { return a.GetRound() == r.round }).GetQuote()
	})
	notTime := func(t float64) bool { return !isTime(t) }
	for i, q := range quotes {
		if len(q.GetTimes()) == len(r.lots) && !slices.ContainsFunc(q.Times, notTime) && !slices.ContainsFunc(q.Ready, notTime) {
			r.bidders = append(r.bidders, &bidder{seatedAgent: seated[i], quote: q})
		}
	}
}

// decide plays the game, with each slot as an agent of it.
func (r *round) decide() {
	var ready []float64
	for _, b := range r.bidders {
		for _, t := range b.quote.Ready[:min(len(b.quote.Ready), max(1, maxSlots/len(r.bidders)))] {
			r.slots, ready = append(r.slots, b), append(ready, t)
		}
	}
	lots, now := make([]tender.Lot, len(r.lots)), time.Now()
	for i, lot := range r.lots {
		lots[i] = tender.Lot{Deadline: lot.secondsLeft(now), Times: make([]float64, len(r.slots))}
		for slot, b := range r.slots {
			lots[i].Times[slot] = b.quote.Times[i]
		}
	}
	outcome := r.game.Play(lots, ready)
	bids := make([][]Bid, len(lots))
	for _, c := range outcome.Contracts {
		bids[c.Lot], ready[c.Agent] = r.bidsFor(lots[c.Lot], ready), c.End
	}
	// A machine has one queue for all its slots. In order of start, none starts later than planned.
	slices.SortStableFunc(outcome.Contracts, func(a, b tender.Contract) int { return cmp.Compare(a.Start, b.Start) })
	for _, c := range outcome.Contracts {
		b := r.slots[c.Agent]
		b.won = append(b.won, Contract{Lot: r.lots[c.Lot], Agent: b.Agent, Bids: bids[c.Lot]})
	}
	for _, rejection := range outcome.Rejections {
		r.rejections = append(r.rejections, Rejection{r.lots[rejection.Lot], r.explain(rejection, lots[rejection.Lot].Deadline)})
	}
}

// bidsFor returns the highest bids of the agents that can end a lot in time, their slots coming free as given.
func (r *round) bidsFor(lot tender.Lot, ready []float64) []Bid {
	var bids []Bid
	var last *bidder
	for slot, b := range r.slots {
		if seconds := lot.Times[slot]; b != last && ready[slot]+seconds <= lot.Deadline {
			bids, last = append(bids, Bid{b.Agent, min(tender.Bid(r.members, seconds), math.MaxFloat64), seconds}), b
		}
	}
	slices.SortStableFunc(bids, func(a, b Bid) int { return cmp.Compare(b.Value, a.Value) })
	return slices.Clone(bids[:min(len(bids), KeptBids)])
}

func (r *round) explain(rejection tender.Rejection, deadline float64) string {
	why := rejection.Reason.String()
	switch {
	case deadline <= 0:
		return "its deadline has passed"
	case len(r.bidders) == 0 && r.absence != nil:
		return fmt.Sprintf("no agent answered (%v)", r.absence)
	case rejection.End >= unknownWait && rejection.Reason == tender.Busy:
		why += " with work of unknown length"
	case rejection.Reason != tender.NoAgent:
		why += fmt.Sprintf(": it is due in %.1f s, and the nearest, %s, would end it in %.1f s", deadline, r.slots[rejection.Agent].Name, rejection.End)
	}
	if silent := r.members - len(r.bidders); silent > 0 {
		why += fmt.Sprintf(" (%d of %d agents did not answer)", silent, r.members)
	}
	return why
}

// award offers each winner its lots, and keeps those that it accepts in time.
func (r *round) award(ctx context.Context) {
	winners := slices.DeleteFunc(slices.Clone(r.bidders), func(b *bidder) bool { return len(b.won) == 0 })
	seatedAgents, ends := make([]*seatedAgent, len(winners)), make([][]float64, len(winners))
	for i, b := range winners {
		seatedAgents[i] = b.seatedAgent
	}
	// Each agent counts its seconds from a moment later than sent, against a time left that is also taken later. So an
	// end that it finds in time is also in time when settle counts it from sent.
	sent := time.Now()
	askAll(ctx, seatedAgents, func(ctx context.Context, i int, d *seatedAgent) {
		lots := make([]Lot, len(winners[i].won))
		for j, c := range winners[i].won {
			lots[j] = c.Lot
		}
		if send(d.stream, &Award{Lots: r.announcement(lots)}) == nil {
			ends[i] = d.await(ctx, func(a *Answer) bool { return a.GetRound() == r.round }).GetAcceptance().GetEnds()
		}
	})
	for i, b := range winners {
		if len(ends[i]) != len(b.won) {
			r.defaulters, ends[i] = append(r.defaulters, b.ID), slices.Repeat([]float64{math.Inf(1)}, len(b.won))
		}
		for j, c := range b.won {
			r.settle(c, sent, ends[i][j])
		}
	}
}

// settle records a contract that its agent plans to end that many seconds after it was sent, unless that is too late.
func (r *round) settle(c Contract, sent time.Time, seconds float64) {
	if isTime(seconds) && seconds < math.MaxInt64/2e9 {
		c.End = sent.Add(time.Duration(seconds * float64(time.Second)))
	}
	if !isTime(seconds) || !c.Due.IsZero() && (c.End.IsZero() || c.End.After(c.Due)) {
		r.declined = append(r.declined, c.Lot)
	} else {
		r.contracts = append(r.contracts, c)
	}
}
