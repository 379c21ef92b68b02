// Package notation reads the short forms that flags and job files share:
// durations, arrays and environment variables.
package notation

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	day         = 24 * time.Hour
	maxDuration = 3650 * day
)

var (
	partPattern  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*(\pL*)\s*`) }) // Compiling \pL would slow every start.
	clockPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(\d+):([0-5]\d):([0-5]\d)$`) })
)

// Duration reads "90" (seconds), "1.5h", "1h30m", "2 days" or "01:30:00".
func Duration(text string) (time.Duration, error) {
	whole := clockPattern().ReplaceAllString(strings.ToLower(strings.TrimSpace(text)), "${1}h${2}m${3}s")
	var total float64
	for rest := whole; ; {
		part := partPattern().FindStringSubmatch(rest)
		if part == nil {
			return 0, notDuration(text)
		}
		unit := timeUnit(part[2])
		if part[2] == "" && part[0] == whole {
			unit = time.Second
		}
		number, err := strconv.ParseFloat(part[1], 64)
		if unit == 0 || err != nil {
			return 0, notDuration(text)
		}
		if total += number * float64(unit); total > float64(maxDuration) {
			return 0, fmt.Errorf("%q is longer than the limit of %d days", text, maxDuration/day)
		}
		if rest = rest[len(part[0]):]; rest == "" {
			return time.Duration(total + 0.5), nil
		}
	}
}

func notDuration(text string) error {
	return fmt.Errorf("%q is not a duration; write it like 90 (seconds), 1.5h, 1h30m or 01:30:00", text)
}

func timeUnit(word string) time.Duration {
	switch word {
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	}
	return 0
}

// NoGrace stands for a grace of 0, which a task would take for the default.
const NoGrace = time.Nanosecond

// Grace reads the time between SIGTERM and SIGKILL.
func Grace(text string) (time.Duration, error) {
	grace, err := Duration(text)
	return max(grace, NoGrace), err
}

// Environment checks entries of the form KEY=VALUE. A bare KEY takes its value
// from the environment of this process, and a bare PREFIX* every variable there that begins so.
func Environment(entries []string) ([]string, error) {
	var pairs []string
	for _, entry := range entries {
		key, _, hasValue := strings.Cut(entry, "=")
		if key == "" || strings.ContainsAny(key, " \t") {
			return nil, fmt.Errorf("%q is not a variable; write it like KEY=VALUE", entry)
		}
		if prefix, isPattern := strings.CutSuffix(key, "*"); isPattern && !hasValue {
			pairs = append(pairs, slices.DeleteFunc(os.Environ(), func(pair string) bool { return !strings.HasPrefix(pair, prefix) || staysHere(pair) })...)
			continue
		}
		if !hasValue {
			value, set := os.LookupEnv(key)
			if !set {
				return nil, fmt.Errorf("%s is not set here; write it like %s=VALUE", key, key)
			}
			entry += "=" + value
		}
		pairs = append(pairs, entry)
	}
	return pairs, nil
}

// localVariables describe this machine, account or session, and would mislead a command elsewhere.
// Orthant's own may also hold a token. One that ends in _ stands for all that begin so.
var localVariables = []string{
	"ORTHANT_", "SSH_", "XDG_", "DBUS_", "HOME", "USER", "LOGNAME", "HOSTNAME", "PWD", "OLDPWD", "TMPDIR", "DISPLAY", "CUDA_VISIBLE_DEVICES",
}

func staysHere(pair string) bool {
	key, _, _ := strings.Cut(pair, "=")
	return key == "" || slices.ContainsFunc(localVariables, func(local string) bool {
		return key == local || strings.HasSuffix(local, "_") && strings.HasPrefix(key, local)
	})
}
