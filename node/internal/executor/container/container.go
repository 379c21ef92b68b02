// Package container builds the command lines with which Apptainer and Podman load an image and run a command in it.
//
// Each image is loaded into a folder of its own, and each command gets another for the runtime's records. No store
// is shared, so no image can be named by a job that did not bring it, and removing a folder leaves nothing behind.
package container

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/executor/confine"
	"github.com/orthant/orthant/node/internal/image"
)

// The places of a command's own folders in its container.
const (
	workPlace = "/orthant/work"
	homePlace = "/orthant/home"
)

var temporaryPlaces = []string{"/tmp", "/var/tmp"}

// ArchiveName is where in its folder Load finds an archive, not compressed.
const ArchiveName = "archive.tar"

// A Source is an image as a job gives it.
type Source struct {
	Kind      image.Kind
	Reference image.Reference
	File      string
}

// A Step is a program that Load needs to have run, in the image's folder.
type Step struct {
	Args, Env []string
	// Steerable means that an image can make the program write outside that folder, so it belongs in a sandbox.
	Steerable bool
}

// A StepRunner returns what a step printed.
type StepRunner func(Step) (stdout string, err error)

// An Image is ready for any number of commands at once.
type Image interface {
	// Container describes one command's.
	Container(Setting) Container
}

// A Setting is what a container depends on besides its view.
type Setting struct {
	// Scratch is an empty folder for the runtime, which the command does not see.
	Scratch string
	// Devices are the files in /dev of the granted GPUs. GPUs are their names in a container that sees no others.
	Devices, GPUs []string
	// InCgroup means that the runtime is started in a cgroup of the command's own.
	InCgroup bool
}

// A Container confines one command.
type Container interface {
	confine.Wrapper
	// HasInit reports whether the first process in the container is the runtime's, and not the command.
	HasInit() bool
	// Failure tells from the runtime's exit code, and the start of its standard error, why it did not start the command. It is nil if it did.
	Failure(code int, stderr string) error
	// Close clears up what removing the scratch folder would not.
	Close()
}

// ErrNoProgram is the Failure of a command whose program the image lacks.
var ErrNoProgram = errors.New("not found in the image")

// Load makes an image ready in an empty folder. The runtime is image.Apptainer or image.Podman.
func Load(runtime string, source Source, dir string, run StepRunner) (Image, error) {
	program, err := exec.LookPath(runtime)
	if err != nil {
		return nil, err
	}
	if runtime == image.Apptainer {
		return loadApptainer(program, source, dir, run)
	}
	return loadPodman(program, source, dir, run)
}

// url names the image to a runtime that runs in the image's folder. The folder's own path might hold a colon.
func (s Source) url() string {
	switch s.Kind {
	case image.OCIArchive:
		return "oci-archive:" + ArchiveName
	case image.DockerArchive:
		return "docker-archive:" + ArchiveName
	}
	return s.Reference.URL()
}

// registryAccess is how the machine reaches registries. It has no credentials, which would serve every user.
func registryAccess() []string {
	return confine.FromPeer("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR", "CONTAINERS_REGISTRIES_CONF")
}

// A bind shows a file or folder of the machine at a place in the container.
type bind struct {
	source, place string
	readOnly      bool
}

// option is read as CSV by both runtimes, so no name can add a field to it.
func (b bind) option() string {
	fields := []string{"type=bind", "source=" + b.source, "destination=" + b.place}
	if b.readOnly {
		fields = append(fields, "ro")
	}
	var line bytes.Buffer
	_ = csv.NewWriter(&line).WriteAll([][]string{fields}) // a buffer takes anything
	return "--mount=" + strings.TrimSuffix(line.String(), "\n")
}

func below(path, folder string) (rest string, within bool) {
	rest, within = strings.CutPrefix(path+"/", folder+"/")
	return strings.TrimSuffix(rest, "/"), within
}

// A plan is a view in the container's terms.
type plan struct {
	binds []bind
	dir   string
	env   []string
}

// ErrNotShared is the error of a command that is to start in a folder which its container would not have.
var ErrNotShared = errors.New("a container sees only the folders that the machine's owner opens with --share")

func planFor(view confine.View, gpus []string) (p plan, err error) {
	p.binds = []bind{{source: view.Work, place: workPlace}, {source: view.Home, place: homePlace}}
	for _, place := range temporaryPlaces {
		p.binds = append(p.binds, bind{source: view.Temp, place: place})
	}
	for _, m := range view.Mounts {
		p.binds = append(p.binds, bind{m.Source, workPlace + strings.TrimPrefix(m.Target, view.Work), true})
	}
	if view.Dir == view.Work {
		p.dir = workPlace
	}
	for _, path := range view.Shared {
		if err := makePlace(view.Temp, path); err != nil {
			return p, err
		}
		p.binds = append(p.binds, bind{source: path, place: path})
		if _, within := below(filepath.Clean(view.Dir), path); within && p.dir == "" {
			p.dir = filepath.Clean(view.Dir)
		}
	}
	if p.dir == "" {
		return p, ErrNotShared
	}
	own := []string{"PWD=" + p.dir, "CUDA_VISIBLE_DEVICES=" + strings.Join(gpus, ",")}
	p.env = append(slices.DeleteFunc(slices.Clone(view.Env), func(variable string) bool {
		return strings.HasPrefix(variable, "PWD=") || strings.HasPrefix(variable, "CUDA_VISIBLE_DEVICES=")
	}), own...)
	return p, nil
}

// makePlace is for a shared path in a temporary folder. Apptainer makes no mount point inside another mount.
func makePlace(temp, shared string) error {
	for _, place := range temporaryPlaces {
		rest, within := below(shared, place)
		if !within {
			continue
		}
		info, err := os.Stat(shared)
		if err != nil {
			return err
		}
		if at := filepath.Join(temp, rest); info.IsDir() {
			return os.MkdirAll(at, 0o700)
		} else if err := os.MkdirAll(filepath.Dir(at), 0o700); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(temp, rest), nil, 0o600)
	}
	return nil
}

func (p plan) mountOptions() (options []string) {
	for _, b := range p.binds {
		options = append(options, b.option())
	}
	return options
}

// complaint turns what a runtime printed into an error of one line.
func complaint(runtime, stderr string) error {
	return fmt.Errorf("%s: %s", runtime, strings.Join(strings.Fields(stderr), " "))
}
