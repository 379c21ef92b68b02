package wire

import (
	"bufio"
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhatFollowsAnyPrefixMakesTheSendersArchive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 1))
		for range 2000 {
			archive := []byte("s")
			for range random.IntN(20) {
				archive = append(archive, byte(random.IntN(3)))
			}
			held := slices.Concat(archive, []byte("more"))[:1+random.IntN(len(archive)+2)]
			if random.IntN(3) == 0 {
				held[random.IntN(len(held))]++
			}
			have, sent := &Prefix{}, &bytes.Buffer{}
			_, _ = have.Write(held)
			err := have.SendAfter(sent, func(to io.Writer) error {
				for piece := range slices.Chunk(archive, 1+random.IntN(5)) {
					time.Sleep(HeartbeatEvery)
					if _, err := to.Write(piece); err != nil {
						return err
					}
				}
				return nil
			})
			if len(held) > 5 && len(archive) > 5 && sent.Bytes()[0] != markChecking {
				t.Fatalf("a slow sender began with %q", sent)
			}
			answer := bufio.NewReader(sent)
			continues, unread := Continues(answer)
			got, _ := io.ReadAll(answer)
			if continues {
				got = append(held, got...)
			}
			agrees := bytes.HasPrefix(archive, held)
			if err != nil || unread != nil || !bytes.Equal(got, archive) || continues != agrees || have.Begins(bytes.NewReader(archive)) != agrees {
				t.Fatalf("%q after %q gave %q (%v, %v, %v)", archive, held, got, continues, err, unread)
			}
		}
	})
}
