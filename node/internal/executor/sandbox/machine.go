package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/cgroup"
	"github.com/orthant/orthant/node/internal/executor/confine"
)

// temporaryFolders are where programs leave files and sockets. A command gets its own.
var temporaryFolders = []string{"/tmp", "/var/tmp"}

// resolve follows the links in a path, as far as the path exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

// reaches reports whether a command that may write a shared path can change what another path leads to.
func reaches(shared, path string) bool {
	shared = resolve(shared)
	for ; !within(resolve(path), shared); path = filepath.Dir(path) {
		if path == filepath.Dir(path) {
			return false
		}
	}
	return true
}

// Outermost drops each shared path that lies inside another, since a command may have made it a link to anywhere.
func Outermost(shared []string) []string {
	return slices.DeleteFunc(slices.Clone(shared), func(path string) bool {
		return slices.ContainsFunc(shared, func(other string) bool { return other != path && reaches(other, filepath.Dir(path)) })
	})
}

// CheckShared says why commands cannot be given some absolute paths to write, if they cannot.
func CheckShared(shared, hidden []string) error {
	for _, path := range shared {
		if err := checkShared(path, hidden); err != nil {
			return fmt.Errorf("cannot share %s: %w", path, err)
		}
	}
	return nil
}

func checkShared(path string, hidden []string) error {
	if _, err := os.Stat(path); err != nil {
		return errors.Unwrap(err)
	}
	resolved := resolve(path)
	for _, secret := range hidden {
		// Hiding it inside would not do: one command could rename a folder above it, for the next to read it there.
		if reaches(path, secret) || within(resolved, resolve(secret)) {
			return fmt.Errorf("commands must not reach %s; share a folder beside it", secret)
		}
	}
	if slices.Contains([]string{"/", "/dev", "/run", "/tmp", "/var", "/var/tmp"}, resolved) || within(resolved, "/proc") || within(resolved, "/sys") {
		return errors.New("commands could leave the sandbox through it; share a folder of their own")
	}
	// The peer runs bwrap, getent and others from these, unconfined.
	for _, dir := range searchedFolders() {
		if reaches(path, dir) {
			return fmt.Errorf("a command could plant a program for the peer in %s; share a folder beside it, or take that off the peer's PATH and LD_LIBRARY_PATH", dir)
		}
	}
	if program, err := os.Executable(); err == nil && reaches(path, program) {
		return fmt.Errorf("a command could replace the peer's program %s; share a folder beside it", program)
	}
	return nil
}

// show returns the areas that make a path lead where it does on the machine: its target, and a link if it has one.
func show(path string, as access) []area {
	resolved := resolve(path)
	if resolved == path {
		return []area{{path: path, access: as}}
	}
	return []area{{path: resolved, access: as}, {path: path, access: link, source: resolved}}
}

// isHome tells a folder that can be replaced from the likes of / and /bin, which accounts with no home are given.
func isHome(path string) bool {
	info, err := os.Stat(path)
	if !filepath.IsAbs(path) || err != nil || !info.IsDir() {
		return false
	}
	path = resolve(path)
	return !slices.ContainsFunc([]string{"/usr/bin", "/usr/sbin", "/bin", "/dev", "/etc", "/run", "/tmp", "/var/tmp"},
		func(system string) bool { return within(system, path) })
}

// coveredPaths lists what is hidden from every command, besides the peer's own files.
func coveredPaths() []string {
	// A read-only mount does not stop a connection to a socket, and /run is full of them.
	paths := []string{"/run", "/media", confine.CgroupFolder, serviceSettings}
	if session := os.Getenv("XDG_RUNTIME_DIR"); isHome(session) {
		paths = append(paths, session)
	}
	if agent := os.Getenv("SSH_AUTH_SOCK"); filepath.IsAbs(agent) {
		paths = append(paths, agent)
	}
	if account, err := user.Current(); err == nil && isHome(account.HomeDir) {
		paths = append(paths, account.HomeDir)
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo") // without /proc, bubblewrap fails
	paths = append(paths, automounts(string(mounts))...)
	if os.Geteuid() == 0 {
		// Even with no capability, root reads what it owns.
		paths = append(append(paths, "/home", "/var"), unreadableByOthers("/etc")...)
	}
	return paths
}

// automounts lists the folders where file systems are mounted on demand. One that is mounted while a command runs would reach it writable.
func automounts(mountinfo string) (paths []string) {
	for line := range strings.Lines(mountinfo) {
		mount, source, _ := strings.Cut(line, " - ")
		if fields := strings.Fields(mount); len(fields) > 4 && strings.HasPrefix(source, "autofs ") && !within(fields[4], "/proc") {
			paths = append(paths, cgroup.MountPath(fields[4]))
		}
	}
	return paths
}

func unreadableByOthers(top string) (paths []string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return nil //nolint:nilerr // what root cannot read, its commands cannot
		}
		if info, err := entry.Info(); err == nil && info.Mode()&0o004 == 0 && (info.IsDir() || info.Size() > 0) {
			if paths = append(paths, path); info.IsDir() {
				return filepath.SkipDir
			}
		}
		return nil
	})
	return paths
}

// searchedFolders are where the peer finds programs and their libraries.
func searchedFolders() (dirs []string) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH") + ":" + os.Getenv("LD_LIBRARY_PATH")) {
		if filepath.IsAbs(dir) {
			dirs = append(dirs, filepath.Clean(dir))
		}
	}
	return dirs
}

// installedPaths lists what the programs on the peer's PATH need, which may lie in a folder that is hidden.
// The folder above a bin folder is left out unless it is an environment: ~/.local and ~/.cargo hold credentials.
func installedPaths() (paths []string) {
	for _, dir := range searchedFolders() {
		paths = append(paths, dir)
		if prefix := filepath.Dir(dir); filepath.Base(dir) == "bin" {
			paths = append(paths, filepath.Join(prefix, "lib"), filepath.Join(prefix, "lib64"), filepath.Join(prefix, "libexec"))
			if exists(filepath.Join(prefix, "conda-meta")) || exists(filepath.Join(prefix, "pyvenv.cfg")) {
				paths = append(paths, prefix)
			}
		}
	}
	// This is often a link into /run.
	return slices.DeleteFunc(append(paths, resolve("/etc/resolv.conf")), func(path string) bool { return !exists(path) })
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
