// Package image tells what a container image is, and which machines can run it.
package image

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	// scheme may precede a reference, as Apptainer's users write it.
	scheme = "docker://"
	// defaultRegistry is the one that a name without a registry has always meant.
	defaultRegistry = "docker.io"
	// localRegistry begins the names that Podman gives to the images that it builds.
	localRegistry = "localhost"
	maxReference  = 512
)

// transports are the prefixes by which the runtimes name something other than an image in a registry.
var transports = []string{
	"atomic", "containers-storage", "dir", "docker-archive", "docker-daemon", "http", "https", "instance", "ipfs",
	"library", "localimage", "oci", "oci-archive", "oras", "ostree", "shub", "sif", "tarball",
}

// fullReference is REGISTRY/NAME[:TAG][@DIGEST], as the OCI distribution specification has it. It is compiled only if used.
var fullReference = sync.OnceValue(func() *regexp.Regexp {
	const (
		host = `[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?(:[0-9]+)?`
		step = `[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*`
	)
	return regexp.MustCompile(`^` + host + `(/` + step + `)+(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?$`)
})

// A Reference names an image in a registry, in full. So both runtimes read it alike, and
// neither can take it for an option, a file, a daemon or the ID of an image.
type Reference string

// ParseReference adds the registry to a name that has none.
func ParseReference(text string) (Reference, error) {
	name := strings.TrimPrefix(text, scheme)
	if prefix, _, found := strings.Cut(name, ":"); found && slices.Contains(transports, prefix) {
		return "", fmt.Errorf("%.80q is not an image in a registry; save the image to a file, and give that file's path", text)
	}
	if first, _, found := strings.Cut(name, "/"); !found {
		name = defaultRegistry + "/library/" + name
	} else if !strings.ContainsAny(first, ".:") && first != localRegistry {
		name = defaultRegistry + "/" + name
	}
	if len(name) > maxReference || !fullReference().MatchString(name) {
		return "", fmt.Errorf("%.80q is neither a file nor a reference like REGISTRY/NAME:TAG", text)
	}
	return Reference(name), nil
}

// URL is how a runtime is told to fetch the image.
func (r Reference) URL() string { return scheme + string(r) }

// Local reports whether the image is in a machine's own Podman store, and in no registry.
func (r Reference) Local() bool { return strings.HasPrefix(string(r), localRegistry+"/") }

// Pinned reports whether the reference will always mean the same image.
func (r Reference) Pinned() bool { return strings.Contains(string(r), "@") }

// LooksLikePath reports whether a user who wrote text must have meant a file.
func LooksLikePath(text string) bool {
	if strings.HasPrefix(text, scheme) {
		return false
	}
	endings := []string{".sif", ".simg", ".img", ".sqsh", ".oci", ".tar", ".tgz", ".gz", ".xz", ".zst", ".bz2"}
	return strings.IndexAny(text, "/.~") == 0 || strings.Contains(text, `\`) ||
		!strings.Contains(text, ":") && slices.ContainsFunc(endings, func(end string) bool { return strings.HasSuffix(strings.ToLower(text), end) })
}
