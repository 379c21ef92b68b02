package federation

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/gossip"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/scheduler/tender"
)

// answerTime is how long an agent has to take its seat, to quote, or to accept.
const answerTime = 2 * time.Second

// An Agent is a member of the federation that a lookup found.
type Agent struct {
	peer.AddrInfo
	Name string
}

// An Ambassador holds the tenders of one task, one at a time. It is not safe for concurrent use.
type Ambassador struct {
	service *Service
	terms   Terms
	game    tender.Game
	topic   *gossip.Membership
	hall    uint64
	round   uint32
	seated  map[peer.ID]*seatedAgent
	// silent says when each agent last failed to quote.
	silent  map[peer.ID]time.Time
	readers sync.WaitGroup
}

// A seatedAgent is an agent that has taken its seat.
type seatedAgent struct {
	Agent
	stream  mesh.Stream
	answers chan *Answer // closed when the stream ends
	hangUp  func()
	gone    context.Context
}

// Ambassador joins the topic of the terms' federation, until Close.
func (s *Service) Ambassador(terms Terms, game tender.Game) (*Ambassador, error) {
	topic, err := s.join(terms.Federation)
	if err != nil {
		return nil, err
	}
	var hall [8]byte
	_, _ = rand.Read(hall[:]) // It never fails.
	return &Ambassador{
		service: s, terms: terms, game: game, topic: topic,
		hall: binary.LittleEndian.Uint64(hall[:]), seated: map[peer.ID]*seatedAgent{}, silent: map[peer.ID]time.Time{},
	}, nil
}

// Close frees the agents of the contracts that have not started. No Tender may be under way.
func (a *Ambassador) Close() {
	for _, d := range a.seated {
		d.hangUp()
	}
	a.readers.Wait()
	a.topic.Leave()
}

// summon seats the agents that have no seat. It returns all that have one, and why another has none.
func (a *Ambassador) summon(ctx context.Context, agents []Agent) (seated []*seatedAgent, absence error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	seatedAgents, failures := make([]*seatedAgent, len(agents)), make([]error, len(agents))
	var summoning sync.WaitGroup
	for i, agent := range agents {
		if seatedAgents[i] = a.seated[agent.ID]; seatedAgents[i] == nil || seatedAgents[i].gone.Err() != nil {
			summoning.Go(func() { seatedAgents[i], failures[i] = a.summonOne(ctx, agent) })
		}
	}
	summoning.Wait()
	for i, d := range seatedAgents {
		if d == nil {
			absence = fmt.Errorf("%s: %w", agents[i].Name, failures[i])
			continue
		}
		a.seated[d.ID], seated = d, append(seated, d)
	}
	return seated, absence
}

func (a *Ambassador) summonOne(ctx context.Context, agent Agent) (*seatedAgent, error) {
	stream, err := a.service.Mesh.Open(ctx, agent.AddrInfo, tenderProtocol)
	if err != nil {
		return nil, err
	}
	d := &seatedAgent{Agent: agent, stream: stream, answers: make(chan *Answer, 2)}
	var leave context.CancelFunc
	d.gone, leave = context.WithCancel(context.Background())
	d.hangUp = func() { leave(); stream.Close() }
	a.readers.Go(func() { defer d.hangUp(); receiveAll(d.gone, stream, d.answers) })

	err = send(stream, &Summons{
		Federation: a.terms.Federation, Hall: a.hall, Job: []byte(a.terms.Job), Submitter: []byte(a.terms.Submitter),
		Requirement: a.terms.Requirement.String(), InputBytes: a.terms.InputBytes,
	})
	if err == nil {
		switch answer := d.await(ctx, func(*Answer) bool { return true }); {
		case answer == nil:
			err = errors.New("it did not answer")
		case answer.GetRefusal() != "":
			err = fmt.Errorf("%.200s", answer.GetRefusal())
		default:
			// An announcement that is published before the two have met would not reach the agent.
			err = a.topic.Meet(ctx, agent.ID)
		}
	}
	if err != nil {
		d.hangUp()
		return nil, err
	}
	return d, nil
}

// await returns the first answer that is wanted, or nil if none comes in time.
func (d *seatedAgent) await(ctx context.Context, wanted func(*Answer) bool) *Answer {
	for {
		select {
		case answer, open := <-d.answers:
			if !open || wanted(answer) {
				return answer
			}
		case <-ctx.Done():
			return nil
		}
	}
}

// askAll runs ask for every seated agent at once, with answerTime to do it in.
func askAll(ctx context.Context, seatedAgents []*seatedAgent, ask func(context.Context, int, *seatedAgent)) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	var asking sync.WaitGroup
	for i, d := range seatedAgents {
		asking.Go(func() { ask(ctx, i, d) })
	}
	asking.Wait()
}
