package authority

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// MaxName is in bytes.
	MaxName = 64
	// machinePrefix keeps machines, which choose their own names, from posing as users.
	machinePrefix = "machine:"
)

func userName(role Role, name string) string {
	if role == Role_MACHINE {
		return machinePrefix + name
	}
	return name
}

func fitsName(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("._-@", r)
}

// CheckName refuses a name that an admin may not give.
func CheckName(name string) error {
	if name == "" || len(name) > MaxName || name[0] == '-' || strings.ContainsFunc(name, func(r rune) bool { return !fitsName(r) }) {
		return fmt.Errorf("%.80q cannot be a name: use 1 to %d letters, digits and . _ - @, with no - at the start", name, MaxName)
	}
	if _, err := peer.Decode(name); err == nil {
		return fmt.Errorf("%q cannot be a name, since it is a peer ID", name)
	}
	return nil
}

// checkLogin is more lenient, since a machine's logins have their names already.
func checkLogin(name string) error {
	if name == "" || len(name) > MaxName || !utf8.ValidString(name) || strings.HasPrefix(name, machinePrefix) ||
		strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Errorf("the login %.80q cannot be a user's name", name)
	}
	return nil
}

// machineName makes a name of whatever a host calls itself, leaving room for a number.
func machineName(wanted string) string {
	name := strings.TrimLeft(strings.Join(strings.FieldsFunc(wanted, func(r rune) bool { return !fitsName(r) }), "-"), "-")
	if name = strings.ToValidUTF8(name[:min(len(name), MaxName-8)], ""); CheckName(name) != nil {
		return "machine"
	}
	return name
}

func (c *Certificate) check() error {
	if _, err := peer.IDFromBytes([]byte(c.GetSubject())); err != nil {
		return errors.New("a certificate names no peer")
	}
	if c.GetLogins() && c.GetRole() != Role_MACHINE {
		return errors.New("only a machine can vouch for logins")
	}
	switch c.GetRole() {
	case Role_LOGIN:
		return checkLogin(c.GetName())
	case Role_USER, Role_MACHINE, Role_ADMIN:
		return CheckName(c.GetName())
	}
	return errors.New("a certificate has a role that this release does not know")
}

// Word is the role as users read it. A login is a user.
func (x Role) Word() string {
	if x == Role_LOGIN {
		x = Role_USER
	}
	return strings.ToLower(x.String())
}
