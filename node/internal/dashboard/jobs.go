package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
)

const (
	// The newest jobs are listed: so many of the peer's own, and of the fleet's.
	listedOwn, listedOfFleet = 50, 500
	// So many jobs are kept in memory, each for so long after it was read.
	keptReadings = 3
	keptFor      = 5 * time.Minute
)

// Jobs serves the views of jobs. Status and Row are the forms in which `orthant status --json` gives a job and a subtask.
type Jobs[Status, Row any] struct {
	// List returns the jobs of the peer, or of its fleet, and at least how many peers gave no answer.
	List func(ctx context.Context, wholeFleet bool) (jobs []*wire.Summary, silent int, err error)
	Read func(ctx context.Context, id string) (*wire.Summary, []*wire.Subtask, error)
	// Private reports whether the users' text must be left out of every job.
	Private  func() bool
	AsStatus func(*wire.Summary) Status
	AsRow    func(*wire.Subtask) Row

	mu sync.Mutex
	// readings let a table be sorted and filtered without reading its job again. The newest is last.
	readings []*reading
}

// A reading is a job as it may be shown. It is never changed.
type reading struct {
	// askedAs may be only the start of the job's ID.
	askedAs  string
	summary  *wire.Summary
	subtasks []*wire.Subtask
	at       time.Time
	expiry   *time.Timer
}

// FleetJobs has the newest jobs first, and Total counts the older ones too.
type FleetJobs[Status any] struct {
	Jobs   []Status `json:"jobs"`
	Total  int      `json:"total"`
	Silent int      `json:"silent"`
}

// Job is all that a job's page shows but its table.
type Job[Status any] struct {
	Timeline
	Status   Status    `json:"status"`
	Failures Failures  `json:"failures"`
	Read     time.Time `json:"read"`
}

// Page is a part of a job's table.
type Page[Row any] struct {
	Job      string `json:"job"`
	Rows     []Row  `json:"rows"`
	From     int    `json:"from"`
	Matching int    `json:"matching"`
}

// Views returns the views by name.
func (j *Jobs[Status, Row]) Views() map[string]View {
	return map[string]View{
		"jobs": JSON(func(ctx context.Context, _ url.Values) ([]Status, error) {
			own, err := j.list(ctx, false, listedOwn)
			return own.Jobs, err
		}),
		"fleet-jobs": JSON(func(ctx context.Context, _ url.Values) (FleetJobs[Status], error) {
			return j.list(ctx, true, listedOfFleet)
		}),
		"job":      JSON(j.job),
		"subtasks": JSON(j.subtasks),
	}
}

func (j *Jobs[Status, Row]) list(ctx context.Context, wholeFleet bool, most int) (FleetJobs[Status], error) {
	jobs, silent, err := j.List(ctx, wholeFleet)
	slices.SortFunc(jobs, func(a, b *wire.Summary) int { return cmp.Compare(b.GetSubmittedUnixNanos(), a.GetSubmittedUnixNanos()) })
	list := FleetJobs[Status]{Jobs: []Status{}, Total: len(jobs), Silent: silent}
	for _, job := range jobs[:min(len(jobs), most)] {
		if j.Private() {
			job = aliases{}.summary(job)
		}
		list.Jobs = append(list.Jobs, j.AsStatus(job))
	}
	return list, j.shownError(err)
}

// shownError keeps the cause to itself on a private page, since the complaint about a damaged job may quote the job.
func (j *Jobs[Status, Row]) shownError(err error) error {
	switch {
	case err == nil || !j.Private():
		return err
	case errors.Is(err, rpc.ErrInvalid):
		return rpc.Invalidf("this peer knows no such job, or may not show it")
	}
	return errors.New("this peer cannot read that now; `orthant jobs` or `orthant status` tells the job's user why")
}

func (j *Jobs[Status, Row]) job(ctx context.Context, query url.Values) (Job[Status], error) {
	r, err := j.read(ctx, query.Get("id"))
	if err != nil {
		return Job[Status]{}, err
	}
	return Job[Status]{timelineOf(r.summary, r.subtasks), j.AsStatus(r.summary), failuresOf(r.subtasks), r.at}, nil
}

// subtasks shows the job as the last call of job saw it.
func (j *Jobs[Status, Row]) subtasks(ctx context.Context, query url.Values) (page Page[Row], err error) {
	selected, err := parseSelection(query)
	if err != nil {
		return page, err
	}
	r := j.recall(query.Get("id"))
	if r == nil {
		if r, err = j.read(ctx, query.Get("id")); err != nil {
			return page, err
		}
	}
	rows, from, matching := selected.page(r.subtasks)
	page = Page[Row]{Job: r.summary.GetId(), Rows: make([]Row, len(rows)), From: from, Matching: matching}
	for i, row := range rows {
		page.Rows[i] = j.AsRow(row)
	}
	return page, nil
}

func (j *Jobs[Status, Row]) read(ctx context.Context, id string) (*reading, error) {
	summary, subtasks, err := j.Read(ctx, id)
	if err != nil {
		return nil, j.shownError(err)
	}
	// Filters and groups then see no more than the page does, so they give nothing away.
	if j.Private() {
		tasks := aliases{}
		summary = tasks.summary(summary)
		for i, s := range subtasks {
			subtasks[i] = tasks.subtask(s)
		}
	}
	r := &reading{askedAs: id, summary: summary, subtasks: subtasks, at: time.Now()}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.forget(summary.GetId()); len(j.readings) == keptReadings {
		j.forget(j.readings[0].summary.GetId())
	}
	r.expiry = time.AfterFunc(keptFor, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.forget(summary.GetId())
	})
	j.readings = append(j.readings, r)
	return r, nil
}

func (j *Jobs[Status, Row]) find(id string) int {
	return slices.IndexFunc(j.readings, func(r *reading) bool { return r.summary.GetId() == id || r.askedAs == id })
}

func (j *Jobs[Status, Row]) recall(id string) *reading {
	j.mu.Lock()
	defer j.mu.Unlock()
	if i := j.find(id); i >= 0 {
		return j.readings[i]
	}
	return nil
}

// forget needs the lock.
func (j *Jobs[Status, Row]) forget(id string) {
	if i := j.find(id); i >= 0 {
		j.readings[i].expiry.Stop()
		j.readings = slices.Delete(j.readings, i, i+1)
	}
}
