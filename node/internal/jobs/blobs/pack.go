package blobs

import (
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	// leastPacked is the smallest body that is worth a try.
	leastPacked = 512
	// alwaysPacked is the largest body that is tried even within one machine. A small product is mostly the padding of its headers.
	alwaysPacked = 8 << 10
	// mostSkipped bounds the bodies that go untried after one that did not shrink.
	mostSkipped = 64
	// mostCoders bounds the memory that compression takes, however many streams there are.
	mostCoders = 4
)

// The options are valid, so neither fails.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(maxBody), zstd.WithEncoderCRC(false),
			zstd.WithAllLitEntropyCompression(true), zstd.WithLowerEncoderMem(true), zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), mostCoders)))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBody), zstd.WithDecoderConcurrency(min(runtime.GOMAXPROCS(0), mostCoders)))
		return d
	})
)

// A packer compresses the bodies of one stream. Each that does not shrink by an eighth doubles the number that it then skips.
type packer struct {
	on          bool
	skip, pause int
}

// pack compresses a body in place if that pays, and returns its new size.
func (p *packer) pack(body []byte) int {
	if !p.on && len(body) > alwaysPacked || len(body) < leastPacked {
		return len(body)
	}
	if p.skip > 0 {
		p.skip--
		return len(body)
	}
	buffer := frameBuffers.Get().(*frameBuffer)
	defer frameBuffers.Put(buffer)
	if packed := encoder().EncodeAll(body, buffer[:0]); len(packed) <= len(body)-len(body)/8 {
		p.pause = 0
		return copy(body, packed)
	}
	p.skip, p.pause = p.pause, min(max(2*p.pause, 1), mostSkipped)
	return len(body)
}

func unpack(packed, room []byte) ([]byte, error) { return decoder().DecodeAll(packed, room) }
