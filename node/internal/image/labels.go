package image

// The labels by which a machine advertises its runtimes. Those of the two runtimes are also their programs' names.
const (
	Apptainer  = "apptainer"
	Podman     = "podman"
	AnyRuntime = "containers"
	// Present is the value of each.
	Present = "yes"
)

// Label returns the label that a machine must have to run an image. Only one InRegistry has a reference.
func Label(kind Kind, reference Reference) string {
	switch {
	case kind == SIF:
		return Apptainer
	case reference.Local():
		return Podman
	}
	return AnyRuntime
}

// Remedy says how a machine comes by one of these labels. It is empty for any other.
func Remedy(label string) string {
	what := map[string]string{Apptainer: "Apptainer", Podman: "Podman", AnyRuntime: "Apptainer or Podman"}[label]
	if what == "" {
		return ""
	}
	return "install " + what + " on a Linux machine, on its peer's PATH, and restart that peer"
}
