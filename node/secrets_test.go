package node

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/pnet"
	"golang.org/x/text/encoding/unicode"
)

func TestSwarmKeyAsPeopleSaveIt(t *testing.T) {
	key := NewSwarmKey()
	file := key.File()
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
		"digits alone":    fmt.Sprintf("%x", []byte(key)),
		"base64":          swarmKeyHeader + "\n/base64/\n" + base64.StdEncoding.EncodeToString(key),
		"at the limit":    file + strings.Repeat(" ", maxSwarmKeyFile-len(file)),
	} {
		if got, err := ReadSwarmKey(strings.NewReader(text)); err != nil || !bytes.Equal(got, key) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for text, want := range map[string]string{
		"":                                 "missing",
		"-----BEGIN OPENSSH PRIVATE KEY":   "missing",
		swarmKeyHeader:                     "followed by",
		file[:len(file)-3]:                 "32 bytes",
		file + "00":                        "32 bytes",
		strings.Replace(file, "16", "", 1): "/base16/",
		file + strings.Repeat(" ", maxSwarmKeyFile+1-len(file)): "limit of 4096",
	} {
		_, err := ReadSwarmKey(strings.NewReader(text))
		wantFailure(t, err, ErrInvalid, want, "keygen")
	}
}

func FuzzReadSwarmKey(f *testing.F) {
	f.Add(NewSwarmKey().File())
	f.Fuzz(func(t *testing.T, text string) {
		key, err := ReadSwarmKey(strings.NewReader(text))
		if err != nil {
			wantFailure(t, err, ErrInvalid)
		} else if again, err := ReadSwarmKey(strings.NewReader(key.File())); err != nil || !bytes.Equal(again, key) {
			t.Fatalf("%x does not survive being written: %v", []byte(key), err)
		}
	})
}

// firstToken is as the first release writes it. Later ones must read it.
const firstToken = "orthant1.IAcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHJgAkCAESIMsXAie_gbLAhxOnEkvybwq6jKn27EMKoxka8lk6o7mlEjUNZmlyc3QuZXhhbXBsZQYPoQAmACQIARIgG2E8Q0JfsY96g8WLtXzZ9nLFZLmF1XvuwMY586gFz-AIBMAAAggGD6EUKSABDbgAAAAAAAAAAAAAAAgGD6EA3LzTNA"

func TestToken(t *testing.T) {
	for _, text := range []string{firstToken, " '" + firstToken[:50] + "\r\n" + firstToken[50:] + "'\n", firstToken + strings.Repeat(" ", maxTokenSize-len(firstToken))} {
		inv, err := parseToken(text)
		if err != nil || string(inv.key) != strings.Repeat("\x07", 32) || len(inv.peers) != 2 || len(inv.peers[1].Addrs) != 2 || inv.token() != firstToken {
			t.Fatalf("read %v, %v", inv.peers, err)
		}
	}
	for cut := range len(firstToken) {
		if _, err := parseToken(firstToken[:cut]); !errors.Is(err, ErrInvalid) {
			t.Errorf("cut to %d bytes: %v", cut, err)
		}
	}
	for text, want := range map[string]string{
		strings.Replace(firstToken, "H", "h", 1):                         "mistyped",
		strings.Replace(firstToken, "1", "3", 1):                         "same release",
		firstToken + strings.Repeat(" ", maxTokenSize+1-len(firstToken)): "limit of 16384",
	} {
		_, err := parseToken(text)
		wantFailure(t, err, ErrInvalid, want)
	}
	_, err := Config{Dir: t.TempDir(), Bootstrap: []string{firstToken}}.parse()
	if wantFailure(t, err, ErrInvalid, "--join"); strings.Contains(err.Error(), firstToken[10:40]) {
		t.Errorf("the secret is in the message: %v", err)
	}
}

func FuzzToken(f *testing.F) {
	raw, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(firstToken, tokenPrefix))
	f.Add(raw[:len(raw)-4], false)
	invited, _ := parseToken(firstToken)
	invited.fleet[0], invited.secret = 1, []byte("secret")
	raw, _ = base64.RawURLEncoding.DecodeString(strings.TrimPrefix(invited.token(), secretTokenPrefix))
	f.Add(raw[:len(raw)-4], true)
	f.Fuzz(func(t *testing.T, body []byte, hasSecret bool) {
		prefix := tokenPrefix
		if hasSecret {
			prefix = secretTokenPrefix
		}
		inv, err := parseToken(sealToken(prefix, body)) // with a right checksum, to get past it
		if err != nil {
			wantFailure(t, err, ErrInvalid)
		} else if again, err := parseToken(inv.token()); err != nil || again.token() != inv.token() {
			t.Fatalf("%v does not survive being written: %v", inv.peers, err)
		}
	})
}
