// Package federation holds live tenders. An ambassador summons the agents that a lookup found in
// one federation, and announces subtasks on the federation's GossipSub topic by size and deadline,
// never by command. Each agent answers it directly, from its own queue.
//
// One announcement carries many lots, and an agent answers once for all of them, with its time for
// each and when its slots come free. That settles what it would bid in every round, so the
// ambassador plays the rounds out with package tender, as an offline plan does. A contract
// stands only once the agent has checked it against its queue, which other tenders also fill.
package federation

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/gossip"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/scheduler"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

const (
	// MaxLots is the most subtasks in one tender.
	MaxLots = 2048
	// MaxSeats is how many ambassadors an agent serves at once.
	MaxSeats = 1024
	// maxSeatsPerPeer leaves room for others. It has a seat for each task of the largest job,
	// since a subtask that no agent will sit for fails.
	maxSeatsPerPeer = MaxSeats / 4
	// maxContracts is the longest queue that an agent takes on.
	maxContracts = 16384

	// streamTimeout bounds the first message of a stream, an agent's wait to meet its ambassador, and any write.
	streamTimeout = 10 * time.Second
)

const tenderProtocol protocol.ID = "/orthant/tender/1"

const topicPrefix = "orthant/1/federation/"

// Terms are what all the tenders of one task have in common.
type Terms struct {
	Federation  string
	Job         job.Key
	Submitter   peer.ID
	Requirement space.Requirement
	InputBytes  float64
}

// Config describes the local peer.
type Config struct {
	Mesh   *mesh.Mesh
	Gossip *gossip.Router
	// Federation is the one in which the peer is an agent.
	Federation string
	// Offer says how the machine would serve a task now, or why it would not.
	Offer func(Terms) (job.Machine, error)
	// Entrusts, if set, reports whether an ambassador may hold tenders for a submitter.
	Entrusts func(ambassador, submitter peer.ID) bool
}

// A Service is one peer's part in tenders, as an agent and as an ambassador. It runs nothing until summoned.
type Service struct {
	Config

	mu    sync.Mutex
	seats map[seatKey]*seat
	queue queue
}

// New starts taking summonses. Closing the mesh ends them.
func New(config Config) *Service {
	s := &Service{Config: config, seats: map[seatKey]*seat{}}
	s.Mesh.Handle(tenderProtocol, s.serveAmbassador)
	return s
}

func (s *Service) join(federation string) (*gossip.Membership, error) {
	return s.Gossip.Join(gossip.Topic{
		Name:    topicPrefix + federation,
		Valid:   func(data []byte) bool { _, ok := parseAnnouncement(data); return ok },
		Deliver: s.hear,
	})
}

func parseAnnouncement(data []byte) (*Announcement, bool) {
	a := new(Announcement)
	return a, proto.Unmarshal(data, a) == nil && a.valid()
}

func (a *Announcement) valid() bool {
	lots := len(a.GetSubtasks())
	if a.GetRound() == 0 || lots > MaxLots || len(a.GetWork()) != lots || len(a.GetDeadlines()) != lots {
		return false
	}
	for i, work := range a.GetWork() {
		if !isTime(work) || math.IsNaN(a.Deadlines[i]) {
			return false
		}
	}
	return true
}

func isTime(seconds float64) bool { return seconds >= 0 && seconds <= scheduler.MaxTime }

func send(stream mesh.Stream, message proto.Message) error {
	_ = stream.SetWriteDeadline(time.Now().Add(streamTimeout))
	return mesh.Send(stream, message)
}

// receiveAll passes on a stream's messages until it fails or ctx ends, and then closes the channel.
func receiveAll[M any, P interface {
	*M
	proto.Message
}](ctx context.Context, stream mesh.Stream, to chan<- P) {
	defer close(to)
	_ = stream.SetReadDeadline(time.Time{})
	for {
		message := P(new(M))
		if mesh.Receive(stream, message, gossip.MaxMessage) != nil {
			return
		}
		select {
		case to <- message:
		case <-ctx.Done():
			return
		}
	}
}
