package request

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/scheduler/job"
)

const repeatGivenUpEvery = 2 * time.Second

// GiveUp stops trying when the node would have killed its paused commands by itself.
func (f *fleet) GiveUp(node *wire.Peer, notice *wire.GivenUp, wait time.Duration) {
	// The goroutine must not keep the job in memory.
	p, lasting := f.peer, f.lasting
	request := &wire.FileRequest{JobHash: []byte(f.job.Hash), Edition: wire.Edition, Kind: &wire.FileRequest_GivenUp{GivenUp: notice}}
	lasting.Go(func() {
		ctx, cancel := context.WithTimeout(lasting.Context(), wait+job.MaxPause)
		defer cancel()
		for routine.Sleep(ctx, wait) && !deliver(ctx, p, node, request) {
			wait = repeatGivenUpEvery
		}
	})
}

// deliver reports whether there is no need to try again. A node that does not know the job, or the request, just closes the stream.
func deliver(ctx context.Context, p *tier.Peer, node *wire.Peer, request *wire.FileRequest) bool {
	stream, err := p.Open(ctx, node.AddrInfo(), wire.FilesProtocol, request)
	if err != nil {
		return errors.Is(err, mesh.ErrRefused)
	}
	defer stream.Close()
	err = wire.ReceiveFirst(stream, &wire.Nothing{}, wire.MaxSmallMessage)
	return err == nil || errors.Is(err, io.EOF)
}
