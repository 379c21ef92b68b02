package post

import (
	"bytes"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

type recordedMail struct {
	mesh.Stream
	sent bytes.Buffer
}

func (m *recordedMail) Read(into []byte) (int, error) { return m.sent.Read(into) }

func TestOnlyAKeepersMailMayUnpackToALargeMessage(t *testing.T) {
	for fromKeeper, want := range map[bool]int{false: 1, true: 2} {
		mail, delivered := &recordedMail{}, 0
		for _, size := range []int{leastPacked, 4 * wire.MaxSmallMessage} {
			if err := mesh.Send(&mail.sent, &wire.Envelope{Job: "0123456789ab", PackedRaft: s2.Encode(nil, make([]byte, size))}); err != nil {
				t.Fatal(err)
			}
		}
		if ServeMail(mail, func(*wire.Envelope) bool { delivered++; return fromKeeper }); delivered != want {
			t.Errorf("from a keeper: %v; %d were delivered, want %d", fromKeeper, delivered, want)
		}
	}
}
