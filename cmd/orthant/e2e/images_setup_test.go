//go:build linux

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
)

// eachRuntime runs a test on both. They take a step of their own in .ci/run, which asks for them.
func eachRuntime(t *testing.T, test func(t *testing.T, runtime string)) {
	t.Parallel()
	for _, runtime := range []string{"apptainer", "podman"} {
		t.Run(runtime, func(t *testing.T) {
			needsRuntimes(t)
			t.Parallel()
			test(t, runtime)
		})
	}
}

func needsRuntimes(tb testing.TB) {
	tb.Helper()
	if os.Getenv("ORTHANT_CONTAINERS") == "" {
		tb.Skip("set ORTHANT_CONTAINERS=1 to run commands under Apptainer and Podman")
	}
	for _, name := range []string{"apptainer", "podman", "runc", "busybox", "bwrap"} {
		_, err := exec.LookPath(name)
		must(tb, err)
	}
}

// An entry of an archive is a folder if its name ends with a slash.
type entry struct{ name, content, link string }

func archiveOf(tb testing.TB, entries ...entry) string {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, e := range entries {
		// The owner is one that no test can become.
		header := &tar.Header{Name: e.name, Mode: 0o755, Uid: 77, Gid: 77, Size: int64(len(e.content)), Linkname: e.link}
		if e.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		must(tb, archive.WriteHeader(header))
		_, err := archive.Write([]byte(e.content))
		must(tb, err)
	}
	must(tb, archive.Close())
	return data.String()
}

// testImage has a static busybox. Its user, entry point and volume are there to be overruled.
type testImage struct {
	tb                      testing.TB
	layer, config, manifest string
}

func digestOf(blob string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(blob))) }

const manifestType = "application/vnd.oci.image.manifest.v1+json"

func describeBlob(mediaType, blob string) string {
	return fmt.Sprintf(`{"mediaType":%q,"digest":"sha256:%s","size":%d}`, mediaType, digestOf(blob), len(blob))
}

