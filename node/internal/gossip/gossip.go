// Package gossip runs GossipSub between the peers that share a topic, and nowhere else. Left to
// itself GossipSub opens two streams on every connection, which would be most of what an idle peer
// costs. Here it starts with the first topic, and knows only the peers that it is introduced to.
//
// Members find each other by lookup and keep a stream of their own open, which holds the
// connection. Once both have joined, each calls Meet.
package gossip

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

const (
	// MaxMessage bounds a message, in bytes. GossipSub drops one near its own limit in silence.
	MaxMessage = 128 << 10
	// queueSize replaces GossipSub's queues of 32, which lose the tail of a burst in silence.
	queueSize = 1024
	// longestPause is the most time between two looks for a member that is being met.
	longestPause = 100 * time.Millisecond

	gossipProtocol protocol.ID = "/orthant/gossipsub/1"
)

// ErrClosed is returned once the router has been closed.
var ErrClosed = errors.New("gossip has stopped")

// A Topic says how to treat its messages. The author of each has signed it.
type Topic struct {
	Name string
	// Valid reports whether a message is well formed. No other is delivered or passed on.
	Valid func(data []byte) bool
	// Deliver takes one message at a time, this peer's own included. It must not block.
	Deliver func(author peer.ID, data []byte)
}

// A Router is one peer's part in GossipSub. Its methods may be called from any goroutine.
type Router struct {
	host    host.Host
	ctx     context.Context
	cancel  context.CancelFunc
	readers sync.WaitGroup

	mu     sync.Mutex
	view   *view
	pubsub *pubsub.PubSub
	joined map[string]*Membership
}

// New returns a router that costs nothing until Join.
func New(h host.Host) *Router {
	r := &Router{host: h, joined: map[string]*Membership{}}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// Close stops GossipSub, and waits for deliveries to end.
func (r *Router) Close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.readers.Wait()
}

func (r *Router) start() (err error) {
	if r.ctx.Err() != nil {
		return ErrClosed
	}
	if r.pubsub != nil {
		return nil
	}
	if r.view, err = newView(r.host); err != nil {
		return err
	}
	features := func(feature pubsub.GossipSubFeature, _ protocol.ID) bool {
		return pubsub.GossipSubDefaultFeatures(feature, pubsub.GossipSubID_v12)
	}
	r.pubsub, err = pubsub.NewGossipSub(r.ctx, r.view,
		pubsub.WithGossipSubProtocols([]protocol.ID{gossipProtocol}, features),
		// An author sends to every member that it has met, so nothing waits for a mesh to form.
		pubsub.WithFloodPublish(true),
		pubsub.WithPeerOutboundQueueSize(queueSize),
		pubsub.WithValidateQueueSize(queueSize),
		// Room for a message with its signature, and for control messages beside it.
		pubsub.WithMaxMessageSize(2*MaxMessage),
		pubsub.WithSubscriptionFilter(topicLimit{connected: r.connected, named: map[peer.ID]map[string]bool{}}),
		pubsub.WithLogger(slog.New(slog.DiscardHandler)),
	)
	return err
}

func (r *Router) connected(id peer.ID) bool { return len(r.host.Network().ConnsToPeer(id)) > 0 }

// A Membership is a peer's place on one topic.
type Membership struct {
	router       *Router
	topic        *pubsub.Topic
	subscription *pubsub.Subscription
	users        int // guarded by router.mu
}

// Join subscribes to a topic until a matching Leave. Joins of one name share the first one's Topic.
func (r *Router) Join(t Topic) (*Membership, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.start(); err != nil {
		return nil, err
	}
	m := r.joined[t.Name]
	if m == nil {
		valid := func(_ context.Context, _ peer.ID, message *pubsub.Message) bool {
			return len(message.Data) <= MaxMessage && t.Valid(message.Data)
		}
		if err := r.pubsub.RegisterTopicValidator(t.Name, valid, pubsub.WithValidatorInline(true)); err != nil {
			return nil, err
		}
		topic, err := r.pubsub.Join(t.Name)
		if err != nil {
			return nil, errors.Join(err, r.pubsub.UnregisterTopicValidator(t.Name))
		}
		// GossipSub refuses a second handle on a topic, so this one is kept for later joins.
		m = &Membership{router: r, topic: topic}
		r.joined[t.Name] = m
	}
	if m.users == 0 {
		subscription, err := m.topic.Subscribe(pubsub.WithBufferSize(queueSize))
		if err != nil {
			return nil, err
		}
		m.subscription = subscription
		r.readers.Go(func() { deliver(r.ctx, subscription, t) })
	}
	m.users++
	return m, nil
}

func deliver(ctx context.Context, subscription *pubsub.Subscription, t Topic) {
	for {
		message, err := subscription.Next(ctx)
		if err != nil {
			return
		}
		t.Deliver(message.GetFrom(), message.Data)
	}
}

// Leave undoes one Join.
func (m *Membership) Leave() {
	m.router.mu.Lock()
	defer m.router.mu.Unlock()
	if m.users--; m.users == 0 {
		m.subscription.Cancel()
	}
}

// Meet introduces a connected peer that has joined the topic to GossipSub, and waits until that peer has done the same.
// From then on each hears what the other publishes. A message that is published earlier may be lost.
func (m *Membership) Meet(ctx context.Context, id peer.ID) error {
	if id == m.router.host.ID() {
		return nil
	}
	// GossipSub does not signal when it is ready to send to a member, and misses an introduction that comes just as it
	// starts. So this polls, and introduces again.
	for pause := time.Millisecond; !slices.Contains(m.topic.ListPeers(), id); pause = min(2*pause, longestPause) {
		if err := m.router.view.introduce(id); err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-m.router.ctx.Done():
			return ErrClosed
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s to join %s: %w", id, m.topic, ctx.Err())
		}
	}
	return nil
}

// Publish sends a message to the topic. A member that is cut off misses it, and no error says so.
func (m *Membership) Publish(ctx context.Context, data []byte) error {
	if len(data) > MaxMessage {
		return fmt.Errorf("a message of %d bytes is over the gossip limit of %d", len(data), MaxMessage)
	}
	return m.topic.Publish(ctx, data)
}
