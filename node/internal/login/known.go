package login

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
)

// A Login is an account of this machine, with the key under which the fleet knows it.
type Login struct {
	ID   peer.ID
	Key  crypto.PrivKey
	Name string
}

// Known are the logins that a peer has served. The zero value has none.
type Known struct {
	ownerKey crypto.PrivKey
	folder   state.Folder
	log      *slog.Logger

	mu     sync.RWMutex
	byID   map[peer.ID]Login
	byName map[string]peer.ID

	// saving guards saved, which has the names that are in the state folder.
	saving sync.Mutex
	saved  []string
}

// Recall reads the logins of earlier runs. It comes before Named and Save.
func (l *Known) Recall(folder state.Folder, ownerKey crypto.PrivKey, log *slog.Logger) (err error) {
	l.folder, l.ownerKey, l.log = folder, ownerKey, log
	if l.saved, err = folder.Logins(); err != nil {
		return rpc.Invalid(err)
	}
	for _, name := range l.saved {
		if _, err := l.Named(name); err != nil {
			return err
		}
	}
	return nil
}

// Find reports whether an ID is that of a login.
func (l *Known) Find(id peer.ID) (Login, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	found, is := l.byID[id]
	return found, is
}

// NameOf replaces the ID of a login's key with its name.
func (l *Known) NameOf(user string) string {
	id, _ := peer.Decode(user) // What is no ID is no login's.
	found, _ := l.Find(id)
	return cmp.Or(found.Name, user)
}

// Named returns the ID of a login's key, by which the peer knows the login from then on.
func (l *Known) Named(name string) (peer.ID, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if id, known := l.byName[name]; known {
		return id, nil
	}
	key, err := Key(l.ownerKey, name)
	if err != nil {
		return "", err
	}
	id, err := peer.IDFromPrivateKey(key)
	if err != nil {
		return "", err
	}
	if l.byID == nil {
		l.byID, l.byName = map[peer.ID]Login{}, map[string]peer.ID{}
	}
	l.byID[id], l.byName[name] = Login{ID: id, Key: key, Name: name}, id
	return id, nil
}

// Save stores a login's name. A key does not give its name away, so only by that can the peer tell after a restart that
// a job is a login's.
func (l *Known) Save(name string, id peer.ID) {
	l.saving.Lock()
	defer l.saving.Unlock()
	if slices.Contains(l.saved, name) {
		return
	}
	names := append(slices.Clip(l.saved), name)
	if err := l.folder.SaveLogins(names); err != nil {
		// It is tried again at the next call. A login must be able to cancel its jobs on a full disk.
		l.log.Debug("cannot save the name of a login", "login", name, "cause", err)
		return
	}
	l.saved = names
	l.log.Info("a login uses the socket for the first time", "login", name, "key", id)
}
