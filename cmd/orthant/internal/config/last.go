package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"al.essio.dev/pkg/shellescape"
)

const (
	lastStartFile    = "last-start.json"
	lastStartVersion = 1
)

// Entries holds the values of some settings, by their keys.
type Entries map[string][]string

type lastStart struct {
	Version  int     `json:"version"`
	Settings Entries `json:"settings"`
}

// NoteStart records the settings of a peer that has started on dir, and returns
// those that the last start had and this one lacks. The caller holds the folder's lock.
func NoteStart(dir string, s Settings) (lost Entries, err error) {
	path, now := filepath.Join(dir, lastStartFile), s.forgettable()
	var last lastStart
	switch text, err := os.ReadFile(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case json.Unmarshal(text, &last) != nil:
		last = lastStart{} // It is replaced below.
	case last.Version > lastStartVersion:
		return nil, fmt.Errorf("%s has format version %d, and this release reads version %d", path, last.Version, lastStartVersion)
	}
	text, err := json.MarshalIndent(lastStart{lastStartVersion, now}, "", "  ")
	if err == nil {
		err = replaceFile(path, append(text, '\n'))
	}
	return last.Settings.without(now), err
}

// replaceFile leaves the old content if the disk is full.
func replaceFile(path string, content []byte) error {
	draft := path + ".new"
	defer os.Remove(draft)
	if err := os.WriteFile(draft, content, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// forgettable returns the settings that the state folder does not apply to the next start. None is a secret.
func (s Settings) forgettable() Entries {
	all := Entries{
		"allow": s.Allow, "trust": s.Trust, "consumable": s.Consumable, "listen": s.Listen, "announce": s.Announce,
		"set": splitPairs(s.Set), "label": splitPairs(s.Label), "share": s.Share, "hide": s.Hide,
	}
	for key, value := range map[string]string{
		"name": s.Name, "federation": s.Federation, "http": s.HTTP, "cache_size": s.CacheSize, "keep_size": s.KeepSize,
		"socket": s.Socket, "log_level": s.LogLevel, "log_format": s.LogFormat,
		"when_idle": s.WhenIdle,
	} {
		if value != "" {
			all[key] = []string{value}
		}
	}
	for key, on := range map[string]bool{"lan": s.LAN, "relay": s.Relay} {
		if on {
			all[key] = []string{"true"}
		}
	}
	if s.Sandbox != nil {
		all["sandbox"] = []string{strconv.FormatBool(*s.Sandbox)}
	}
	maps.DeleteFunc(all, func(_ string, values []string) bool { return len(values) == 0 })
	return all
}

// keyValue is one KEY=VALUE of a list that has been checked. A value in quotes may hold commas.
var keyValue = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[^,=\s][^,=]*=\s*(?:"[^"]*"|'[^']*'|[^,]*)`) })

func splitPairs(texts []string) []string {
	return keyValue().FindAllString(strings.Join(texts, ","), -1)
}

// without drops what the other settings still have, or have given another value.
func (e Entries) without(other Entries) Entries {
	described := slices.Concat(other["set"], other["label"])
	if other["name"] != nil {
		described = append(described, "name=")
	}
	describes := func(pair string) bool {
		return slices.ContainsFunc(described, func(kept string) bool { return pairKey(kept) == pairKey(pair) })
	}
	lost := Entries{}
	for key, values := range e {
		kept := func(string) bool { return other[key] != nil }
		switch key {
		case "set", "label":
			kept = describes
		case "name":
			kept = func(string) bool { return describes("name=") }
		case "allow", "trust", "consumable":
			kept = func(value string) bool {
				return slices.ContainsFunc(other[key], func(now string) bool {
					return strings.EqualFold(now, value) || key == "allow" && strings.EqualFold(now, "members")
				})
			}
		}
		if values = slices.DeleteFunc(slices.Clone(values), kept); len(values) > 0 {
			lost[key] = values
		}
	}
	return lost
}

func pairKey(pair string) string {
	key, _, _ := strings.Cut(pair, "=")
	return strings.ToLower(strings.TrimSpace(key))
}

// Flags writes the settings as flags for a shell.
func (e Entries) Flags() string {
	var words []string
	for _, key := range slices.Sorted(maps.Keys(e)) {
		for _, value := range e[key] {
			if words = append(words, "--"+flagName(key)); !slices.Contains(switches, key) {
				words = append(words, value)
			} else if value == "false" {
				words[len(words)-1] += "=false"
			}
		}
	}
	return shellescape.QuoteCommand(words)
}

// Lines writes the settings as lines of a config file.
func (e Entries) Lines() []string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(e)) {
		quoted := make([]string, len(e[key]))
		for i, value := range e[key] {
			quoted[i] = cmp.Or(plainWord().FindString(value), strconv.Quote(value))
		}
		text := strings.Join(quoted, ", ")
		if len(quoted) > 1 {
			text = "[" + text + "]"
		}
		lines = append(lines, key+": "+text)
	}
	return lines
}

// plainWord needs no quotes in YAML.
var plainWord = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w/][\w/.=-]*$`) })
