package dashboard

import (
	"context"
	"net/url"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/usage"
	"github.com/orthant/orthant/node/internal/rpc"
)

const (
	usageSteps  = 30
	defaultSpan = time.Hour
)

// Usage is who used the fleet over a time, and what each machine runs now.
type Usage struct {
	// Steps of StepSeconds each lead up to Until.
	Until       time.Time `json:"until"`
	StepSeconds float64   `json:"step_seconds"`
	// Users has the largest user of cores first.
	Users []User `json:"users"`
	// Machines holds those that answered, by ID. Silent is at least how many did not, and Missing says why for those that are known.
	Machines map[string]Activity `json:"machines"`
	Silent   int                 `json:"silent"`
	Missing  []Missing           `json:"missing"`
}

// User is one user's part of a Usage.
type User struct {
	User       string  `json:"user"`
	CPUSeconds float64 `json:"cpu_seconds"`
	GPUSeconds float64 `json:"gpu_seconds"`
	Subtasks   float64 `json:"subtasks"`
	// Cores is the mean number that the user held in each step.
	Cores []float64 `json:"cores"`
}

// Activity is what a machine says of itself beyond its size.
type Activity struct {
	Version string    `json:"version"`
	Running []Running `json:"running"`
}

// Running counts one job's commands on a machine.
type Running struct {
	Job      string `json:"job"`
	User     string `json:"user"`
	Commands int    `json:"commands"`
}

// Missing is a machine that gave no figures.
type Missing struct {
	Name  string `json:"name"`
	Cause string `json:"cause"`
}

// UsageView serves a Usage. nameOf gives the name of a user whom machines know only by a key.
func UsageView(asker usage.Asker, nameOf func(user string) string) View {
	return JSON(func(ctx context.Context, query url.Values) (_ Usage, err error) {
		span := defaultSpan
		if text := query.Get("span"); text != "" {
			if span, err = time.ParseDuration(text); err != nil || span < time.Second {
				return Usage{}, rpc.Invalidf("%.40q is no span of time; write one of a second or more, like 24h", text)
			}
		}
		until := time.Now()
		survey, err := asker.Ask(ctx, span, usageSteps)
		return newUsage(survey, until, span/usageSteps, nameOf), err
	})
}

func newUsage(survey usage.Survey, until time.Time, step time.Duration, nameOf func(string) string) Usage {
	u := Usage{
		Until: until, StepSeconds: step.Seconds(), Users: []User{}, Machines: map[string]Activity{},
		Silent: len(survey.Missing) + survey.Unfound, Missing: []Missing{},
	}
	// A step may sum up small users whom the whole time lists by name.
	for _, totals := range survey.Steps {
		if _, listed := survey.Totals[usage.Others]; !listed && totals[usage.Others] != (usage.Use{}) {
			survey.Totals[usage.Others] = usage.Use{}
		}
	}
	for _, key := range survey.Totals.Users() {
		use := survey.Totals[key]
		user := User{User: nameOf(key), CPUSeconds: use.CPUSeconds, GPUSeconds: use.GPUSeconds, Subtasks: use.Subtasks}
		for _, totals := range survey.Steps {
			user.Cores = append(user.Cores, totals[key].CPUSeconds/step.Seconds())
		}
		u.Users = append(u.Users, user)
	}
	for _, report := range survey.Answered {
		activity := Activity{Version: report.Version, Running: []Running{}}
		for _, r := range report.Running {
			activity.Running = append(activity.Running, Running{r.Job, nameOf(r.User), r.Commands})
		}
		u.Machines[report.Machine.String()] = activity
	}
	for _, missing := range survey.Missing {
		u.Missing = append(u.Missing, Missing{missing.Machine.Label(), missing.Why.Error()})
	}
	return u
}
