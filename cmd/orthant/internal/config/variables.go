package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/orthant/orthant/cmd/orthant/internal/document"
)

const envPrefix = "ORTHANT_"

// readVariables returns the settings in an environment, each read as the config
// file reads it. One that is empty is unset, and one that a flag overrides is not read.
func readVariables(environment []string, flags *pflag.FlagSet) (map[string]any, error) {
	values := map[string]any{}
	fields := settingFields(values, "")
	// ORTHANT_SOCKET tells commands where to go. It may be set for everyone, and must not open a user's own peer to all logins.
	delete(fields, "socket")
	for _, variable := range environment {
		name, text, _ := strings.Cut(variable, "=")
		key, ours := strings.CutPrefix(name, envPrefix)
		key, text = strings.ToLower(key), strings.TrimSpace(text)
		if !ours || fields[key] == nil || text == "" || flags.Changed(flagName(key)) {
			continue
		}
		if !utf8.ValidString(text) && !slices.Contains(switches, key) {
			values[key] = text // A path need not be UTF-8, and YAML cannot hold it.
			continue
		}
		value, err := document.Parse(strings.NewReader(asYAML(key, text)))
		if err == nil {
			err = fields[key](value)
		}
		if placed, is := errors.AsType[*document.Error](err); is {
			err = placed.Err
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return values, nil
}

// asYAML quotes a variable's text, unless it is a list or a mapping in brackets where one is wanted.
func asYAML(key, text string) string {
	takesSeveral := slices.Contains(lists, key) || slices.Contains(pathLists, key) || key == "set" || key == "label" || key == "axes"
	if takesSeveral && strings.ContainsAny(text[:1], "[{") {
		return text
	}
	if on, err := strconv.ParseBool(text); err == nil && slices.Contains(switches, key) {
		return strconv.FormatBool(on) // As for the flag, t and f will do.
	}
	return strconv.Quote(text)
}

func flagName(key string) string { return strings.ReplaceAll(key, "_", "-") }
