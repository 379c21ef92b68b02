package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/orthant/orthant/cmd/orthant/internal/config"
	"github.com/orthant/orthant/cmd/orthant/internal/document"
	"github.com/orthant/orthant/cmd/orthant/internal/notation"
	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

const (
	// settingMark is on the flags that the environment and the config file also set.
	settingMark = "setting"
	// serviceMark is on the commands that run until stopped, and log more.
	serviceMark = "service"
)

// addSettings marks the flags that define adds as fields of config.Settings.
func addSettings(to *pflag.FlagSet, define func(*pflag.FlagSet)) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	define(flags)
	flags.VisitAll(func(flag *pflag.Flag) { flag.Annotations = map[string][]string{settingMark: nil} })
	to.AddFlagSet(flags)
}

func (a *app) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&a.dir, "dir", "", "the state `FOLDER`: identity, known peers, jobs (default $ORTHANT_DIR, else the user's)")
	flags.StringVar(&a.configPath, "config", "", "the config `FILE` (default $ORTHANT_CONFIG, else "+config.FileName+" in the state folder)")
	flags.BoolVar(&a.json, "json", false, "print the result as JSON, and nothing else on stdout")
	addSettings(flags, func(flags *pflag.FlagSet) {
		flags.StringArray("bootstrap", nil, "the `MULTIADDR` of a member of the fleet; repeatable")
		flags.String("swarm-key", "", "the key `FILE` of a closed fleet")
		flags.String("join", "", "a `TOKEN` from 'orthant invite', or a file that holds one; it stands for --bootstrap and --swarm-key")
		flags.String("log-level", "", "log from this `LEVEL` up: debug, info, warn or error")
		flags.String("log-format", "", "the `FORMAT` of logs: text or json")
	})
	_ = root.MarkPersistentFlagDirname("dir") // It fails only for an unknown flag.
	completeFrom(root, "log-level", "debug", "info", "warn", "error")
	completeFrom(root, "log-format", "text", "json")
}

func addTrustFlag(to *pflag.FlagSet) {
	addSettings(to, func(flags *pflag.FlagSet) {
		flags.StringArray("trust", nil, "in an open fleet, also send work to the peer with this `ID`; repeatable")
	})
}

// setUp merges the settings, once the command line has been parsed.
func (a *app) setUp(cmd *cobra.Command) (err error) {
	if a.dir = cmp.Or(a.dir, os.Getenv("ORTHANT_DIR")); a.dir == "" {
		// A command that needs the folder meets this error again, and the others need not fail.
		a.dir, _ = node.DefaultDir()
	}
	marked := pflag.NewFlagSet("", pflag.ContinueOnError)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if _, is := flag.Annotations[settingMark]; is {
			marked.AddFlag(flag)
		}
	})
	a.settingFlags, a.logLevel = marked, new(slog.LevelVar)
	if a.settings, err = config.Load(a.configFile(), a.dir, marked); err != nil {
		return usageError(err)
	}
	a.logLevel.Set(slog.LevelWarn)
	if _, is := cmd.Annotations[serviceMark]; is {
		a.logLevel.Set(slog.LevelInfo)
	}
	if a.log, err = a.settings.Logger(a.stderr, a.logLevel); err != nil {
		return usageError(err)
	}
	a.carried = a.flagsToCarry(cmd.Flags())
	a.visit = marked.Changed("bootstrap") || marked.Changed("join")
	// Cobra checks these after this hook; they are faults of the command line too.
	err = cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
	a.started = err == nil
	return err
}

// configFile is empty for the one in the state folder.
func (a *app) configFile() string { return cmp.Or(a.configPath, os.Getenv("ORTHANT_CONFIG")) }

// nodeConfig reads the files and values that the settings name.
func (a *app) nodeConfig() (c node.Config, err error) {
	s := a.settings
	c = node.Config{
		Dir: a.dir, Listen: s.Listen, Announce: s.Announce, Bootstrap: s.Bootstrap, LAN: s.LAN, Relay: s.Relay,
		Consumable: s.Consumable, Federation: s.Federation, Allow: s.Allow, Trust: s.Trust, HTTP: s.HTTP, Log: a.log,
	}
	c.Socket = s.Socket
	a.configureSandbox(&c)
	if c.SwarmKey, err = a.swarmKey(); err != nil {
		return c, err
	}
	if c.Join, err = a.token(); err != nil {
		return c, usageErrorf("--join: %w", err)
	}
	if c.Axes, err = parseAxes(s.Axes); err != nil {
		return c, err
	}
	if s.CacheSize != "" {
		size, err := space.ParseQuantity(space.Disk, s.CacheSize)
		if err != nil || size == 0 {
			return c, usageErrorf("--cache-size: %w", cmp.Or(err, errors.New("no input would fit in 0; write it like 20GiB")))
		}
		c.CacheSize = int64(size)
	}
	if s.KeepSize != "" {
		if c.KeepSize, err = notation.KeepSize(s.KeepSize); err != nil {
			return c, usageErrorf("--keep-size: %w", err)
		}
	}
	if s.WhenIdle != "" {
		if c.WhenIdle, err = notation.Duration(s.WhenIdle); err != nil {
			return c, usageErrorf("--when-idle: %w", err)
		}
	}
	if err := c.Machine.Set(strings.Join(s.Set, ",")); err != nil {
		return c, usageErrorf("--set: %w", err)
	}
	if err := c.Machine.SetLabel(strings.Join(s.Label, ",")); err != nil {
		return c, usageErrorf("--label: %w", err)
	}
	c.Machine.Name = cmp.Or(s.Name, c.Machine.Name)
	return c, nil
}

func (a *app) swarmKey() (node.SwarmKey, error) {
	if a.settings.SwarmKey == "" {
		return nil, nil
	}
	key, err := readInput(a.settings.SwarmKey, a.stdin, node.ReadSwarmKey)
	if err != nil {
		return nil, usageErrorf("--swarm-key: %w", err)
	}
	return key, nil
}

// token returns the join setting, or the content of the file that it names.
func (a *app) token() (string, error) {
	const shortestToken = 64
	text := a.settings.Join
	// What may be a token is a secret, and must not be quoted as a missing file.
	mayBeToken := len(text) >= shortestToken && !strings.ContainsAny(text, `/\`)
	if _, err := os.Stat(text); text == "" || err != nil && mayBeToken {
		return text, nil
	}
	token, err := readInput(text, a.stdin, func(r io.Reader) (string, error) {
		token, err := document.ReadText(r)
		if err == nil && strings.TrimSpace(token) == "" {
			err = errors.New("it is empty")
		}
		return token, err
	})
	if err != nil {
		return "", fmt.Errorf("%w; give a whole token from `orthant invite`, or a file that holds one", err)
	}
	return token, nil
}

// parseAxes reads --axes, which may be left out.
func parseAxes(text string) (space.Axes, error) {
	if text == "" {
		return nil, nil
	}
	axes, err := space.ParseAxes(text)
	return axes, usageError(err)
}
