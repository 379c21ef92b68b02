package probe

import (
	"os/exec"
	"runtime"

	"github.com/orthant/orthant/node/internal/image"
)

// findRuntimes labels the host with the container runtimes on PATH. It tries none, since starting one would take longer
// than a whole short run.
func (h *Host) findRuntimes() {
	if runtime.GOOS != "linux" {
		return
	}
	for _, name := range [...]string{image.Podman, image.Apptainer} {
		if program, err := exec.LookPath(name); err == nil {
			h.label(name, image.Present, program)
			h.label(image.AnyRuntime, image.Present, "apptainer or podman")
		}
	}
}
