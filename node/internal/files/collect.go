package files

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// maxHops bounds the links that a pattern may be led through, as the kernel does for a path.
const maxHops = 40

// A Selection is what output patterns select in a work folder. The zero value selects nothing.
type Selection struct {
	// Missing has the position of each pattern for which nothing is collected.
	Missing []int
	// Skipped names what was selected and cannot be collected.
	Skipped []Omission
	// Overflow is set if more was selected than a result can hold. What fits is still collected.
	Overflow error

	// workDir is top joined with below. See SelectBelow.
	workDir, top, below string
	// members are in order of name, so each folder comes before what it holds.
	members []member
	// shrunk has the names of files that once spoiled a Pack by shrinking.
	shrunk sync.Map
}

// Empty reports whether there is nothing to collect.
func (s *Selection) Empty() bool { return len(s.members) == 0 }

// Select finds what globs select in workDir. A selected folder is taken whole.
// It changes nothing, reads no folder that the patterns cannot reach, and follows
// no link out of workDir. It fails only with an error that is Exhausted.
// The lent paths are not the command's own, and are passed over with all below them.
func Select(workDir string, globs []string, lent ...string) (*Selection, error) {
	return SelectBelow(workDir, ".", globs, lent...)
}

// SelectBelow is Select in the folder below, inside top, where others may replace a folder with a link. It follows no
// link that leaves top, and neither does a later Pack.
func SelectBelow(top, below string, globs []string, lent ...string) (*Selection, error) {
	if len(globs) == 0 {
		return &Selection{}, nil
	}
	c := newCollector(filepath.Join(top, below), len(globs))
	c.top, c.below = top, below
	for _, name := range lent {
		c.lent[name] = true
	}
	var searches []search
	for i, glob := range globs {
		// A pattern that an item has made invalid selects nothing.
		routes, _ := routesOf(glob)
		for _, r := range routes {
			searches = append(searches, search{pattern: i, rest: r})
		}
	}
	var err error
	if c.root, err = c.open(); err != nil {
		c.cannotRead(".", err)
	} else {
		defer c.root.Close()
		c.enter(".", searches)
		c.noteDanglingLinks()
	}
	for i, matched := range c.matched {
		if !matched {
			c.Missing = append(c.Missing, i)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.skipped)) {
		c.Skipped = append(c.Skipped, Omission{name, c.skipped[name]})
	}
	c.members = slices.SortedFunc(maps.Values(c.taken), func(a, b member) int { return strings.Compare(a.name, b.name) })
	return c.Selection, c.exhausted
}

func (s *Selection) open() (*os.Root, error) {
	if s.below == "." || s.top == "" {
		return os.OpenRoot(s.workDir)
	}
	top, err := os.OpenRoot(s.top)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	return top.OpenRoot(s.below)
}

type collector struct {
	*Selection
	root    *os.Root
	lent    map[string]bool
	matched []bool
	taken   map[string]member
	// files counts what is taken, besides folders.
	files     int
	skipped   map[string]string
	exhausted error
}

func newCollector(workDir string, patterns int) *collector {
	return &collector{Selection: &Selection{workDir: workDir}, lent: map[string]bool{}, matched: make([]bool, patterns), taken: map[string]member{}, skipped: map[string]string{}}
}

// A search is what is left of a pattern at some entry. With no step left, it selects that entry and all below it.
type search struct {
	pattern int
	rest    route
	// wild is set once a wildcard has matched, and hops counts the links passed.
	wild bool
	hops int
}

func (s search) selects() bool { return len(s.rest) == 0 || len(s.rest) == 1 && s.rest[0] == anyDepth }

// descend returns the searches that go on at an entry of a folder.
func descend(searches []search, name string) (next []search) {
	add := func(s search) {
		if !slices.ContainsFunc(next, func(o search) bool {
			return o.pattern == s.pattern && len(o.rest) == len(s.rest) && (len(s.rest) == 0 || &o.rest[0] == &s.rest[0])
		}) {
			next = append(next, s)
		}
	}
	for _, s := range searches {
		if s.selects() {
			add(s)
			continue
		}
		if s.rest[0] == anyDepth {
			s.wild = true
			add(s)
			s.rest = s.rest[1:]
		}
		if s.rest[0].matches(name) {
			s.wild, s.rest = s.wild || !s.rest[0].literal, s.rest[1:]
			add(s)
		}
	}
	return next
}

// enter visits the entries of a folder, and reports whether it could be read.
func (c *collector) enter(folder string, searches []search) bool {
	names, err := c.candidates(folder, searches)
	if err != nil {
		// A folder that "**" only wanders into is not worth a word.
		if folder == "." || Exhausted(err) || slices.ContainsFunc(searches, func(s search) bool { return s.selects() || s.rest[0] != anyDepth }) {
			c.cannotRead(folder, err)
		}
		return false
	}
	for _, name := range names {
		if next := descend(searches, name); len(next) > 0 && c.Overflow == nil {
			c.visit(path.Join(folder, name), next)
		}
	}
	return true
}

