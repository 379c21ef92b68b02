// Package config merges the settings of a command: the config file, under the
// environment, under the flags.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode"

	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/providers/posflag"
	"github.com/knadh/koanf/v2"
	"github.com/spf13/pflag"
)

// FileName is the config file's name in the state folder.
const FileName = "config.yaml"

// Settings are what may be given in any of the three ways. The tag is the key
// in the file; in upper case after ORTHANT_ it is the variable, and with - for
// _ it is the flag.
type Settings struct {
	Bootstrap []string `koanf:"bootstrap"`
	SwarmKey  string   `koanf:"swarm_key"`
	Trust     []string `koanf:"trust"`
	LogLevel  string   `koanf:"log_level"`
	LogFormat string   `koanf:"log_format"`

	Name       string   `koanf:"name"`
	Set        []string `koanf:"set"`
	Label      []string `koanf:"label"`
	Consumable []string `koanf:"consumable"`
	Federation string   `koanf:"federation"`
	Axes       string   `koanf:"axes"`
	Allow      []string `koanf:"allow"`
	Listen     []string `koanf:"listen"`
	Announce   []string `koanf:"announce"`
	Join       string   `koanf:"join"`
	LAN        bool     `koanf:"lan"`
	Relay      bool     `koanf:"relay"`
	Socket     string   `koanf:"socket"`
	HTTP       string   `koanf:"http"`
	Sandbox    *bool    `koanf:"sandbox"` // nil leaves it to the kind of fleet
	Share      []string `koanf:"share"`
	Hide       []string `koanf:"hide"`
	CacheSize  string   `koanf:"cache_size"`
	KeepSize   string   `koanf:"keep_size"`
	WhenIdle   string   `koanf:"when_idle"`
}

// lists are the settings whose entries hold no comma or space, so that either may part them.
var lists = []string{"bootstrap", "trust", "consumable", "allow", "listen", "announce"}

// pathLists are the settings whose entries are paths, which may hold anything.
var pathLists = []string{"share", "hide"}

// switches are the settings that are on or off.
var switches = []string{"lan", "relay", "sandbox"}

// Load merges the layers. With no path it reads FileName in dir, if that exists.
func Load(path, dir string, flags *pflag.FlagSet) (Settings, error) {
	file, err := readPath(path, dir)
	if err != nil {
		return Settings{}, err
	}
	variables, err := readVariables(os.Environ(), flags)
	if err != nil {
		return Settings{}, err
	}
	k := koanf.New(".")
	var settings Settings
	err = errors.Join(
		k.Load(confmap.Provider(file, ""), nil),
		k.Load(confmap.Provider(variables, ""), nil),
		k.Load(posflag.ProviderWithFlag(flags, ".", k, func(flag *pflag.Flag) (string, any) {
			if flag.Name == "sandbox" && !flag.Changed {
				return "", nil // unset is not false
			}
			return strings.ReplaceAll(flag.Name, "-", "_"), posflag.FlagVal(flags, flag)
		}), nil),
	)
	if err != nil {
		return Settings{}, err
	}
	for _, key := range lists {
		if err := k.Set(key, splitList(k.Get(key))); err != nil {
			return Settings{}, err
		}
	}
	err = k.Unmarshal("", &settings)
	return settings, err
}

func readPath(path, dir string) (map[string]any, error) {
	optional := path == ""
	if optional && dir == "" {
		return nil, nil
	}
	if optional {
		path = filepath.Join(dir, FileName)
		// A folder that cannot be entered is no fault of this file's. A command that needs the folder says so itself.
		_, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, fs.ErrPermission) {
			return nil, nil
		}
	}
	file, err := os.Open(path)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("config file: %w", err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return nil, fmt.Errorf("config file: %s is a folder, and must be a file", path)
	}
	values, err := read(file, filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return values, nil
}

func splitList(value any) []string {
	text, _ := value.(string)
	if entries, isList := value.([]string); isList {
		text = strings.Join(entries, ",")
	}
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
