package container

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/executor/confine"
	"github.com/orthant/orthant/node/internal/image"
)

// apptainerSettings take the place of the machine's, which may mount anything.
//
// To add its user to an image's /etc/passwd and /etc/group, Apptainer reads them from outside the container.
// If the image has made them links, it then shows the command any file that the peer can read.
const apptainerSettings = `config passwd = no
config group = no
mount home = no
mount tmp = no
mount hostfs = no
bind path = /etc/localtime
bind path = /etc/hosts
`

// apptainerImage is a SIF, or a folder. An archive becomes a folder, which needs no FUSE to run.
type apptainerImage struct {
	program, path string
	// extract is set for a SIF that cannot be mounted.
	extract bool
}

func loadApptainer(program string, source Source, dir string, run StepRunner) (Image, error) {
	if source.Kind == image.SIF {
		return &apptainerImage{program: program, path: source.File, extract: !hasFUSE()}, nil
	}
	const root = "root"
	_, err := run(Step{
		Args: []string{program, "--silent", "--nocolor", "build", "--disable-cache", "--fix-perms", "--sandbox", root, source.url()},
		Env:  append(registryAccess(), "HOME="+dir, "APPTAINER_CONFIGDIR="+dir, "APPTAINER_CACHEDIR="+dir, "APPTAINER_TMPDIR="+dir),
		// It writes /etc/hosts and other files into the image, through whatever links the image has there.
		Steerable: true,
	})
	return &apptainerImage{program: program, path: filepath.Join(dir, root)}, err
}

func hasFUSE() bool {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	return err == nil && device.Close() == nil
}

func (i *apptainerImage) Container(s Setting) Container { return &apptainer{i, s} }

type apptainer struct {
	*apptainerImage
	Setting
}

func (a *apptainer) Wrap(view confine.View, command []string) (confine.Line, error) {
	p, err := planFor(view, a.GPUs)
	if err != nil {
		return confine.Line{}, err
	}
	settings, empty := filepath.Join(a.Scratch, "apptainer.conf"), filepath.Join(a.Scratch, "empty")
	if err := cmp.Or(os.WriteFile(settings, []byte(apptainerSettings), 0o600), os.Mkdir(empty, 0o700)); err != nil {
		return confine.Line{}, err
	}
	if _, err := os.Stat(confine.CgroupFolder); err == nil {
		p.binds = append(p.binds, bind{empty, confine.CgroupFolder, true})
	}
	args := []string{
		"apptainer", "--silent", "--nocolor", "--config", settings, "exec", "--userns", "--containall", "--no-privs", "--no-eval",
		"--no-mount", "home,tmp,cwd", "--home", homePlace, "--pwd", p.dir,
	}
	if a.extract {
		args = append(args, "--unsquash")
	}
	if len(a.Devices) > 0 {
		args = append(args, "--nv")
		// That brings the driver's libraries, and every card.
		cards, _ := filepath.Glob("/dev/nvidia[0-9]*") // the pattern is valid
		for _, card := range slices.DeleteFunc(cards, func(card string) bool { return slices.Contains(a.Devices, card) }) {
			p.binds = append(p.binds, bind{os.DevNull, card, true})
		}
	}
	env := append(confine.FromPeer("PATH"), "HOME="+a.Scratch, "APPTAINER_CONFIGDIR="+a.Scratch, "APPTAINER_CACHEDIR="+a.Scratch, "APPTAINER_TMPDIR="+a.Scratch)
	for _, variable := range p.env {
		// With the prefix it means nothing to Apptainer or its loader, and is only passed on. Its --env would split a value at commas.
		env = append(env, "APPTAINERENV_"+variable)
	}
	return confine.Line{Program: a.program, Args: slices.Concat(args, p.mountOptions(), []string{a.path}, command), Env: env}, nil
}

func (*apptainer) HasInit() bool { return true }

// Failure knows Apptainer's own messages by their form. They come before any of the command's.
func (*apptainer) Failure(code int, stderr string) error {
	own := func(level string) bool { return strings.HasPrefix(stderr, level) }
	switch {
	case code != 255 && code != 1, !slices.ContainsFunc([]string{"FATAL:   ", "ERROR:   ", "ERROR  : ", "\x1b[91mERROR  : "}, own):
		return nil
	case code == 1 && !strings.Contains(stderr, "ERROR  : "):
		return nil
	case strings.Contains(stderr, "executable file not found"), own("FATAL:   stat ") && strings.Contains(stderr, "no such file"):
		return ErrNoProgram
	}
	return complaint(image.Apptainer, stderr)
}

func (*apptainer) Close() {}
