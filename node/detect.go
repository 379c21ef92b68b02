package node

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/orthant/orthant/node/internal/cgroup"
	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/probe"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/space"
)

// Detection is what the host probe finds, before any override.
type Detection struct {
	Capacity space.Amounts `json:"capacity"`
	// Free is the part of each consumable attribute that the host has idle.
	Free   space.Amounts `json:"free"`
	Labels space.Labels  `json:"labels"`
	// Sources says where each attribute and label came from.
	Sources map[string]string `json:"sources"`
	// GPUs names the devices that commands get in CUDA_VISIBLE_DEVICES.
	GPUs []string `json:"gpus"`
	// WorkDir is the folder below which commands run.
	WorkDir string `json:"work_dir"`
	// LimitsEnforced reports whether a peer started like this process would
	// hold commands to both the cpu and the mem that they asked for.
	LimitsEnforced bool `json:"limits_enforced"`
	// Limits says by what means, or why not and what to do about it.
	Limits string `json:"limits"`
	// Containment says how the processes of a finished command are ended.
	Containment string   `json:"containment"`
	Warnings    []string `json:"warnings"`
}

// Detect probes this host as a peer on the state folder dir would. It creates
// and changes nothing. A figure that cannot be had is left out.
func Detect(ctx context.Context, dir string) Detection {
	work := filepath.Join(dir, state.WorkFolder)
	host := probe.Detect(ctx, work)
	d := Detection{
		Capacity:    host.Capacity,
		Free:        host.Idle(),
		Labels:      host.Labels,
		Sources:     host.Sources,
		GPUs:        append([]string{}, host.GPUs...),
		WorkDir:     work,
		Containment: executor.Containment,
		Warnings:    append([]string{}, host.Warnings...),
	}
	d.Free[space.GPU] = d.Capacity[space.GPU]
	switch group, err := cgroup.Delegable("/"); {
	case err == nil:
		d.LimitsEnforced, d.Limits = true, "cgroup v2, below "+group.Dir
	case group.Dir != "":
		d.Limits = fmt.Sprintf("cgroup v2, except for %s: %v", group.Unenforced(), err)
	default:
		d.Limits = err.Error()
	}
	return d
}
