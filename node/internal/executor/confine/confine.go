// Package confine describes what a confined command may see, and how another program is asked to hold it to that.
package confine

import "os"

// A View is all that one command is given. Every path is absolute, and names the same place inside and outside
// unless it is said otherwise.
type View struct {
	// Work is the command's work folder, which it may write.
	Work string
	// AllWork holds Work, and is the same for every command.
	AllWork string
	// Temp and Home are folders of its own, to be shown as /tmp and as its home folder. They hold at most the Places of an earlier line.
	Temp, Home string
	// Mounts lie inside Work.
	Mounts []Mount
	// Shared are the paths that every command may write.
	Shared []string
	// GPUs are the devices that it was granted, named as in CUDA_VISIBLE_DEVICES.
	GPUs []string
	// Dir is where it starts: Work, or a folder that the job names.
	Dir string
	// Env is its whole environment, as KEY=value.
	Env []string
}

// A Mount shows the file or folder Source, read-only, in place of Target.
type Mount struct{ Source, Target string }

// A Line is a program to start in place of a command, which confines the command and runs it.
type Line struct {
	Program string
	Args    []string // with the program's name first
	// Env is the environment of Program, which runs unconfined. Nothing that a job
	// has chosen may be in it: LD_PRELOAD, for one, would run the job's code there.
	Env []string
	// Bubblewrap, if set, says that Program is bwrap, and holds the options that it is to read from a file.
	Bubblewrap []string
	// Devices are the machine's files in /dev that bwrap gives the command.
	Devices []string
	// Places are the folders in Temp and Home that Program makes for every command, to mount on.
	Places []string
}

// A Wrapper is one way to confine commands.
type Wrapper interface {
	// Wrap returns the line that runs args with nothing but the view.
	Wrap(view View, args []string) (Line, error)
}

// CgroupFolder is covered, since a command could otherwise write the cgroups of its peer and of other commands.
const CgroupFolder = "/sys/fs/cgroup"

// FromPeer returns KEY=value for each of the keys that is set in the peer's environment.
func FromPeer(keys ...string) (env []string) {
	for _, key := range keys {
		if value, set := os.LookupEnv(key); set {
			env = append(env, key+"="+value)
		}
	}
	return env
}
