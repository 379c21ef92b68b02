package presence

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// askLogindEvery spares the machine a process at every look.
	askLogindEvery = 3 * time.Second
	logindPatience = 5 * time.Second
)

// logind asks whether a graphical session is in use. Each desktop tells it when its user has gone idle or locked the screen.
type logind struct {
	sessions, program string
	askedAt           time.Time
}

func findLogind(root string) (*logind, bool) {
	sessions := filepath.Join(root, "run/systemd/sessions")
	program, errProgram := exec.LookPath("loginctl")
	_, errSessions := os.ReadDir(sessions)
	return &logind{sessions: sessions, program: program}, errProgram == nil && errSessions == nil
}

func (l *logind) look(ctx context.Context) (Sign, bool) {
	if time.Since(l.askedAt) < askLogindEvery {
		return Sign{}, false
	}
	l.askedAt = time.Now()
	ids := l.list()
	if len(ids) == 0 {
		return Sign{}, false
	}
	ctx, cancel := context.WithTimeout(ctx, logindPatience)
	defer cancel()
	const properties = "show-session -p Id -p Type -p Class -p Active -p IdleHint -p LockedHint --"
	text, err := exec.CommandContext(ctx, l.program, append(strings.Fields(properties), ids...)...).Output()
	// It fails for a session that has just ended. After any other failure, someone may be there.
	if err != nil && slices.Equal(ids, l.list()) {
		return Sign{What: "sessions about which loginctl does not answer: " + err.Error(), Blind: 2 * askLogindEvery}, true
	}
	id, inUse := sessionInUse(string(text))
	return Sign{What: "graphical session " + id + ", which is neither idle nor locked", Blind: 2 * askLogindEvery}, inUse
}

func (l *logind) list() (ids []string) {
	entries, _ := os.ReadDir(l.sessions)
	for _, entry := range entries {
		if !strings.Contains(entry.Name(), ".") {
			ids = append(ids, entry.Name())
		}
	}
	return ids
}

// sessionInUse reads a paragraph of KEY=VALUE lines for each session. A login screen is not of the class "user".
func sessionInUse(text string) (id string, inUse bool) {
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		lines := strings.Fields(paragraph)
		has := func(line string) bool { return slices.Contains(lines, line) }
		graphical := has("Type=x11") || has("Type=wayland") || has("Type=mir")
		if !graphical || !has("Class=user") && !has("Class=user-early") || has("Active=no") || has("IdleHint=yes") || has("LockedHint=yes") {
			continue
		}
		for _, line := range lines {
			if id, is := strings.CutPrefix(line, "Id="); is {
				return id, true
			}
		}
	}
	return "", false
}
