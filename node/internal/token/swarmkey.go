package token

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/space/sheet"
)

// KeySize is the length of a swarm key in bytes.
const KeySize = 32

const (
	keyHeader  = "/key/swarm/psk/1.0.0/"
	maxKeyFile = 4096
)

// NewKey returns a random swarm key.
func NewKey() []byte {
	key := make([]byte, KeySize)
	_, _ = rand.Read(key) // never fails
	return key
}

// KeyFile returns the content of a libp2p swarm key file.
func KeyFile(key []byte) string { return fmt.Sprintf("%s\n/base16/\n%x\n", keyHeader, key) }

// ReadKey reads a swarm key file as people save it.
func ReadKey(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(sheet.Text(r), maxKeyFile+1))
	if err != nil {
		return nil, rpc.Invalid(err)
	}
	if len(text) > maxKeyFile {
		return nil, rpc.Invalidf("not a swarm key: it is over the limit of %d bytes; make one with `orthant keygen`", maxKeyFile)
	}
	key, err := decodeKey(strings.Fields(string(text)))
	if err != nil {
		return nil, rpc.Invalidf("not a swarm key: %w; copy the whole file again, or make one with `orthant keygen`", err)
	}
	return key, nil
}

// decodeKey never quotes the file, which may be some other secret.
func decodeKey(words []string) (key []byte, err error) {
	header := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, keyHeader) })
	encoding := "/base16/"
	switch {
	case len(words) == 0:
		return nil, errors.New("it is empty, so the key is missing")
	case len(words) == 1 && looksLike(words[0]):
		return nil, errors.New("it holds a token, which goes with --join")
	case header < 0 && (len(words) != 1 || len(words[0]) != hex.EncodedLen(KeySize)):
		return nil, fmt.Errorf("the line %s is missing", keyHeader)
	case header >= 0 && len(words) < header+3:
		return nil, fmt.Errorf("%s must be followed by the line /base16/ and the key", keyHeader)
	case header >= 0:
		encoding, words = strings.ToLower(words[header+1]), words[header+2:]
	}
	switch digits := strings.Join(words, ""); encoding {
	case "/base16/":
		key, err = hex.DecodeString(digits)
	case "/base64/":
		key, err = base64.StdEncoding.DecodeString(digits)
	default:
		return nil, fmt.Errorf("the line after %s is not /base16/ or /base64/", keyHeader)
	}
	if err != nil || len(key) != KeySize {
		return nil, fmt.Errorf("the key line does not hold %d bytes in %s", KeySize, strings.Trim(encoding, "/"))
	}
	return key, nil
}
