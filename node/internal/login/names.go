// Package login gives the logins of a machine their names and their keys.
package login

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// nameLasts spares the directory a question for each call, and soon forgets a uid that has changed hands.
	nameLasts = time.Minute
	// directoryPatience is less than a caller waits for the peer's greeting.
	directoryPatience = 8 * time.Second
	// getentNotFound is the exit code of getent for an unknown key.
	getentNotFound = 2
	subordinates   = "/etc/subuid"
)

// Names finds the names of uids. The zero value is ready, and is safe for concurrent use.
type Names struct {
	asking singleflight.Group
	mu     sync.Mutex
	recent map[uint32]string
}

// Of returns a login's name. A uid that has none is "uid:N", which no account can be called, since a colon ends the name in passwd.
func (n *Names) Of(ctx context.Context, uid uint32) (string, error) {
	n.mu.Lock()
	name, known := n.recent[uid]
	n.mu.Unlock()
	if known {
		return name, nil
	}
	found, err, _ := n.asking.Do(fmt.Sprint(uid), func() (any, error) {
		name, err := lookUp(ctx, uid)
		if err == nil {
			n.remember(uid, name)
		}
		return name, err
	})
	return found.(string), err
}

func (n *Names) remember(uid uint32, name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.recent == nil {
		n.recent = map[uint32]string{}
	}
	n.recent[uid] = name
	time.AfterFunc(nameLasts, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.recent, uid)
	})
}

func lookUp(ctx context.Context, uid uint32) (string, error) {
	if account, err := user.LookupId(fmt.Sprint(uid)); err == nil {
		return account.Username, nil
	}
	if name, err := askDirectory(ctx, uid); name != "" || err != nil {
		return name, err
	}
	ranges, _ := os.ReadFile(subordinates) // Without the file there are none.
	if holder := holderOf(uid, string(ranges)); holder != "" {
		// One login can take any of thousands of these uids. With each it would be a new user, with no recorded usage
		// and no revocation.
		return "", fmt.Errorf("uid %d is no login, but one that %s lends to %s; call as that login", uid, subordinates, holder)
	}
	return fmt.Sprint("uid:", uid), nil
}

// askDirectory finds the logins of LDAP and the like, which a static program cannot. The name is empty if there is none.
func askDirectory(ctx context.Context, uid uint32) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, directoryPatience)
	defer cancel()
	getent := exec.CommandContext(ctx, "getent", "passwd", fmt.Sprint(uid))
	getent.WaitDelay = time.Second
	entry, err := getent.Output()
	if errors.Is(err, exec.ErrNotFound) || getent.ProcessState.ExitCode() == getentNotFound {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("cannot find the name of uid %d, since `getent passwd %[1]d` fails: %w", uid, errors.Join(ctx.Err(), err))
	}
	return nameIn(string(entry), uid)
}

func nameIn(entry string, uid uint32) (string, error) {
	fields := strings.Split(entry, ":")
	if len(fields) < 3 || fields[0] == "" || fields[2] != fmt.Sprint(uid) {
		return "", fmt.Errorf("cannot find the name of uid %d, since `getent passwd %[1]d` gives no entry with that uid", uid)
	}
	return fields[0], nil
}

// holderOf returns who may use a uid in containers, by lines of NAME:FIRST:COUNT.
func holderOf(uid uint32, ranges string) string {
	for line := range strings.Lines(ranges) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 || fields[0] == "" || fields[0][0] == '#' {
			continue
		}
		first, errFirst := strconv.ParseUint(fields[1], 10, 32)
		count, errCount := strconv.ParseUint(fields[2], 10, 32)
		if errFirst == nil && errCount == nil && first <= uint64(uid) && uint64(uid) < first+count {
			return fields[0]
		}
	}
	return ""
}
