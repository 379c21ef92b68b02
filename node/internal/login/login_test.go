//go:build unix

package login

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
)

func TestAKeyDependsOnThePeerAndTheNameAndNeverChanges(t *testing.T) {
	seedOf := func(peerSeed byte, name string) string {
		peerKey, err := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{peerSeed}, ed25519.SeedSize)))
		if err != nil {
			t.Fatal(err)
		}
		key, err := Key(peerKey, name)
		if err != nil {
			t.Fatal(err)
		}
		raw, _ := key.Raw()
		return hex.EncodeToString(raw[:ed25519.SeedSize])
	}
	// Worked out with another implementation of RFC 5869.
	const want = "5c0b1df4a45e31b3d29e0517bfba43510274ea91643f659fc411da894ac60465"
	if got := seedOf(0, "first"); got != want || seedOf(0, "second") == want || seedOf(1, "first") == want {
		t.Errorf("got %s", got)
	}
}

func TestANameComesFromPasswdOrElseTheDirectory(t *testing.T) {
	bin := t.TempDir()
	const getent = `#!/bin/sh
case $2 in
54321) echo 'first@lab:*:54321:100::/home/first:/bin/sh' ;;
54322) exit 2 ;;
54323) exit 1 ;;
54324) echo '54324:*:7:100::/home/digits:/bin/sh' ;;
esac`
	if err := os.WriteFile(filepath.Join(bin, "getent"), []byte(getent), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", bin)
	var names Names
	for uid, want := range map[uint32]string{0: "root", 54321: "first@lab", 54322: "uid:54322", 54323: "", 54324: ""} {
		if got, err := names.Of(t.Context(), uid); got != want || (err != nil) != (want == "") {
			t.Errorf("uid %d is %q (%v), want %q", uid, got, err, want)
		}
	}
	t.Setenv("PATH", t.TempDir())
	for uid, want := range map[uint32]string{54321: "first@lab", 54323: "uid:54323"} {
		if got, err := names.Of(t.Context(), uid); got != want {
			t.Errorf("with no getent, uid %d is %q (%v), want %q", uid, got, err, want)
		}
	}
}

func TestASubordinateUIDHasAHolder(t *testing.T) {
	const ranges = "#old:0:200000\nfirst:100000:65536\nbroken:x:1\n\nsecond:165536:65536"
	for uid, want := range map[uint32]string{99999: "", 100000: "first", 165535: "first", 165536: "second", 231072: ""} {
		if got := holderOf(uid, ranges); got != want {
			t.Errorf("uid %d is held by %q, want %q", uid, got, want)
		}
	}
}

func FuzzAccountFiles(f *testing.F) {
	f.Add("first:x:1000:1000::/home/first:/bin/sh\n", uint32(1000))
	f.Add("first:100000:65536\n", uint32(100001))
	f.Fuzz(func(t *testing.T, text string, uid uint32) {
		if name, err := nameIn(text, uid); err == nil && (name == "" || strings.Contains(name, ":") || !strings.Contains(text, fmt.Sprint(":", uid))) {
			t.Errorf("uid %d is named %q", uid, name)
		}
		if holder := holderOf(uid, text); holder != "" && !strings.Contains(text, holder+":") {
			t.Errorf("uid %d is held by %q", uid, holder)
		}
	})
}
