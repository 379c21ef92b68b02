package spec

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const passDomain = "orthant pass 1\x00"

// SignPass lets a peer fetch the blobs of the job with that identity, from whoever honours the signer.
func SignPass(key crypto.PrivKey, identity string, bearer peer.ID) (*wire.Signed, error) {
	return sign(key, passDomain, &wire.Pass{Job: identity, Bearer: string(bearer)})
}

// OpenPass returns who has let a caller fetch a job's blobs.
func OpenPass(signed *wire.Signed, identity string, caller peer.ID) (signer peer.ID, err error) {
	pass := &wire.Pass{}
	if signer, err = verify(signed, passDomain, pass); err != nil {
		return "", fmt.Errorf("bad pass: %w", err)
	}
	if pass.GetJob() != identity || peer.ID(pass.GetBearer()) != caller {
		return "", errors.New("the pass was made for another job or peer")
	}
	return signer, nil
}
