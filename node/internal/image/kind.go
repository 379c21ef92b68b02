package image

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
)

// A Kind is a form in which a job gives an image. The numbers are those of a signed job.
type Kind int32

// The kinds of image.
const (
	InRegistry Kind = iota
	SIF
	OCIArchive
	DockerArchive
)

const (
	// A SIF has its magic word after a line that lets it be run as a script.
	sifMagic, sifMagicAt = "SIF_MAGIC\x00", 32
	gzipMagic            = "\x1f\x8b"
)

var errNoImage = errors.New("it is not a SIF, an OCI archive or a docker archive; make one with apptainer build, podman save or docker save")

func hasAt(file io.ReaderAt, at int64, magic string) bool {
	found := make([]byte, len(magic))
	_, err := file.ReadAt(found, at)
	return err == nil && string(found) == magic
}

// Compressed reports whether a file is in gzip's format.
func Compressed(file io.ReaderAt) bool { return hasAt(file, 0, gzipMagic) }

// KindOf tells an image file by its content. An archive may be compressed with gzip.
func KindOf(file io.ReaderAt, size int64) (_ Kind, err error) {
	if hasAt(file, sifMagicAt, sifMagic) {
		return SIF, nil
	}
	var content io.Reader = io.NewSectionReader(file, 0, size)
	if Compressed(file) {
		if content, err = gzip.NewReader(content); err != nil {
			return 0, errNoImage
		}
	}
	return kindOfArchive(tar.NewReader(content))
}

func kindOfArchive(archive *tar.Reader) (Kind, error) {
	var entries int
	var manifest, layout, links bool
	for ; ; entries++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) || err != nil && entries == 0 {
			break
		} else if err != nil {
			return 0, fmt.Errorf("the archive is damaged: %w", err)
		}
		name := path.Clean(header.Name)
		manifest, layout = manifest || name == "manifest.json", layout || name == "oci-layout"
		links = links || header.Typeflag == tar.TypeSymlink || header.Typeflag == tar.TypeLink
	}
	switch {
	case manifest: // Docker writes archives that are both.
		return DockerArchive, nil
	case !layout:
		return 0, errNoImage
	case links:
		// A runtime unpacks an OCI archive before it reads it, and a link could then lead to any file of the machine.
		return 0, errors.New("an OCI archive may hold only files and folders, and this one has a link")
	}
	return OCIArchive, nil
}
