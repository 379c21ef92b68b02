package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/cmd/orthant/internal/config"
	"github.com/orthant/orthant/node"
)

// liveSettings are the keys that a running peer can change. Any other needs a restart.
var liveSettings = []string{"allow", "trust", "set", "label", "consumable", "when_idle", "cache_size", "keep_size", "log_level"}

const settingsStay = "the peer's settings stay as they were"

func newReloadCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Make the running peer read its config file again",
		Long: `Make the peer of the state folder read its config file again, as SIGHUP does. No running command is lost.
The flags and variables that it was started with still win, and a bad file changes nothing.

These take effect at once: ` + strings.Join(liveSettings, ", ") + `.
Any other change is named, and waits for a restart.`,
		Example: "  orthant reload",
		Args:    cobra.NoArgs,
		// The command reads the same file as its peer, and so finds most faults first.
		PersistentPreRunE: func(cmd *cobra.Command, args []string) error {
			if err := cmd.Root().PersistentPreRunE(cmd, args); err != nil {
				return fmt.Errorf("%w\n%s", err, settingsStay)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			peer, err := a.ownPeer(cmd.Context())
			if err != nil {
				return err
			}
			reloaded, err := peer.Reload(cmd.Context())
			if err != nil {
				return err
			}
			return a.printReloaded(reloaded)
		},
	}
}

func (a *app) printReloaded(r node.Reloaded) error {
	if a.json {
		return a.printJSON(node.Reloaded{Applied: orEmpty(r.Applied), NeedRestart: orEmpty(r.NeedRestart)})
	}
	if len(r.Applied) > 0 {
		a.printf("applied: %s", strings.Join(r.Applied, ", "))
	}
	if len(r.NeedRestart) > 0 {
		a.printf("not applied until the peer is restarted: %s", strings.Join(r.NeedRestart, ", "))
	}
	if len(r.Applied)+len(r.NeedRestart) == 0 {
		a.printf("no setting has changed; the flags and variables that the peer was started with win over its config file")
	}
	return nil
}

// reloader reads a running peer's settings again. Those of its app stay as they were at the start.
type reloader struct {
	app *app

	mu   sync.Mutex
	last config.Settings
}

// onHangUp reloads at each SIGHUP until ctx ends.
func (r *reloader) onHangUp(ctx context.Context, hangUps <-chan os.Signal, peer *node.Node) {
	for {
		select {
		case <-hangUps:
			_, _ = r.reload(ctx, peer) // It logs the outcome.
		case <-ctx.Done():
			return
		}
	}
}

// catchHangUps comes before the start, so that a signal during it is not lost.
func catchHangUps() <-chan os.Signal {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	return hangUps
}

// badSettings is a failure that the caller of a reload sees as bad input.
type badSettings struct{ error }

func (e badSettings) Unwrap() []error { return []error{node.ErrInvalid, e.error} }

func (r *reloader) reload(ctx context.Context, peer *node.Node) (node.Reloaded, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	log := r.app.log
	reloaded, err := r.apply(ctx, peer)
	if err != nil {
		log.Error("cannot reload; the settings stay as they were", "cause", err)
		return reloaded, badSettings{fmt.Errorf("%w\n%s", err, settingsStay)}
	}
	log.Info("reloaded the settings", "event", "reloaded", "applied", strings.Join(reloaded.Applied, ","))
	if len(reloaded.NeedRestart) > 0 {
		log.Warn("some changed settings need a restart", "settings", strings.Join(reloaded.NeedRestart, ","))
	}
	return reloaded, nil
}

func (r *reloader) apply(ctx context.Context, peer *node.Node) (reloaded node.Reloaded, err error) {
	a := r.app
	if path := a.configFile(); path != "" && !isLastingFile(path) {
		if _, err := os.Stat(path); err == nil {
			// A pipe would now be empty, and so take back every setting.
			return reloaded, errors.New("the config file " + path + " is not a regular file, and cannot be read again")
		}
	}
	next, err := config.Load(a.configFile(), a.dir, a.settingFlags)
	if err != nil {
		return reloaded, err
	}
	// The key and the token have done their work, and their files may be gone.
	reread := *a
	reread.settings = next
	reread.settings.SwarmKey, reread.settings.Join = "", ""
	nodeConfig, errConfig := reread.nodeConfig()
	level, errLevel := next.Level(slog.LevelInfo)
	if err := cmp.Or(errConfig, errLevel); err != nil {
		return reloaded, err
	}
	fixed, err := peer.Reconfigure(ctx, nodeConfig)
	if err != nil {
		return reloaded, err
	}
	a.logLevel.Set(level)
	if _, err := config.NoteStart(a.dir, next); err != nil {
		a.log.Debug("cannot note the settings for the next start", "cause", err)
	}
	isLive := func(key string) bool { return slices.Contains(liveSettings, key) }
	reloaded.Applied = slices.DeleteFunc(r.last.Changed(next), func(key string) bool { return !isLive(key) })
	reloaded.NeedRestart = slices.Compact(slices.Sorted(slices.Values(append(slices.DeleteFunc(a.settings.Changed(next), isLive), fixed...))))
	r.last = next
	return reloaded, nil
}
