package draft

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/orthant/orthant/node/internal/image"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// addImage reads a task's image. A file of that name wins over a reference.
func (d *Draft) addImage(text string) (*wire.Image, error) {
	info, err := os.Stat(text)
	switch {
	case err == nil && info.Mode().IsRegular():
		return d.addImageFile(text, info.Size())
	case err == nil:
		return nil, fmt.Errorf("%s is not a plain file; name a SIF or an archive, or write docker:// before a reference", text)
	case image.LooksLikePath(text) || errors.Is(err, fs.ErrPermission) || beginsWithFolder(text):
		return nil, fmt.Errorf("%s: %w; if it is a reference, write docker:// before it", text, errors.Unwrap(err))
	}
	reference, err := image.ParseReference(text)
	return &wire.Image{Reference: string(reference)}, err
}

func beginsWithFolder(text string) bool {
	first, _, _ := strings.Cut(text, "/")
	info, err := os.Stat(first)
	return err == nil && info.IsDir()
}

func (d *Draft) addImageFile(path string, size int64) (*wire.Image, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	kind, err := image.KindOf(file, size)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	input, err := d.addLoneFile(path, filepath.Base(path))
	return &wire.Image{Kind: wire.Image_Kind(kind), File: input}, err
}
