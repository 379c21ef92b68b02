package servicenode

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// errStarved gives an attempt back unstarted, and is nobody's fault. The request manager lends it again once its files can be had.
var errStarved = errors.New("the files that it starts with could not be fetched")

// question is a message that waits for the request manager's answer. It is sent again after each greeting, since a broken link may
// have lost it.
type question struct {
	asks    *wire.FromNode
	answers func(*wire.ToNode) bool
	answer  chan *wire.ToNode
}

func (sn *Service) ask(ctx context.Context, t *tenant, asks *wire.FromNode, answers func(*wire.ToNode) bool) (*wire.ToNode, error) {
	q := &question{asks, answers, make(chan *wire.ToNode, 1)}
	sn.mu.Lock()
	t.questions = append(t.questions, q)
	t.link.Send(asks)
	sn.mu.Unlock()
	select {
	case answer := <-q.answer:
		return answer, nil
	case <-ctx.Done():
		sn.mu.Lock()
		defer sn.mu.Unlock()
		t.questions = slices.DeleteFunc(t.questions, func(other *question) bool { return other == q })
		return nil, ctx.Err()
	}
}

// answered and askAgain run under the service's lock.
func (t *tenant) answered(message *wire.ToNode) {
	t.questions = slices.DeleteFunc(t.questions, func(q *question) bool {
		answers := q.answers(message)
		if answers {
			q.answer <- message
		}
		return answers
	})
}

func (t *tenant) askAgain() {
	for _, q := range t.questions {
		t.link.Send(q.asks)
	}
}

// briefing asks the request manager which products and checkpoint an attempt starts with. It returns nil if its task has neither.
func (sn *Service) briefing(ctx context.Context, t *tenant, a job.Attempt) (*wire.Briefing, error) {
	g, attempt := t.GroupOf(a.Subtask), wire.PackAttempt(a)
	if !g.Briefed() {
		return nil, nil
	}
	answer, err := sn.ask(ctx, t, &wire.FromNode{Kind: &wire.FromNode_NeedsBriefing{NeedsBriefing: attempt}}, func(message *wire.ToNode) bool {
		return proto.Equal(message.GetBriefing().GetAttempt(), attempt)
	})
	briefing := answer.GetBriefing()
	if err == nil && (briefing.GetUnavailable() || g.TakesProducts() && len(briefing.GetVersions()) != len(g.Awaited)) {
		err = errStarved
	}
	return briefing, err
}

// catalogue lists the products of a task, as of a version.
func (sn *Service) catalogue(ctx context.Context, t *tenant, group int, version []byte) (shelves []*wire.Shelf, err error) {
	for g, next := &t.Groups[group], t.Groups[group].First; g.Holds(next); {
		asked := &wire.Catalogue{Group: uint32(group), First: uint32(next)}
		answer, err := sn.ask(ctx, t, &wire.FromNode{Kind: &wire.FromNode_NeedsCatalogue{NeedsCatalogue: asked}}, func(message *wire.ToNode) bool {
			page := message.GetCatalogue()
			return page != nil && page.GetGroup() == asked.GetGroup() && page.GetFirst() == asked.GetFirst()
		})
		if err != nil {
			return nil, err
		}
		page := answer.GetCatalogue()
		if !slices.Equal(page.GetVersion(), version) || int(page.GetNext()) <= next {
			return nil, errStarved
		}
		shelves, next = append(shelves, page.GetShelves()...), int(page.GetNext())
	}
	return shelves, nil
}