// candidates lists a folder only if a wildcard needs it.
func (c *collector) candidates(folder string, searches []search) (names []string, err error) {
	if slices.ContainsFunc(searches, func(s search) bool { return len(s.rest) == 0 || !s.rest[0].literal }) {
		names, err = namesIn(c.root, folder)
	} else {
		for _, s := range searches {
			names = append(names, s.rest[0].text)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func namesIn(root *os.Root, folder string) ([]string, error) {
	f, err := root.OpenFile(folder, os.O_RDONLY|noBlock, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

func (c *collector) visit(name string, searches []search) {
	selected := slices.ContainsFunc(searches, search.selects)
	info, err := c.root.Lstat(name)
	switch {
	case os.IsNotExist(err):
	case err != nil:
		c.cannotRead(name, err)
	case isBookkeeping(path.Base(name)) || c.lent[name]:
	case len(name) > MaxPath:
		if selected || info.IsDir() {
			c.skipped[name] = errLongPath.Error()
		}
	case info.IsDir():
		if c.enter(name, searches) && selected {
			c.take(member{name: name, kind: dir, Attributes: attributesOf(info)}, searches)
		}
	case info.Mode().Type() == fs.ModeSymlink:
		c.visitLink(name, info, searches)
	case !selected:
	case !info.Mode().IsRegular():
		c.skipped[name] = special(info.Mode())
	default:
		f, _, err := openRegular(c.root.OpenFile, name)
		if err != nil {
			c.cannotRead(name, err)
			return
		}
		f.Close()
		c.take(member{name: name, kind: file}, searches)
	}
}

// visitLink takes a link that is selected, or that a pattern spells out as a folder on its way.
// In the second case the search goes on where the link points.
func (c *collector) visitLink(name string, info fs.FileInfo, searches []search) {
	through := slices.DeleteFunc(slices.Clone(searches), func(s search) bool { return s.wild || len(s.rest) == 0 || s.hops == maxHops })
	if len(through) == 0 && !slices.ContainsFunc(searches, search.selects) {
		return
	}
	text, err := c.root.Readlink(name)
	if err != nil {
		c.cannotRead(name, err)
		return
	}
	target, inside := c.confine(name, text)
	if !inside {
		c.skipped[name] = "is a link that leaves the work folder"
		return
	}
	c.take(member{name: name, kind: symlink, target: target, Attributes: Attributes{ModTime: info.ModTime()}}, searches)
	for i, s := range through {
		through[i] = search{pattern: s.pattern, rest: append(literalRoute(destination(name, target)), s.rest...), hops: s.hops + 1}
	}
	c.enter(".", through)
}

// confine rewrites the target of a link that points into the work folder, so that it holds wherever the result lands.
func (c *collector) confine(name, text string) (target string, inside bool) {
	if target = filepath.ToSlash(text); !filepath.IsAbs(text) && confined(name, target) {
		return target, true
	}
	top, err := filepath.Abs(c.workDir)
	if err == nil {
		top, err = filepath.EvalSymlinks(top)
	}
	if err != nil {
		return "", false
	}
	to, inside := places{top: "."}.locate(filepath.Join(top, name), text)
	target = linkTo(name, to)
	return target, inside && confined(name, target)
}

// take collects a member with the folders above it, and credits the searches that select it.
func (c *collector) take(m member, searches []search) {
	if _, taken := c.taken[m.name]; !taken {
		// The margin is for the streams, and for the folders above the last file.
		if m.kind != dir && c.files == MaxEntries || len(c.taken) >= 2*MaxEntries-MaxPath {
			c.Overflow = &OutputError{m.name, fmt.Errorf("passes the limit of %d collected files; have the command make an archive", MaxEntries)}
			return
		}
		if c.taken[m.name] = m; m.kind != dir {
			c.files++
		}
	}
	for parent := path.Dir(m.name); parent != "." && c.taken[parent].kind == absent; parent = path.Dir(parent) {
		above := member{name: parent, kind: dir, Attributes: Attributes{Mode: permissions(true)}}
		if info, err := c.root.Lstat(parent); err == nil {
			above.Attributes = attributesOf(info)
		}
		c.taken[parent] = above
	}
	for _, s := range searches {
		c.matched[s.pattern] = c.matched[s.pattern] || s.selects()
	}
}

// noteDanglingLinks names what collected links point at and no pattern selects, since it is about to be lost.
func (c *collector) noteDanglingLinks() {
	for _, m := range c.taken {
		if m.kind != symlink {
			continue
		}
		to := destination(m.name, m.target)
		if _, named := c.skipped[to]; named || to == "." || c.taken[to].kind != absent || path.Dir(to) != "." && c.taken[path.Dir(to)].kind == symlink {
			continue
		}
		if _, err := c.root.Lstat(to); err == nil {
			c.skipped[to] = "is selected by no pattern, though a collected link points at it"
		}
	}
}

func (c *collector) cannotRead(name string, err error) {
	if c.skipped[name] = unreadable(err); Exhausted(err) {
		c.exhausted = fmt.Errorf("cannot collect %q: %w", name, err)
	}
}
