package state

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
)

func TestRacingStartsGetOnePrivateKey(t *testing.T) {
	folder := Folder(filepath.Join(t.TempDir(), "new"))
	keys := make([]crypto.PrivKey, 8)
	var racers sync.WaitGroup
	for i := range keys {
		racers.Go(func() { keys[i], _ = folder.Identity() })
	}
	racers.Wait()
	for _, key := range keys {
		if key == nil || !key.Equals(keys[0]) {
			t.Fatal("the keys differ")
		}
	}
	if info, err := os.Stat(folder.Path(identityFile)); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the key file: %v, %v", info, err)
	}
}

func TestLockAdmitsOneAtATime(t *testing.T) {
	folder := Folder(t.TempDir())
	for range 2 {
		unlock, err := folder.Lock()
		if err != nil {
			t.Fatal(err)
		}
		if _, err := folder.Lock(); !errors.Is(err, ErrLocked) {
			t.Errorf("the second lock: %v", err)
		}
		if err := unlock(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDamagedFilesAreNamedAndLeftAlone(t *testing.T) {
	key, err := os.ReadFile("../../testdata/state-v1/" + identityFile)
	if err != nil {
		t.Fatal(err)
	}
	flipped := []byte(string(key))
	flipped[len(identityHeader)+20] = 'A' + (flipped[len(identityHeader)+20]+1)%26
	for _, c := range []struct{ file, content, want string }{
		{identityFile, "", "not a key"},
		{identityFile, string(key[:len(key)-9]), "damaged"},
		{identityFile, string(flipped), "halves"},
		{fleetFile, `{"version":1,"swarm`, "damaged"},
		{fleetFile, `{"version":1,"swarm_key":""}`, "0 bytes"},
		{fleetFile, `{"version":2}`, "version 2"},
		{bookFile, `{"version":1,"peers":[{"ID":"nobody"}]}`, "damaged"},
	} {
		folder := Folder(t.TempDir())
		if err := folder.write(c.file, []byte(c.content)); err != nil {
			t.Fatal(err)
		}
		err := readAll(folder)
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), folder.Path(c.file)) {
			t.Errorf("%s holding %q: %v", c.file, c.content, err)
		}
		if after, _ := os.ReadFile(folder.Path(c.file)); string(after) != c.content {
			t.Errorf("%s was changed", c.file)
		}
	}
}

func readAll(folder Folder) error {
	_, keyErr := folder.readIdentity()
	if errors.Is(keyErr, os.ErrNotExist) {
		keyErr = nil
	}
	_, fleetErr := folder.Fleet()
	_, bookErr := folder.Book()
	_, loginsErr := folder.Logins()
	_, drainedErr := folder.Drained()
	return errors.Join(keyErr, fleetErr, bookErr, loginsErr, drainedErr)
}

func FuzzStateFiles(f *testing.F) {
	for _, file := range []string{identityFile, fleetFile, bookFile} {
		content, err := os.ReadFile("../../testdata/state-v1/" + file)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(content)
	}
	const (
		job, id = "0123456789ab", `"12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN"`
		host    = `{"ID":` + id + `,"Addrs":["/ip4/127.0.0.1/tcp/1"]}`
	)
	key := `"swarm_key":"` + strings.Repeat("A", 43) + `="`
	for _, fields := range []string{
		key + `,"fleet":"AAAA","entries":["AAAA"],"redeemed":["AAAA"],"hosts":[` + host + `]`, key + `,"peers":[` + host + `]`,
		`"invitations":[{"hash":"AAAA","role":1,"name":"ada","expires":"2030-01-01T00:00:00Z","uses":2,"used_by":[` + id + `]}]`,
		`"names":["ada"]`, `"host":"lab-1","peer":` + host,
	} {
		f.Add([]byte(`{"version":1,` + fields + `}`))
	}
	folder := Folder(f.TempDir())
	if err := os.MkdirAll(folder.Path(filepath.Dir(visitFile(job))), 0o700); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, file := range []string{identityFile, fleetFile, bookFile, loginsFile, drainedFile, MemberFile, invitationsFile, holderFile, visitFile(job)} {
			if err := os.WriteFile(folder.Path(file), content, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if readAll(folder) == nil {
			t.Fatalf("%q passed as both a key and JSON", content)
		}
		member, memberErr := folder.Membership()
		visit, visitErr := folder.Visit(job)
		_, invitationsErr := folder.Invitations()
		_, holderErr := folder.Holder()
		for file, err := range map[string]error{MemberFile: memberErr, visitFile(job): visitErr, invitationsFile: invitationsErr, holderFile: holderErr} {
			if err != nil && !strings.Contains(err.Error(), folder.Path(file)) {
				t.Errorf("%q does not name %s", err, file)
			}
		}
		if member != nil && len(member.SwarmKey) != swarmKeySize || visit != nil && len(visit.SwarmKey) != 0 && len(visit.SwarmKey) != swarmKeySize {
			t.Errorf("%q gave a swarm key of another size", content)
		}
		if drained, _ := folder.Drained(); !drained {
			t.Errorf("%q put a drained peer back to work", content)
		}
	})
}
