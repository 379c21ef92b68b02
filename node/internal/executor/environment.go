package executor

import (
	"strconv"
	"strings"

	"github.com/orthant/orthant/node/internal/executor/confine"
)

// threadVariables size the thread pools of libraries and runtimes that would
// otherwise start a thread for every core of the host.
var threadVariables = []string{
	"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
	"NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS",
	"PYTHON_CPU_COUNT", "LOKY_MAX_CPU_COUNT", "JULIA_CPU_THREADS", "GOMAXPROCS",
}

func inheritedEnvironment(home string) (env []string) {
	env = confine.FromPeer(inherited...)
	if home != "" {
		env = append(env, "HOME="+home)
	}
	return env
}

// environment lets the command override what is inherited and its numbers of
// threads, but not its folder or its devices.
func environment(fromPeer []string, command Command, dir string, gpus []string) []string {
	all := make([]string, 0, len(fromPeer)+len(threadVariables)+len(command.Env)+5)
	all = append(all, fromPeer...)
	if command.CPU > 0 {
		threads := strconv.Itoa(max(1, int(command.CPU)))
		for _, key := range threadVariables {
			all = append(all, key+"="+threads)
		}
		all = append(all,
			"ORTHANT_CPU="+strconv.FormatFloat(command.CPU, 'f', -1, 64),
			"ORTHANT_MEM="+strconv.FormatFloat(command.Mem, 'f', 0, 64))
	}
	all = append(all, command.Env...)
	all = append(all, "PWD="+dir, "CUDA_VISIBLE_DEVICES="+strings.Join(gpus, ","))
	if len(gpus) > 0 {
		// This makes CUDA number the devices as nvidia-smi does.
		all = append(all, "CUDA_DEVICE_ORDER=PCI_BUS_ID")
	}
	return lastOfEach(all)
}

// lastOfEach keeps each variable's last value, in the place of its first.
func lastOfEach(all []string) []string {
	env, position := all[:0], make(map[string]int, len(all))
	for _, variable := range all {
		key, _, _ := strings.Cut(variable, "=")
		if i, seen := position[key]; seen {
			env[i] = variable
		} else {
			position[key] = len(env)
			env = append(env, variable)
		}
	}
	return env
}

func lookUp(env []string, key string) string {
	for _, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); name == key {
			return value
		}
	}
	return ""
}
