package spec

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/image"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// readImage follows layOut. An image file is needed like an input, but is no part of the inputs' digest.
func (g *Group) readImage() error {
	given := g.GetImage()
	if given == nil {
		return nil
	}
	if err := checkNames(g.GetEnv()); err != nil {
		return err
	}
	switch kind, file := image.Kind(given.GetKind()), given.GetFile(); {
	case kind == image.InRegistry && file == nil:
		full, err := image.ParseReference(given.GetReference())
		if err == nil && string(full) != given.GetReference() {
			err = fmt.Errorf("the reference %.80q does not name its registry", given.GetReference())
		}
		return err
	case kind < image.SIF || kind > image.DockerArchive || given.GetReference() != "",
		file == nil || file.GetDir() || file.GetLink() != "" || file.GetSameAs() != "":
		return errors.New("its image is neither a reference nor a file of a known kind")
	}
	g.ImageFile = new(unpackInput(given.GetFile()))
	g.Needed, g.InputBytes = append(slices.Clip(g.Needed), *g.ImageFile), g.InputBytes+g.ImageFile.Size
	return files.CheckEntries([]files.Entry{*g.ImageFile})
}

// checkNames refuses the variables that a runtime would drop, or read as something else.
func checkNames(env []string) error {
	for _, variable := range env {
		name, _, _ := strings.Cut(variable, "=")
		odd := func(r rune) bool {
			return r != '_' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
		}
		if strings.ContainsFunc(name, odd) || strings.IndexAny(name, "0123456789") == 0 {
			return fmt.Errorf("with --image, the name of a variable has only letters, digits and _, and no digit first; rename %.40q", name)
		}
		if name == "HOME" {
			return errors.New("with --image, HOME is a folder of the command's own; leave it out of --env, or set it in the command")
		}
	}
	return nil
}

// requireRuntime adds to a task's requirement the label of the machines that can run its image.
func requireRuntime(task *wire.Task) {
	if given := task.GetImage(); given != nil {
		term := image.Label(image.Kind(given.GetKind()), image.Reference(given.GetReference())) + "=" + image.Present
		if !slices.Contains(strings.Fields(task.GetNeed()), term) {
			task.Need += " " + term
		}
	}
}

// imageText stands for a task's image in a cache key.
func (g *Group) imageText() string {
	return fmt.Sprintf("%q %x", g.GetImage().GetReference(), g.GetImage().GetFile().GetDigest())
}
