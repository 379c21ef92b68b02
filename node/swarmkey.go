package node

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/orthant/orthant/space/sheet"
)

const (
	swarmKeySize    = 32
	swarmKeyHeader  = "/key/swarm/psk/1.0.0/"
	maxSwarmKeyFile = 4096
)

// A SwarmKey is the secret that closes a fleet: only peers that hold it can
// connect. It is libp2p's pre-shared key, of 32 bytes.
type SwarmKey []byte

// NewSwarmKey returns a random key.
func NewSwarmKey() SwarmKey {
	key := make(SwarmKey, swarmKeySize)
	_, _ = rand.Read(key) // never fails
	return key
}

// File returns the key as the content of a libp2p swarm key file.
func (k SwarmKey) File() string {
	return fmt.Sprintf("%s\n/base16/\n%x\n", swarmKeyHeader, []byte(k))
}

// ReadSwarmKey reads a libp2p swarm key file in base16 or base64, whatever an
// editor did to its line endings, spaces and encoding. Text above the first
// line is ignored, and the 64 digits alone will do.
func ReadSwarmKey(r io.Reader) (SwarmKey, error) {
	text, err := io.ReadAll(io.LimitReader(sheet.Text(r), maxSwarmKeyFile+1))
	if err != nil {
		return nil, invalid(err)
	}
	if len(text) > maxSwarmKeyFile {
		return nil, invalidf("not a swarm key: it is over the limit of %d bytes; make one with `orthant keygen`", maxSwarmKeyFile)
	}
	key, err := decodeSwarmKey(strings.Fields(string(text)))
	if err != nil {
		return nil, invalidf("not a swarm key: %w; copy the whole file again, or make one with `orthant keygen`", err)
	}
	return key, nil
}

// decodeSwarmKey never quotes the file, which may be some other secret.
func decodeSwarmKey(words []string) (key SwarmKey, err error) {
	header := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, swarmKeyHeader) })
	encoding := "/base16/"
	switch {
	case len(words) == 0:
		return nil, errors.New("it is empty, so the key is missing")
	case len(words) == 1 && looksLikeToken(words[0]):
		return nil, errors.New("it holds a token, which goes with --join")
	case header < 0 && (len(words) != 1 || len(words[0]) != hex.EncodedLen(swarmKeySize)):
		return nil, fmt.Errorf("the line %s is missing", swarmKeyHeader)
	case header >= 0 && len(words) < header+3:
		return nil, fmt.Errorf("%s must be followed by the line /base16/ and the key", swarmKeyHeader)
	case header >= 0:
		encoding, words = strings.ToLower(words[header+1]), words[header+2:]
	}
	switch digits := strings.Join(words, ""); encoding {
	case "/base16/":
		key, err = hex.DecodeString(digits)
	case "/base64/":
		key, err = base64.StdEncoding.DecodeString(digits)
	default:
		return nil, fmt.Errorf("the line after %s is not /base16/ or /base64/", swarmKeyHeader)
	}
	if err != nil || len(key) != swarmKeySize {
		return nil, fmt.Errorf("the key line does not hold %d bytes in %s", swarmKeySize, strings.Trim(encoding, "/"))
	}
	return key, nil
}
