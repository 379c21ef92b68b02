package dashboard

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/maruel/natural"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
)

const (
	// pageRows is how many subtasks one answer holds. A browser is never sent a whole job.
	pageRows = 100
	// maxGroups bounds each list of groups of failures.
	maxGroups = 20
)

type subtaskOrder func(a, b *wire.Subtask) int

func by[T cmp.Ordered](key func(*wire.Subtask) T) subtaskOrder {
	return func(a, b *wire.Subtask) int { return cmp.Compare(key(a), key(b)) }
}

// byText puts "run9" before "run10".
func byText(key func(*wire.Subtask) string) subtaskOrder {
	return func(a, b *wire.Subtask) int { return natural.Compare(key(a), key(b)) }
}

// urgency has first the states that a user looks for.
var urgency = []wire.State{wire.State_FAILED, wire.State_RUNNING, wire.State_QUEUED, wire.State_CANCELLED, wire.State_DONE}

var subtaskOrders = map[string]subtaskOrder{
	"index":    by((*wire.Subtask).GetIndex),
	"item":     byText((*wire.Subtask).GetItem),
	"params":   func(a, b *wire.Subtask) int { return slices.CompareFunc(a.GetValues(), b.GetValues(), natural.Compare) },
	"task":     byText((*wire.Subtask).GetTaskName),
	"state":    by(func(s *wire.Subtask) int { return slices.Index(urgency, s.GetState()) }),
	"machine":  byText(func(s *wire.Subtask) string { return s.GetNode().GetName() }),
	"attempts": by((*wire.Subtask).GetAttempts),
	"exit":     by((*wire.Subtask).GetExitCode),
	"time":     by((*wire.Subtask).GetElapsedNanos),
	"cpu":      by((*wire.Subtask).GetCpuNanos),
	"memory":   by((*wire.Subtask).GetPeakMem),
	"cause":    by((*wire.Subtask).GetCause),
}

// A selection says which subtasks a table shows. An empty field selects all.
type selection struct {
	// words must each be somewhere in a subtask's text, in any letter case.
	words              []string
	state, task, cause string
	machine            peer.ID
	order              subtaskOrder
	from               int
}

func parseSelection(query url.Values) (s selection, err error) {
	s = selection{words: strings.Fields(strings.ToLower(query.Get("q"))), state: query.Get("state"), task: query.Get("task"), cause: query.Get("cause")}
	if _, known := wire.State_value[strings.ToUpper(s.state)]; !known && s.state != "" {
		return s, rpc.Invalidf("%.40q is no state of a subtask", s.state)
	}
	if text := query.Get("machine"); text != "" {
		if s.machine, err = peer.Decode(text); err != nil {
			return s, rpc.Invalidf("%.80q is no peer ID", text)
		}
	}
	if s.from, err = strconv.Atoi(cmp.Or(query.Get("from"), "0")); err != nil || s.from < 0 {
		return s, rpc.Invalidf("%.40q is no number of a row", query.Get("from"))
	}
	column, descending := strings.CutPrefix(cmp.Or(query.Get("sort"), "state"), "-")
	order := subtaskOrders[column]
	if s.order = order; order == nil {
		return s, rpc.Invalidf("subtasks have no column %.40q", column)
	} else if descending {
		s.order = func(a, b *wire.Subtask) int { return order(b, a) }
	}
	return s, nil
}

func (s *selection) has(subtask *wire.Subtask) bool {
	if s.state != "" && !strings.EqualFold(s.state, subtask.GetState().String()) || s.task != "" && s.task != subtask.GetTaskName() ||
		s.cause != "" && s.cause != subtask.GetCause() || s.machine != "" && string(s.machine) != subtask.GetNode().GetId() {
		return false
	}
	if len(s.words) == 0 {
		return true
	}
	text := strings.ToLower(strings.Join([]string{
		strconv.FormatInt(subtask.GetIndex(), 10), describeItem(subtask), subtask.GetTaskName(), subtask.GetState().String(),
		subtask.GetNode().GetName(), subtask.GetCause(),
	}, " "))
	return !slices.ContainsFunc(s.words, func(word string) bool { return !strings.Contains(text, word) })
}

// describeItem writes what tells a subtask from the others of its task.
func describeItem(s *wire.Subtask) string {
	words := []string{s.GetItem()}
	for i, column := range s.GetColumns()[:min(len(s.GetColumns()), len(s.GetValues()))] {
		words = append(words, column+"="+s.GetValues()[i])
	}
	return strings.TrimSpace(strings.Join(words, " "))
}

// page returns the rows of one page, where it starts, and how many subtasks match. A start past the end gives the last page.
func (s *selection) page(subtasks []*wire.Subtask) (rows []*wire.Subtask, from, matching int) {
	for _, subtask := range subtasks {
		if s.has(subtask) {
			rows = append(rows, subtask)
		}
	}
	slices.SortFunc(rows, func(a, b *wire.Subtask) int { return cmp.Or(s.order(a, b), cmp.Compare(a.GetIndex(), b.GetIndex())) })
	if from = s.from; from >= len(rows) {
		from = max(len(rows)-1, 0) / pageRows * pageRows
	}
	return rows[from:min(from+pageRows, len(rows))], from, len(rows)
}

// Failures groups a job's failed subtasks in two ways.
type Failures struct {
	ByCause   Groups `json:"by_cause"`
	ByMachine Groups `json:"by_machine"`
}

// Groups has the largest groups first. Others is how many failed subtasks are in none of them.
type Groups struct {
	Largest []Group `json:"largest"`
	Others  int     `json:"others"`
}

// A Group is the failed subtasks with one cause, or on one machine. Key is the cause or the machine's ID, and is empty if they have none.
type Group struct {
	Key    string `json:"key"`
	Name   string `json:"name,omitempty"`
	Failed int    `json:"failed"`
}

func failuresOf(subtasks []*wire.Subtask) Failures {
	byCause, byMachine := map[Group]int{}, map[Group]int{}
	for _, s := range subtasks {
		if s.GetState() == wire.State_FAILED {
			byCause[Group{Key: s.GetCause()}]++
			byMachine[Group{Key: s.GetNode().GetId(), Name: s.GetNode().GetName()}]++
		}
	}
	failures := Failures{largest(byCause), largest(byMachine)}
	for i, group := range failures.ByMachine.Largest {
		failures.ByMachine.Largest[i].Key = peer.ID(group.Key).String()
	}
	return failures
}

func largest(counts map[Group]int) Groups {
	groups := Groups{Largest: []Group{}}
	for group, failed := range counts {
		group.Failed = failed
		groups.Largest = append(groups.Largest, group)
	}
	slices.SortFunc(groups.Largest, func(a, b Group) int {
		return cmp.Or(b.Failed-a.Failed, cmp.Compare(a.Name, b.Name), cmp.Compare(a.Key, b.Key))
	})
	listed := min(len(groups.Largest), maxGroups)
	for _, group := range groups.Largest[listed:] {
		groups.Others += group.Failed
	}
	groups.Largest = groups.Largest[:listed]
	return groups
}
