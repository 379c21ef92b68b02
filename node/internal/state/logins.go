package state

import (
	"errors"
	"fmt"
)

const loginsFile = "logins.json"

type storedLogins struct {
	header
	Names []string `json:"names"`
}

// Logins returns the names of the logins that the peer has served.
func (f Folder) Logins() ([]string, error) {
	stored, err := readJSON[storedLogins](f, loginsFile)
	if errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%w; delete it, and each login is known again from its next command", err)
	}
	return stored.Names, err
}

// SaveLogins replaces the saved names. The caller holds the folder's lock.
func (f Folder) SaveLogins(names []string) error {
	return writeJSON(f, loginsFile, storedLogins{header{version}, names})
}
