package authority

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/record"
	"google.golang.org/protobuf/proto"
)

// A signature in one domain is worthless in any other.
const (
	entryDomain  = "orthant entry 1"
	deputyDomain = "orthant deputy 1"
)

// An ID names an entry, by the hash of its signer and its payload. It leaves out the envelope, which anyone can encode
// in another way to pass one entry off as many.
type ID [sha256.Size]byte

// IDFrom returns the zero ID for bytes of the wrong length.
func IDFrom(raw []byte) ID {
	if len(raw) != sha256.Size {
		return ID{}
	}
	return ID(raw)
}

// payload fits a message into libp2p's envelopes.
type payload struct {
	domain  string
	message proto.Message
}

func (p payload) Domain() string                   { return p.domain }
func (p payload) Codec() []byte                    { return []byte("/orthant") }
func (p payload) MarshalRecord() ([]byte, error)   { return proto.Marshal(p.message) }
func (p payload) UnmarshalRecord(raw []byte) error { return proto.Unmarshal(raw, p.message) }

func seal(key crypto.PrivKey, domain string, message proto.Message) ([]byte, error) {
	envelope, err := record.Seal(payload{domain, message}, key)
	if err != nil {
		return nil, err
	}
	return envelope.Marshal()
}

// An entry is an Entry that has been taken from its envelope.
type entry struct {
	*Entry
	id     ID
	signer peer.ID
	sealed []byte
	// issuer is the certificate of its signer, or nil for the fleet's first entry.
	issuer *entry
	// issued counts the entries of which it is the issuer.
	issued int
}

// openEntry parses an entry. It does not check the signature, which costs a hundred times as much: the caller must,
// before it takes a new entry from another peer.
func openEntry(sealed []byte) (*entry, error) {
	e := &entry{Entry: &Entry{}}
	envelope, err := record.UnmarshalEnvelope(sealed)
	if err == nil {
		err = proto.Unmarshal(envelope.RawPayload, e.Entry)
	}
	if err == nil {
		e.signer, err = peer.IDFromPublicKey(envelope.PublicKey)
	}
	if err == nil {
		// Encoding it again drops whatever was added outside the signature.
		e.sealed, err = envelope.Marshal()
	}
	if err == nil && (len(e.sealed) > maxRevocationSize || len(e.sealed) > maxCertificateSize && e.GetRevocation() == nil) {
		err = errors.New("it is too large")
	}
	if err != nil {
		return nil, fmt.Errorf("a certificate or revocation is malformed: %w", err)
	}
	e.id = sha256.Sum256(append([]byte(e.signer), envelope.RawPayload...))
	return e, nil
}

var errForged = errors.New("a certificate or revocation was altered: its signature does not match")

func (e *entry) checkSignature() error {
	if _, err := record.ConsumeTypedEnvelope(e.sealed, payload{entryDomain, &Entry{}}); err != nil {
		return errForged
	}
	return nil
}

// Deputize signs a note that makes a short-lived peer a deputy: one that connects in the name of a member's key.
func Deputize(key crypto.PrivKey, deputy peer.ID) ([]byte, error) {
	return seal(key, deputyDomain, &Deputy{Peer: string(deputy)})
}

// Principal returns the key in whose name a caller connects: its own, unless it is a deputy.
func Principal(caller peer.ID, deputy []byte) (peer.ID, error) {
	if len(deputy) == 0 {
		return caller, nil
	}
	named := &Deputy{}
	envelope, err := record.ConsumeTypedEnvelope(deputy, payload{deputyDomain, named})
	if err != nil || peer.ID(named.GetPeer()) != caller {
		return "", errors.New("the peer has no right to connect in the name that it gives")
	}
	return peer.IDFromPublicKey(envelope.PublicKey)
}
