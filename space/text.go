package space

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxKeyLength   = 64
	maxLabelLength = 256
)

// spellsKey is no regular expression, since compiling one with \pL would slow every command that names an attribute.
func spellsKey(text string) bool {
	for i, r := range text {
		later := unicode.IsNumber(r) || strings.ContainsRune("./-", r)
		if !unicode.IsLetter(r) && r != '_' && (i == 0 || !later) {
			return false
		}
	}
	return text != ""
}

func fold(text string) string { return strings.ToLower(text) }

func checkKey(key string) error {
	switch {
	case len(key) > maxKeyLength:
		return fmt.Errorf("key %.20q… is longer than the limit of %d bytes", key, maxKeyLength)
	case !spellsKey(key):
		return fmt.Errorf("%q is not a key; use letters, digits and _ . / -, starting with a letter", key)
	case key != fold(key):
		return fmt.Errorf("key %q must be in lower case", key)
	}
	return nil
}

// Printable makes text from a user or a peer safe for one line of a terminal,
// by escaping whatever is not a visible character or a space.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(text, string(utf8.RuneError)) {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// splitUnquoted cuts text at each separator outside quotes, and drops empty
// pieces. A quote opens only at the start of a value, so O'Brien needs none.
func splitUnquoted(text string, separator func(rune) bool) ([]string, error) {
	var pieces []string
	var quote, previous rune
	start := 0
	for i, r := range text {
		switch {
		case quote != 0:
			if r == quote {
				quote = 0
			}
		case (r == '"' || r == '\'') && (previous == '=' || previous == 0):
			quote = r
		case separator(r):
			if piece := strings.TrimSpace(text[start:i]); piece != "" {
				pieces = append(pieces, piece)
			}
			start = i + utf8.RuneLen(r)
		}
		if !unicode.IsSpace(r) {
			previous = r
		}
	}
	if quote != 0 {
		return nil, fmt.Errorf("the quote %c is never closed", quote)
	}
	if piece := strings.TrimSpace(text[start:]); piece != "" {
		pieces = append(pieces, piece)
	}
	return pieces, nil
}

func isComma(r rune) bool { return r == ',' }

func unquote(value string) (text string, quoted bool) {
	if n := len(value); n >= 2 && (value[0] == '"' || value[0] == '\'') && value[n-1] == value[0] {
		return value[1 : n-1], true
	}
	return value, false
}
