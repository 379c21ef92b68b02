package control

import (
	"log/slog"
	"net"
	"testing"
	"testing/synctest"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/mesh/meshtest"
)

func TestARequestIsReadUpToTheLimit(t *testing.T) {
	self := &tier.Peer{Mesh: meshtest.New(t), Log: slog.New(slog.DiscardHandler)}
	request := &wire.Request{Delegation: &wire.Signed{Body: make([]byte, wire.MaxMessage)}, Kind: &wire.Request_List{}}
	request.Delegation.Body = request.Delegation.Body[proto.Size(request)-wire.MaxMessage:]
	synctest.Test(t, func(t *testing.T) {
		s := &server{config: Config{Folder: store.Folder(t.TempDir())}, peer: self}
		near, far := net.Pipe()
		defer near.Close()
		go wire.Control.Handler(t.Context(), self.Mesh, s.answer)(self.Mesh.ID(), far)
		reply := &wire.Reply{}
		err := mesh.Send(near, request)
		if err == nil {
			err = mesh.Receive(near, reply, wire.MaxMessage)
		}
		if proto.Size(request) != wire.MaxMessage || reply.GetDone() == nil {
			t.Errorf("a request of %d bytes got %v, %v", proto.Size(request), reply, err)
		}
	})
}
