package token

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/pnet"
	"golang.org/x/text/encoding/unicode"

	"github.com/orthant/orthant/node/internal/rpc"
)

func TestSwarmKeyAsPeopleSaveIt(t *testing.T) {
	key := NewKey()
	file := KeyFile(key)
	if theirs, err := pnet.DecodeV1PSK(strings.NewReader(file)); err != nil || !bytes.Equal(theirs, key) {
		t.Fatalf("libp2p reads it as %x, %v", theirs, err)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	for name, text := range map[string]string{
		"clean":           file,
		"CRLF":            strings.ReplaceAll(file, "\n", "\r\n"),
		"byte-order mark": "\ufeff" + file,
		"UTF-16":          utf16,
		"upper case":      strings.ToUpper(file),
		"blank lines":     "\n" + strings.ReplaceAll(file, "\n", " \n\n\t"),
		"one line":        strings.ReplaceAll(file, "\n", " "),
		"a title":         "Key of the lab\n" + file,
		"wrapped":         file[:len(file)-20] + "\n" + file[len(file)-20:],
		"digits alone":    fmt.Sprintf("%x", key),
		"base64":          keyHeader + "\n/base64/\n" + base64.StdEncoding.EncodeToString(key),
		"at the limit":    file + strings.Repeat(" ", maxKeyFile-len(file)),
	} {
		if got, err := ReadKey(strings.NewReader(text)); err != nil || !bytes.Equal(got, key) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for text, want := range map[string]string{
		"":                                 "missing",
		"-----BEGIN OPENSSH PRIVATE KEY":   "missing",
		keyHeader:                          "followed by",
		file[:len(file)-3]:                 "32 bytes",
		file + "00":                        "32 bytes",
		strings.Replace(file, "16", "", 1): "/base16/",
		file + strings.Repeat(" ", maxKeyFile+1-len(file)): "limit of 4096",
	} {
		_, err := ReadKey(strings.NewReader(text))
		wantInvalid(t, err, want, "keygen")
	}
}

func FuzzReadSwarmKey(f *testing.F) {
	f.Add(KeyFile(NewKey()))
	f.Fuzz(func(t *testing.T, text string) {
		key, err := ReadKey(strings.NewReader(text))
		if err != nil {
			wantInvalid(t, err)
		} else if again, err := ReadKey(strings.NewReader(KeyFile(key))); err != nil || !bytes.Equal(again, key) {
			t.Fatalf("%x does not survive being written: %v", key, err)
		}
	})
}

// firstToken is as the first release writes it. Later ones must read it.
const firstToken = "orthant1.IAcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHJgAkCAESIMsXAie_gbLAhxOnEkvybwq6jKn27EMKoxka8lk6o7mlEjUNZmlyc3QuZXhhbXBsZQYPoQAmACQIARIgG2E8Q0JfsY96g8WLtXzZ9nLFZLmF1XvuwMY586gFz-AIBMAAAggGD6EUKSABDbgAAAAAAAAAAAAAAAgGD6EA3LzTNA"

func TestToken(t *testing.T) {
	for _, text := range []string{firstToken, " '" + firstToken[:50] + "\r\n" + firstToken[50:] + "'\n", firstToken + strings.Repeat(" ", maxSize-len(firstToken))} {
		inv, err := Parse(text)
		if err != nil || string(inv.SwarmKey) != strings.Repeat("\x07", 32) || len(inv.Peers) != 2 || len(inv.Peers[1].Addrs) != 2 || inv.Text() != firstToken {
			t.Fatalf("read %v, %v", inv.Peers, err)
		}
	}
	for cut := range len(firstToken) {
		if _, err := Parse(firstToken[:cut]); !errors.Is(err, rpc.ErrInvalid) {
			t.Errorf("cut to %d bytes: %v", cut, err)
		}
	}
	for text, want := range map[string]string{
		strings.Replace(firstToken, "H", "h", 1):                    "mistyped",
		strings.Replace(firstToken, "1", "3", 1):                    "same release",
		firstToken + strings.Repeat(" ", maxSize+1-len(firstToken)): "limit of 16384",
	} {
		_, err := Parse(text)
		wantInvalid(t, err, want)
	}
}

func FuzzToken(f *testing.F) {
	raw, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(firstToken, plainPrefix))
	f.Add(raw[:len(raw)-4], false)
	invited, _ := Parse(firstToken)
	invited.Fleet[0], invited.Secret = 1, []byte("secret")
	raw, _ = base64.RawURLEncoding.DecodeString(strings.TrimPrefix(invited.Text(), secretPrefix))
	f.Add(raw[:len(raw)-4], true)
	f.Fuzz(func(t *testing.T, body []byte, hasSecret bool) {
		prefix := plainPrefix
		if hasSecret {
			prefix = secretPrefix
		}
		inv, err := Parse(seal(prefix, body)) // with a right checksum, to get past it
		if err != nil {
			wantInvalid(t, err)
		} else if again, err := Parse(inv.Text()); err != nil || again.Text() != inv.Text() {
			t.Fatalf("%v does not survive being written: %v", inv.Peers, err)
		}
	})
}

func wantInvalid(t *testing.T, err error, words ...string) {
	t.Helper()
	if !errors.Is(err, rpc.ErrInvalid) || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		t.Errorf("got %v, want bad input with %q", err, words)
	}
}
