package config

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/orthant/orthant/cmd/orthant/internal/document"
	"github.com/orthant/orthant/cmd/orthant/internal/notation"
	"github.com/orthant/orthant/space"
)

// read returns the settings of a file that lies in dir, in the form that koanf merges.
func read(r io.Reader, dir string) (map[string]any, error) {
	top, err := document.Parse(r)
	if err != nil {
		return nil, err
	}
	values := map[string]any{}
	fields := settingFields(values, dir)
	fields["version"] = document.Version
	return values, top.Read(fields)
}

// settingFields returns a reader for each setting, which stores it in values. Paths start from dir.
func settingFields(values map[string]any, dir string) document.Fields {
	fields := document.Fields{
		"swarm_key": setting(values, "swarm_key", func(v document.Value) (string, error) {
			path, err := v.Text()
			if path == "" {
				return "", err
			}
			return document.Path(dir, path), err
		}),
		"socket": setting(values, "socket", func(v document.Value) (string, error) {
			path, err := v.Text()
			if path == "" || path == "none" {
				return path, err
			}
			return document.Path(dir, path), err
		}),
		"join":       setting(values, "join", func(v document.Value) (string, error) { return tokenOrPath(v, dir) }),
		"set":        setting(values, "set", pairs(new(space.Machine).Set)),
		"label":      setting(values, "label", pairs(new(space.Machine).SetLabel)),
		"axes":       setting(values, "axes", axes),
		"log_level":  setting(values, "log_level", checked(func(text string) error { _, err := parseLevel(text); return err })),
		"cache_size": setting(values, "cache_size", checked(func(text string) error { _, err := space.ParseQuantity(space.Disk, text); return err })),
		"keep_size":  setting(values, "keep_size", checked(func(text string) error { _, err := notation.KeepSize(text); return err })),
		"when_idle":  setting(values, "when_idle", checked(func(text string) error { _, err := notation.Duration(text); return err })),
		"log_format": setting(values, "log_format", checked(checkFormat)),
	}
	for _, key := range lists {
		fields[key] = setting(values, key, document.Value.Texts)
	}
	for _, key := range []string{"name", "federation", "http"} {
		fields[key] = setting(values, key, document.Value.Text)
	}
	for _, key := range pathLists {
		fields[key] = setting(values, key, func(v document.Value) ([]string, error) {
			paths, err := v.Texts()
			for i, path := range paths {
				if path != "" {
					paths[i] = document.Path(dir, path)
				}
			}
			return paths, err
		})
	}
	for _, key := range switches {
		fields[key] = setting(values, key, document.Value.Bool)
	}
	return fields
}

func setting[T any](values map[string]any, key string, get func(document.Value) (T, error)) func(document.Value) error {
	return func(v document.Value) (err error) {
		values[key], err = get(v)
		return err
	}
}

func checked(check func(string) error) func(document.Value) (string, error) {
	return func(v document.Value) (string, error) {
		text, err := v.Text()
		if err != nil {
			return "", err
		}
		return text, check(text)
	}
}

// tokenOrPath gives a file that is missing its place beside the config file, so that an error names that one.
func tokenOrPath(v document.Value, dir string) (string, error) {
	const shortestToken = 64
	text, err := v.Text()
	mayBeToken := len(text) >= shortestToken && !strings.ContainsAny(text, `/\`)
	if path := document.Path(dir, text); text != "" && (exists(path) || !mayBeToken && text != "-" && !exists(text)) {
		return path, err
	}
	return text, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func pairs(check func(string) error) func(document.Value) ([]string, error) {
	return func(v document.Value) ([]string, error) {
		entries, err := v.Entries(func(key, value string) string { return key + `="` + value + `"` })
		if err != nil {
			return nil, err
		}
		return entries, check(strings.Join(entries, ","))
	}
}

func axes(v document.Value) (string, error) {
	names, err := v.Texts()
	if err != nil {
		return "", err
	}
	parsed, err := space.ParseAxes(strings.Join(names, ","))
	return parsed.String(), err
}

func parseLevel(text string) (slog.Level, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(text)) != nil {
		return 0, fmt.Errorf("%q is not a log level; use debug, info, warn or error", text)
	}
	return level, nil
}

func checkFormat(text string) error {
	if !strings.EqualFold(text, "text") && !strings.EqualFold(text, "json") {
		return fmt.Errorf("%q is not a log format; use text or json", text)
	}
	return nil
}

// Level is fallback unless s names one.
func (s Settings) Level(fallback slog.Level) (slog.Level, error) {
	return parseLevel(cmp.Or(s.LogLevel, fallback.String()))
}

// Logger makes the logger that s asks for. It follows level, which holds the fallback at first, and is set to the Level.
func (s Settings) Logger(w io.Writer, level *slog.LevelVar) (*slog.Logger, error) {
	named, err := s.Level(level.Level())
	if err != nil {
		return nil, err
	}
	level.Set(named)
	if err := checkFormat(cmp.Or(s.LogFormat, "text")); err != nil {
		return nil, err
	}
	options := &slog.HandlerOptions{Level: level}
	if strings.EqualFold(s.LogFormat, "json") {
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return slog.New(slog.NewTextHandler(w, options)), nil
}
