package node

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/joining"
	"github.com/orthant/orthant/node/internal/mesh"
)

// socketPatience is how long the folder's peer may take to accept a call, when the job has other keepers to turn to.
const socketPatience = 2 * time.Second

// A line carries the calls of one command about one job. They go through the client's peer. If that is in another
// process and stops answering, they go to the job's other keepers, through a visitor that acts for the state folder.
type line struct {
	client *Client
	// keepers are those of the last summary.
	keepers []*wire.Peer

	// key and fleet are as readFolder found them. With no key there is no visitor.
	key         crypto.PrivKey
	fleet       joining.Memory
	certificate *joining.Certificate
	folderRead  bool

	visitor  *Node
	visiting bool
}

func (c *Client) openLine() *line { return &line{client: c} }

// readFolder is put off until it may be of use, which it never is for a short job.
func (l *line) readFolder() {
	folder := l.client.folder
	if l.folderRead || folder == "" || !folder.HasIdentity() {
		return
	}
	l.folderRead = true
	if s, fleet, err := openMemory(Config{Dir: string(folder)}); err == nil {
		l.fleet = fleet
		l.certificate, _ = s.way.Certificate()
		l.key, _ = folder.Identity() // The command then depends on the peer, which has the key.
	}
}

func (l *line) close() {
	if l.visitor != nil {
		_ = l.visitor.Close()
		os.RemoveAll(l.visitor.settings.Dir)
	}
}

// note learns from a summary who keeps the job.
func (l *line) note(summary *wire.Summary) {
	if len(summary.GetKeepers()) > 0 {
		l.keepers = summary.KeeperPeers()
	}
	if len(l.keepers) > 1 {
		// Later the folder may have gone with its peer.
		l.readFolder()
	}
}

func (l *line) canVisit() bool {
	return l.key != nil && slices.ContainsFunc(l.keepers, func(k *wire.Peer) bool { return peer.ID(k.GetId()) != l.fleet.ID })
}

// ask is Client.ask. A call that got no reply is made again the other way, so the request must be one that can be repeated.
func (l *line) ask(ctx context.Context, request *wire.Request, handle func(*wire.Exchange, *wire.Reply) error) error {
	request.Keepers = l.keepers
	replied := false
	take := func(x *wire.Exchange, reply *wire.Reply) error {
		replied = replied || reply.GetHeartbeat() == nil
		return handle(x, reply)
	}
	err := l.way().ask(ctx, request, take)
	if l.changeWay(ctx, err) && !replied {
		err = l.way().ask(ctx, request, take)
	}
	return err
}

func (l *line) way() *Client {
	switch {
	case l.visiting:
		return l.visitor.Client
	case l.canVisit():
		return &Client{open: l.openPromptly}
	}
	return l.client
}

func (l *line) openPromptly(ctx context.Context, p protocol.ID) (mesh.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, socketPatience)
	defer cancel()
	stream, err := l.client.open(ctx, p)
	if err == nil {
		// It may freeze before its first heartbeat.
		_ = stream.SetReadDeadline(time.Now().Add(wire.Silence))
	}
	return stream, err
}

// changeWay turns to the visitor if the folder's peer has fallen silent, and back if the visitor fails and that peer has returned.
func (l *line) changeWay(ctx context.Context, err error) bool {
	_, said := errors.AsType[*wire.Fault](err)
	if !errors.Is(err, ErrUnreachable) || ctx.Err() != nil {
		return false
	}
	switch l.readFolder(); {
	case !l.canVisit():
		return false
	case l.visiting:
		stream, silent := l.openPromptly(ctx, wire.ControlProtocol)
		if l.visiting = silent != nil; !l.visiting {
			stream.Close()
		}
		return !l.visiting
	case said:
		return false
	}
	if l.visitor == nil {
		l.visitor, _ = l.startVisitor(ctx) // The peer's silence is the cause to show, and this is tried again.
	}
	l.visiting = l.visitor != nil
	return l.visiting
}

// startVisitor gives it an empty folder. A frozen peer still holds the records in the real one, and one that was deleted must stay so.
func (l *line) startVisitor(ctx context.Context) (*Node, error) {
	dir, err := os.MkdirTemp("", "orthant-")
	if err != nil {
		return nil, err
	}
	var keepers []peer.AddrInfo
	for _, keeper := range l.keepers {
		keepers = append(keepers, keeper.AddrInfo())
	}
	lazy := settings{Config: Config{Dir: dir, Transient: true, Lazy: true, Trust: address.IDTexts(l.fleet.Trust), ownerKey: l.key, certificate: l.certificate}}
	visitor, err := start(ctx, lazy.visiting(l.fleet.SwarmKey, l.fleet.Others(keepers...)), roleVisitor, nil)
	if err != nil {
		os.RemoveAll(dir)
	}
	return visitor, err
}
