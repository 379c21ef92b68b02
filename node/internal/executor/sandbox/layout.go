package sandbox

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// An access is what a command finds at a path, and below it.
type access int

// Where two areas have one path, the later access in this list wins.
const (
	readOnly     access = iota // the machine's own files
	hiddenFolder               // an empty folder
	hiddenFile                 // a file that cannot be opened
	private                    // a folder of the command's own, in place of the machine's
	writable                   // the machine's own files
	link                       // a symbolic link that a hidden or private folder would otherwise lose
)

func (a access) showsMachine() bool { return a == readOnly || a == writable }

// An area is a path with no link in it, and what a command finds there.
type area struct {
	path   string
	access access
	source string // the folder of a private area, or the target of a link
	// holdsWork marks a hidden folder that is worth a mount even in a private one, where the folders
	// on the way to the work folder would otherwise be made on disk and removed again.
	holdsWork bool
}

// A layout is the file system as a command sees it. The deepest area that holds a path decides, and what none holds is read-only.
type layout []area

// within reports whether a clean path is folder, or lies below it.
func within(path, folder string) bool {
	rest, found := strings.CutPrefix(path, strings.TrimSuffix(folder, "/"))
	return found && (rest == "" || rest[0] == '/')
}

// arrange puts parents first, and leaves out the areas that would change nothing. It also leaves out those inside
// a writable area: the owner has shared all of that, and a command could move a mount's place away or put a link there.
func arrange(areas []area) (l layout) {
	slices.SortStableFunc(areas, func(a, b area) int { return cmp.Or(strings.Compare(a.path, b.path), cmp.Compare(b.access, a.access)) })
	for _, a := range slices.CompactFunc(areas, func(a, b area) bool { return a.path == b.path }) {
		around := l.at(a.path).access
		hides := a.access == hiddenFolder || a.access == hiddenFile
		switch {
		case around == writable, around == link:
		case hides && around != readOnly && (around != private || !a.holdsWork):
		case (a.access == readOnly || a.access == link) && around == readOnly:
		default:
			l = append(l, a)
		}
	}
	return l
}

// at returns the area that decides a path.
func (l layout) at(path string) area {
	for _, a := range slices.Backward(l) {
		if within(path, a.path) {
			return a
		}
	}
	return area{path: "/", access: readOnly}
}

// places returns the folders on disk that bubblewrap makes inside private areas, on the way to the other areas and to a further path.
func (l layout) places(further string) (folders []string) {
	for _, a := range append(slices.Clone(l), area{path: further}) {
		around := l.at(filepath.Dir(a.path))
		if a.access == link {
			a.path = filepath.Dir(a.path)
		}
		if around.access == private {
			folders = append(folders, around.source+strings.TrimPrefix(a.path, around.path))
		}
	}
	return folders
}

// mounts returns the options of bubblewrap that make the areas. Hidden folders stay writable, for later mounts to be placed in.
func (l layout) mounts() (options []string) {
	for _, a := range l {
		switch a.access {
		case readOnly:
			options = append(options, "--ro-bind-try", a.path, a.path)
		case hiddenFolder:
			options = append(options, "--tmpfs", a.path)
		case hiddenFile:
			// A device cannot be opened through an ordinary mount.
			options = append(options, "--ro-bind", "/dev/null", a.path)
		case private:
			options = append(options, "--bind", a.source, a.path)
		case link:
			options = append(options, "--symlink", a.source, a.path)
		case writable:
			if within(a.path, "/dev") {
				options = append(options, "--dev-bind", a.path, a.path)
			} else {
				options = append(options, "--bind", a.path, a.path)
			}
		}
	}
	return options
}

// seals returns the options that make the hidden folders read-only. They must follow every mount inside those.
func (l layout) seals() (options []string) {
	for _, a := range l {
		if a.access == hiddenFolder {
			options = append(options, "--remount-ro", a.path)
		}
	}
	return options
}
