package spec

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// A signature over one kind of message is worthless for any other.
const (
	jobDomain        = "orthant job 1\x00"
	grantDomain      = "orthant grant 1\x00"
	delegationDomain = "orthant delegation 1\x00"
	rosterDomain     = "orthant roster 1\x00"
)

const (
	// grantLasts only has to cover the opening of a session.
	grantLasts = time.Hour
	// clockAllowance is how far wall clocks may differ. Nothing else compares them.
	clockAllowance = 24 * time.Hour
)

// errBadSignature means that a message is not what its signer wrote.
var errBadSignature = errors.New("the signature does not match: it was altered on the way")

func sign(key crypto.PrivKey, domain string, message proto.Message) (*wire.Signed, error) {
	body, err := proto.Marshal(message)
	if err != nil {
		return nil, err
	}
	publicKey, err := crypto.MarshalPublicKey(key.GetPublic())
	if err != nil {
		return nil, err
	}
	signature, err := key.Sign(append([]byte(domain), body...))
	return &wire.Signed{Body: body, PublicKey: publicKey, Signature: signature}, err
}

// Signer returns who claims to have signed a message. It costs little, and proves nothing.
func Signer(signed *wire.Signed) (peer.ID, error) {
	_, id, err := signerKey(signed)
	return id, err
}

func signerKey(signed *wire.Signed) (crypto.PubKey, peer.ID, error) {
	key, err := crypto.UnmarshalPublicKey(signed.GetPublicKey())
	if err != nil {
		return nil, "", fmt.Errorf("the signer's key is malformed: %w", err)
	}
	id, err := peer.IDFromPublicKey(key)
	return key, id, err
}

func verify(signed *wire.Signed, domain string, message proto.Message) (signer peer.ID, err error) {
	key, signer, err := signerKey(signed)
	if err != nil {
		return "", err
	}
	if valid, _ := key.Verify(append([]byte(domain), signed.GetBody()...), signed.GetSignature()); !valid {
		return "", errBadSignature
	}
	return signer, proto.Unmarshal(signed.GetBody(), message)
}

// Sign makes a completed draft the submitter's job.
func Sign(submitter crypto.PrivKey, draft *wire.Job, annex *wire.Annex) (*Job, error) {
	signed, err := sign(submitter, jobDomain, draft)
	if err != nil {
		return nil, err
	}
	j, err := Open(signed, annex)
	if err == nil && len(annex.GetCuts()) == 0 {
		j.keepWholeIfVaried()
	}
	return j, err
}

// HandTo signs the job again, for another request manager.
func (j *Job) HandTo(submitter crypto.PrivKey, requestManager peer.ID) (*Job, error) {
	draft := proto.CloneOf(j.message)
	draft.RequestManager = string(requestManager)
	return Sign(submitter, draft, j.Annex)
}

// Open checks a signed job, and its annex, which may be nil.
func Open(signed *wire.Signed, annex *wire.Annex) (*Job, error) {
	if err := CheckSize(len(signed.GetBody())); err != nil {
		return nil, err
	}
	message := &wire.Job{}
	submitter, err := verify(signed, jobDomain, message)
	switch lowest, because := lowestFormat(message); {
	case err != nil:
		return nil, fmt.Errorf("bad job: %w", err)
	case message.GetVersion() < firstFormat || message.GetVersion() > wire.Edition:
		return nil, fmt.Errorf("the job has format version %d, and this release knows versions %d to %d", message.GetVersion(), firstFormat, wire.Edition)
	case message.GetVersion() < lowest:
		// Peers of different releases would run it differently.
		return nil, fmt.Errorf("the job has %s, which its format version %d cannot say", because, message.GetVersion())
	case !IDPattern.MatchString(message.GetId()):
		return nil, fmt.Errorf("%.40q is not a job ID", message.GetId())
	}
	j, err := arrange(message, annex, func(text string) (space.Requirement, error) { return space.ParseRequirement(text, nil) })
	if err != nil {
		return nil, err
	}
	// The key is hashed too, so that no one can sign the same bytes and pass for this job.
	hash := sha256.Sum256(append([]byte(submitter), signed.GetBody()...))
	j.Signed, j.Submitter, j.Hash = signed, submitter, job.Key(hash[:])
	return j, nil
}

// CheckSize refuses an encoded job that is too large.
func CheckSize(bytes int) error {
	if bytes > wire.MaxJobSize {
		return fmt.Errorf("the job's commands, items and list of inputs are over the limit of %d MiB; split it", wire.MaxJobSize>>20)
	}
	return nil
}

// Grant lets a manager open one session with a node.
type Grant struct {
	job.Session
	Manager, Node peer.ID
}

// SignGrant signs a grant as the request manager.
func SignGrant(requestManager crypto.PrivKey, g Grant, now time.Time) (*wire.Signed, error) {
	return sign(requestManager, grantDomain, &wire.Grant{
		JobHash: []byte(g.Job), Task: uint32(g.Task), Epoch: g.Epoch,
		Manager: string(g.Manager), Node: string(g.Node), ExpiresUnix: now.Add(grantLasts).Unix(),
	})
}

// OpenGrant checks a grant's signature and expiry.
func OpenGrant(signed *wire.Signed, now time.Time) (g Grant, signer peer.ID, err error) {
	message := &wire.Grant{}
	if signer, err = verify(signed, grantDomain, message); err != nil {
		return g, "", fmt.Errorf("bad grant: %w", err)
	}
	if now.Add(-clockAllowance).Unix() > message.GetExpiresUnix() {
		return g, "", errors.New("the grant has expired, or the clocks of two machines differ by more than a day")
	}
	return Grant{
		Session: job.Session{Job: job.Key(message.GetJobHash()), Task: int(message.GetTask()), Epoch: message.GetEpoch()},
		Manager: peer.ID(message.GetManager()), Node: peer.ID(message.GetNode()),
	}, signer, nil
}

// Delegate lets a peer act for the submitter at one request manager.
func Delegate(submitter crypto.PrivKey, delegate, requestManager peer.ID) (*wire.Signed, error) {
	return sign(submitter, delegationDomain, &wire.Delegation{Delegate: string(delegate), RequestManager: string(requestManager)})
}

// OpenDelegation returns the submitter for whom a caller acts.
func OpenDelegation(signed *wire.Signed, caller, requestManager peer.ID) (submitter peer.ID, err error) {
	message := &wire.Delegation{}
	if submitter, err = verify(signed, delegationDomain, message); err != nil {
		return "", fmt.Errorf("bad delegation: %w", err)
	}
	if peer.ID(message.GetDelegate()) != caller || peer.ID(message.GetRequestManager()) != requestManager {
		return "", errors.New("the delegation was made for other peers")
	}
	return submitter, nil
}
