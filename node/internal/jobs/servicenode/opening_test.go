package servicenode

import (
	"bytes"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/mesh/meshtest"
)

func idleService(t *testing.T) *Service {
	return &Service{peer: &tier.Peer{Mesh: meshtest.New(t), Log: slog.New(slog.DiscardHandler)}}
}

// answerTo sends an unsigned first message, with its last byte late. Any answer shows that it was read.
func answerTo(handler mesh.Handler, first proto.Message, late time.Duration) (*wire.Answer, error) {
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		defer far.Close()
		handler("caller", far)
	}()
	var frame bytes.Buffer
	_ = mesh.Send(&frame, first)
	_, _ = near.Write(frame.Next(frame.Len() - 1))
	time.Sleep(late)
	_, _ = near.Write(frame.Bytes())
	answer := &wire.Answer{}
	return answer, wire.ReceiveFirst(near, answer, wire.MaxSmallMessage)
}

func TestAJobHasALimitedTimeToArrive(t *testing.T) {
	sn := idleService(t)
	synctest.Test(t, func(t *testing.T) {
		greeting := &wire.Greeting{Epoch: 1}
		if _, err := answerTo(sn.serveRequestManager, greeting, 10*time.Second-time.Millisecond); err != nil {
			t.Errorf("just in time: %v", err)
		}
		_, err := answerTo(sn.serveRequestManager, greeting, 10*time.Second+time.Millisecond)
		if err == nil || wire.WaitingFor(err).GetReason() != wire.Waiting_UNREACHABLE {
			t.Errorf("just too late: %v", err)
		}
	})
}

func TestAMessageThatCannotHoldAJobIsReadUpToTheSmallLimit(t *testing.T) {
	sn := idleService(t)
	for size, answered := range map[int]bool{1 << 20: true, 1<<20 + 1: false} {
		grant := &wire.Signed{Body: make([]byte, size)}
		grant.Body = grant.Body[proto.Size(grant)-size:]
		if _, err := answerTo(sn.serveManager, grant, 0); (err == nil) != answered {
			t.Errorf("%d bytes: %v", proto.Size(grant), err)
		}
	}
}

func TestAGreetingIsReadUpToTheLimit(t *testing.T) {
	sn := idleService(t)
	synctest.Test(t, func(t *testing.T) {
		greeting := &wire.Greeting{Job: &wire.Signed{Body: make([]byte, wire.MaxMessage)}}
		greeting.Job.Body = greeting.Job.Body[proto.Size(greeting)-wire.MaxMessage:]
		answer, err := answerTo(sn.serveRequestManager, greeting, 0)
		if proto.Size(greeting) != wire.MaxMessage || err != nil || strings.Contains(answer.GetRefusal().GetDetail(), "limit") {
			t.Errorf("%d bytes got %v, %v", proto.Size(greeting), answer, err)
		}
	})
}
