package node

import (
	"errors"
	"os"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// upload sends inputs while listening, since a peer whose disk fills says so and stops reading.
func (d *draft) upload(x *exchange, missing *wire.Digests) error {
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		x.Await()
		_ = x.Stream.SetWriteDeadline(time.Now())
	}()
	err := base.SendInputs(x.Stream, missing, d.inputs, func(digest files.Digest) (*os.File, error) { return os.Open(d.sources[digest]) })
	if _, unreadable := errors.AsType[*base.UnreadableError](err); unreadable {
		x.Stream.Close()
		<-answered
		return invalid(err)
	}
	// Any other failure shows in the next reply.
	<-answered
	return nil
}