func newImage(tb testing.TB, mark string, more ...entry) testImage {
	busybox, err := exec.LookPath("busybox")
	must(tb, err)
	entries := []entry{{name: "bin/"}, {name: "etc/"}, {name: "bin/busybox", content: read(busybox)}, {name: "mark", content: mark}}
	for name := range strings.FieldsSeq("sh cat sleep ls mkdir chmod kill true wc") {
		entries = append(entries, entry{name: "bin/" + name, link: "busybox"})
	}
	i := testImage{tb: tb, layer: archiveOf(tb, append(entries, more...)...)}
	i.config = fmt.Sprintf(`{"architecture":%q,"os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:%s"]},
		"config":{"Env":["PATH=/bin","KEPT=image","REPLACED=image"],"User":"77","Entrypoint":["/absent"],"Volumes":{"/volume":{}}}}`, runtime.GOARCH, digestOf(i.layer))
	i.manifest = fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,"config":%s,"layers":[%s]}`, manifestType,
		describeBlob("application/vnd.oci.image.config.v1+json", i.config), describeBlob("application/vnd.oci.image.layer.v1.tar", i.layer))
	return i
}

func (i testImage) dockerArchive(tag string) string {
	config := digestOf(i.config) + ".json"
	return archiveOf(i.tb, entry{name: "layer.tar", content: i.layer}, entry{name: config, content: i.config},
		entry{name: "manifest.json", content: fmt.Sprintf(`[{"Config":%q,"RepoTags":[%q],"Layers":["layer.tar"]}]`, config, tag)})
}

func (i testImage) ociArchive() string {
	entries := []entry{
		{name: "oci-layout", content: `{"imageLayoutVersion":"1.0.0"}`}, {name: "blobs/"}, {name: "blobs/sha256/"},
		{name: "index.json", content: `{"schemaVersion":2,"manifests":[` + describeBlob(manifestType, i.manifest) + `]}`},
	}
	for _, blob := range []string{i.layer, i.config, i.manifest} {
		entries = append(entries, entry{name: "blobs/sha256/" + digestOf(blob), content: blob})
	}
	return archiveOf(i.tb, entries...)
}

// serve makes the image the tag 1 of every name in a registry on loopback, and counts the fetches of its layer.
func (i testImage) serve() (registry string, fetches *atomic.Int32) {
	fetches = new(atomic.Int32)
	blobs := map[string]string{"v2": "{}", "1": i.manifest}
	for _, blob := range []string{i.layer, i.config, i.manifest} {
		blobs["sha256:"+digestOf(blob)] = blob
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		blob, found := blobs[path.Base(r.URL.Path)]
		if !found {
			http.NotFound(w, r)
			return
		}
		if blob == i.layer && r.Method == http.MethodGet {
			fetches.Add(1)
		}
		w.Header().Set("Content-Type", manifestType)
		w.Header().Set("Docker-Content-Digest", "sha256:"+digestOf(blob))
		w.Header().Set("Content-Length", fmt.Sprint(len(blob)))
		_, _ = w.Write([]byte(blob))
	}))
	i.tb.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://"), fetches
}

const nobody = 65534

// A containerHost is a machine whose commands run with no privilege, and can gain none, as under the service.
type containerHost struct {
	*machine
	// share is a folder for --share, and bin is first on PATH.
	share, bin string
	// unprivileged is a script that runs its arguments as the machine's user.
	unprivileged string
}

// newContainerHost has the image "plain" in image.tar.
func newContainerHost(tb testing.TB) containerHost {
	h := containerHost{machine: newMachine(tb), share: tb.TempDir(), bin: tb.TempDir()}
	h.program, h.unprivileged = filepath.Join(h.bin, "orthant"), filepath.Join(h.bin, "unprivileged")
	h.env = []string{"PATH=" + h.bin + ":" + os.Getenv("PATH")}
	must(tb, os.Link(program(tb), filepath.Join(h.bin, "built")))
	h.script("orthant", fmt.Sprintf(`exec unprivileged %s/built "$@"`, h.bin))
	h.script("unprivileged", `exec setpriv --no-new-privs "$@"`)
	if os.Geteuid() == 0 {
		// The user nobody gets subordinate IDs, as a login has, in a file that only these processes see.
		h.script("subuid", "nobody:200000:65536")
		h.script("unprivileged", fmt.Sprintf(`exec unshare --mount sh -c 'for f in /etc/subuid /etc/subgid; do [ ! -e $f ] || mount --bind %s/subuid $f; done
			exec setpriv --reuid %[2]d --regid %[2]d --clear-groups --no-new-privs --pdeathsig KILL "$@"' - "$@"`, h.bin, nobody))
		must(tb, os.Chmod(filepath.Dir(h.home), 0o755))
		must(tb, os.Chown(h.home, nobody, nobody))
		must(tb, os.Chown(h.share, nobody, nobody))
	}
	h.put("image.tar", newImage(tb, "plain").dockerArchive("localhost/plain:1"))
	return h
}

func (h containerHost) script(name, text string) {
	must(h.tb, os.WriteFile(filepath.Join(h.bin, name), []byte("#!/bin/sh\n"+text+"\n"), 0o755))
}

// put writes a file of the machine's user, in the home folder.
func (h containerHost) put(name, content string) {
	must(h.tb, os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	write(h.tb, h.path(name), content)
	if os.Geteuid() == 0 {
		must(h.tb, os.Chown(h.path(name), nobody, nobody))
	}
}

func (h containerHost) serve(flags ...string) containerHost {
	h.machine.serve(append([]string{"--sandbox", "--share", h.share}, flags...)...)
	return h
}

// in runs a command in an image.
func (h containerHost) in(runtime, image string, args ...string) *process {
	return h.orthant(append([]string{"run", "--need", runtime + "=yes", "--image", image}, args...)...)
}

// tool runs a program as the machine's user.
func (h containerHost) tool(args ...string) *process {
	return launch(h.tb, h.command(h.unprivileged, args...))
}

// processes lists those that have the state folder among their mounts or arguments, or in their environment, other than Orthant's own.
func (h containerHost) processes() (found []string) {
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		line := read(folder + "/cmdline")
		if line != "" && !strings.HasPrefix(line, "subtask-supervisor") && strings.Contains(line+read(folder+"/environ")+read(folder+"/mountinfo"), h.dir+"/work") {
			found = append(found, strings.ReplaceAll(line, "\x00", " "))
		}
	}
	return found
}
