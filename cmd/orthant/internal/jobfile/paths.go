package jobfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/orthant/orthant/cmd/orthant/internal/document"
)

func (r *reader) inputs(entries []document.Value, placeholder string) ([]string, error) {
	var paths []string
	for _, entry := range entries {
		text, err := entry.Text()
		if err != nil {
			return nil, err
		}
		if text == "" {
			return nil, entry.Errorf("an input is empty; name a file or a folder")
		}
		path := document.Path(r.Dir, text)
		// A path that may be filled in is looked for later, for each subtask.
		mayVary := strings.Contains(text, "{") || strings.Contains(text, placeholder)
		if _, err := os.Stat(path); err != nil && !mayVary {
			return nil, entry.Errorf("input %s: %w; paths start from the job file's folder", path, errors.Unwrap(err))
		}
		if filepath.IsLocal(text) && !strings.HasPrefix(text, "~/") {
			// The mark makes what follows it the input's place in the work folder.
			path = r.Dir + "/./" + filepath.ToSlash(filepath.Clean(text))
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// exclude has a pattern that leaves the file's folder start where an input would.
func (r *reader) exclude(v document.Value) ([]string, error) {
	patterns, err := globs(v)
	for i, pattern := range patterns {
		if !strings.HasPrefix(pattern, "../") && !strings.HasPrefix(pattern, "~/") {
			continue
		}
		start, rest, _ := strings.Cut(pattern, "/")
		dir, err := filepath.Abs(document.Path(r.Dir, start+"/"))
		if err != nil {
			return nil, err
		}
		patterns[i] = wildcard().ReplaceAllString(filepath.ToSlash(dir), `\$0`) + "/" + rest
	}
	return patterns, err
}

var wildcard = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[\\*?[\]{}]`) })

func (r *reader) path(v document.Value) (string, error) {
	text, err := someText(v)
	return document.Path(r.Dir, text), err
}

func (r *reader) stdin(v document.Value) (string, error) {
	text, err := someText(v)
	if err != nil || text == "-" {
		return text, err
	}
	path := document.Path(r.Dir, text)
	if info, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%s: %w; paths start from the job file's folder", path, errors.Unwrap(err))
	} else if info.IsDir() {
		return "", fmt.Errorf("%s is a folder; name a file", path)
	}
	return path, nil
}

// image leaves alone what may be a reference: text whose first step is not in the job file's folder.
func (r *reader) image(v document.Value) (string, error) {
	text, err := someText(v)
	first, _, _ := strings.Cut(text, "/")
	if _, missing := os.Stat(document.Path(r.Dir, first)); err != nil || missing != nil && !strings.HasPrefix(text, "~") {
		return text, err
	}
	return filepath.Abs(document.Path(r.Dir, text))
}

// chdir leaves alone a path from the root, since the machines that have it may not be like this one.
func (r *reader) chdir(v document.Value) (string, error) {
	text, err := someText(v)
	if err != nil || strings.HasPrefix(text, "/") {
		return text, err
	}
	return document.Path(r.Dir, text), nil
}
