package state

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	fleetFile = "fleet.json"
	bookFile  = "book.json"
	// swarmKeySize is that of libp2p's pre-shared key.
	swarmKeySize = 32
)

// Fleet is what a peer needs to rejoin with no flags.
type Fleet struct {
	SwarmKey  []byte          `json:"swarm_key,omitempty"`
	Bootstrap []peer.AddrInfo `json:"bootstrap,omitempty"`
	Axes      []string        `json:"axes,omitempty"`
	// Port is the one last listened on by default, which others have in their books.
	Port uint16 `json:"port,omitempty"`
	// Trust is where the peer last sent work in an open fleet, for the commands that run while it is stopped.
	Trust []peer.ID `json:"trust,omitempty"`
}

type storedFleet struct {
	header
	Fleet
}

// Fleet returns the saved fleet, or the zero one.
func (f Folder) Fleet() (Fleet, error) {
	stored, err := readJSON[storedFleet](f, fleetFile)
	if err == nil {
		err = f.checkSwarmKey(fleetFile, stored.SwarmKey)
	}
	if errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%w; restore the file, or delete it and join again", err)
	}
	if err != nil {
		return Fleet{}, err
	}
	if stored.Version == 0 {
		// A member that has lost this file must not found an open fleet.
		if m, err := f.Membership(); m != nil {
			return Fleet{SwarmKey: m.SwarmKey, Bootstrap: m.Hosts}, nil
		} else if err != nil {
			return Fleet{}, err
		}
	}
	return stored.Fleet, nil
}

func (f Folder) checkSwarmKey(name string, key []byte) error {
	if key != nil && len(key) != swarmKeySize {
		return fmt.Errorf("%s is %w: its swarm key has %d bytes", f.Path(name), ErrDamaged, len(key))
	}
	return nil
}

// SaveFleet replaces the saved fleet. The caller holds the folder's lock.
func (f Folder) SaveFleet(fleet Fleet) error {
	return writeJSON(f, fleetFile, storedFleet{header{version}, fleet})
}

type storedBook struct {
	header
	Peers []peer.AddrInfo `json:"peers"`
}

// Book returns the saved peers, if any.
func (f Folder) Book() ([]peer.AddrInfo, error) {
	stored, err := readJSON[storedBook](f, bookFile)
	if err != nil {
		return nil, err
	}
	return stored.Peers, nil
}

// SaveBook replaces the saved peers. The caller holds the folder's lock.
func (f Folder) SaveBook(peers []peer.AddrInfo) error {
	return writeJSON(f, bookFile, storedBook{header{version}, peers})
}
