package state

import (
	"os"

	"github.com/libp2p/go-libp2p/core/peer"
)

const holderFile = "peer.json"

// A Holder says where the folder's peer runs, to other machines that share the
// folder. A crash leaves it behind, so it proves nothing by itself.
type Holder struct {
	Host string        `json:"host"`
	Peer peer.AddrInfo `json:"peer"`
}

type storedHolder struct {
	header
	Holder
}

// Holder returns the peer that last started on the folder and has not been seen to stop, or the zero one.
func (f Folder) Holder() (Holder, error) {
	stored, err := readJSON[storedHolder](f, holderFile)
	if err != nil {
		return Holder{}, err
	}
	return stored.Holder, nil
}

// SaveHolder records the peer that has the folder's lock.
func (f Folder) SaveHolder(holder Holder) error {
	return writeJSON(f, holderFile, storedHolder{header{version}, holder})
}

// ForgetHolder undoes SaveHolder. A record that stays is like one that a crash left.
func (f Folder) ForgetHolder() { os.Remove(f.Path(holderFile)) }

// HolderElsewhere reports whether the folder's peer was started under another host name, and not seen to stop.
func (f Folder) HolderElsewhere() (holder Holder, elsewhere bool) {
	holder, _ = f.Holder() // without it, only the lock guards the folder
	return holder, holder.Host != "" && holder.Host != HostName()
}

// HostName is what a Holder has as its Host.
func HostName() string {
	name, _ := os.Hostname() // machines with no name are told apart by the lock alone
	return name
}
