package rpc

import (
	"bytes"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/orthant/orthant/node/internal/mesh"
)

func TestASlowReplyIsNotTakenForSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer near.Close()
		go func() {
			var frame bytes.Buffer
			_ = mesh.WriteFrame(&frame, []byte(`{"response":"slow"}`))
			for frame.Len() > 0 {
				time.Sleep(time.Second)
				_, _ = far.Write(frame.Next(1))
			}
		}()
		x := JSON[string, string]("/test").Replies(near)
		x.Silence = 2 * time.Second
		if reply, _, err := x.Next(); reply != "slow" {
			t.Fatalf("got %q, %v", reply, err)
		}
		began := time.Now()
		if _, _, err := x.Next(); !errors.Is(err, ErrUnreachable) || time.Since(began) != x.Silence {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}
