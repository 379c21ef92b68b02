package main

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"github.com/orthant/orthant/cmd/orthant/internal/config"
	"github.com/orthant/orthant/node"
)

func addSandboxFlag(to *pflag.FlagSet, usage string) {
	addSettings(to, func(flags *pflag.FlagSet) { flags.Bool("sandbox", false, usage) })
}

// configureSandbox also hides the files that the settings came from, which the peer knows nothing of.
func (a *app) configureSandbox(c *node.Config) {
	s := a.settings
	if s.Sandbox != nil {
		c.Sandbox = node.SandboxOff
		if *s.Sandbox {
			c.Sandbox = node.SandboxOn
		}
	}
	c.Share, c.Hide = s.Share, slices.Clone(s.Hide)
	for _, path := range [...]string{cmp.Or(a.configPath, os.Getenv("ORTHANT_CONFIG"), filepath.Join(a.dir, config.FileName)), s.SwarmKey, s.Join} {
		// A token is no path, and must not be quoted as one.
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			c.Hide = append(c.Hide, path)
		}
	}
}
