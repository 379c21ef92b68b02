package node

import (
	"io"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/rpc"
)

// ErrNoMachine marks a job that no machine can run: none is large enough, takes
// the submitter's work, or is trusted with it.
var ErrNoMachine = rpc.ErrNoMachine

// A Job is a list of tasks.
type Job struct {
	Name  string
	Tasks []Task
	// Policy plans phase 2. Empty means two-phase.
	Policy string
	// Via hands the job and its inputs to another peer, given by ID, multiaddr or name.
	Via string
	// Queue waits for a fitting machine to appear, where the job would otherwise fail.
	Queue bool
	// Trust adds peer IDs to those that the work may go to.
	Trust []string
	// OnNote, if set, hears what the submitter should know and is no error, such as an input that was left out.
	OnNote func(text string)
	// Keepers is how many machines hold the job's record: 1, 3, 5 or 7. 0 means 3. With 1 it stays on the
	// peer that took it, as it does whenever that is a transient node.
	Keepers int
	// MaxRunning is the most of the job's commands that run at once. 0 means no limit.
	MaxRunning int
	// Priority orders the jobs of one user, the highest first, and gains nothing against other users.
	// It is from -[MaxPriority] to MaxPriority.
	Priority int
	// OnUpload is called as the inputs that the request manager lacks are sent to it. It may be nil.
	OnUpload func(Transfer)
}

// CheckKeepers says why a job cannot have that many keepers, if it cannot.
func CheckKeepers(count int) error {
	if err := spec.CheckKeepers(count); err != nil {
		return rpc.Invalid(err)
	}
	return nil
}

// MaxPriority is the highest priority of a job. Its negative is the lowest.
const MaxPriority = 1_000_000_000

// CheckPriority says why a job cannot have that priority, if it cannot.
func CheckPriority(priority int) error {
	if priority < -MaxPriority || priority > MaxPriority {
		return rpc.Invalidf("a priority of %d is out of range; use %d to %d", priority, -MaxPriority, MaxPriority)
	}
	return nil
}

// A Task is a list of independent subtasks with one requirement. With no
// Array, Arrays or Items it has one subtask. A job of one unnamed task is a flat batch,
// which the request manager cuts into tasks. In a job of several tasks, indexes
// count from 1 through the whole job.
type Task struct {
	Name string
	// Need is what each subtask takes. It has cpu=1 unless it names cpu.
	Need string
	// ManagerNeed is what a peer must have free to manage the task.
	ManagerNeed string
	// Command is run without a shell. {} inside an argument becomes the item.
	Command []string
	Array   *Range
	// Arrays add to Array. No index may be in two ranges.
	Arrays []Range
	Items  []Item
	// Replace is the text that stands for the item, in place of {}. It is then filled into the values of Env too.
	Replace string
	// Env holds KEY=VALUE entries.
	Env []string
	// Inputs are files and folders to put in each work folder. A path below the
	// current folder keeps its place; any other goes at the top. In "a/./b/c",
	// what follows the marker is the place.
	// A path with {} or {COLUMN} is filled in for each subtask, which gets only its own.
	Inputs []string
	// InputFolder is a folder whose name is plain text: as far as a path of Inputs or Shared
	// runs along it, nothing is filled in.
	InputFolder string
	// Exclude holds globs of what to leave out of Inputs and Shared.
	Exclude []string
	// Outputs are globs inside the work folder. {} becomes the item, as plain text.
	Outputs []string
	// Required are Outputs without which the subtask fails.
	Required []string
	// Stdin is the path of a file that each command gets as its standard input.
	Stdin string
	// Chdir runs the commands in a folder that the machines already have, in place of a work folder.
	// A relative path starts from the current folder. It rules out Inputs.
	Chdir string
	// Grace is the time between SIGTERM and SIGKILL, at a timeout or a cancellation. 0 means two seconds.
	Grace time.Duration
	// Retries is the further runs after a failure. A lost machine is retried without it.
	Retries int
	Timeout time.Duration
	// Estimate is the run time on a 3 GHz machine.
	Estimate time.Duration
	// Deadline counts from submission. The tender policies heed it.
	Deadline time.Duration

	// Table gives a subtask for each row, in place of Array and Items.
	// {COLUMN} is filled into Command, the values of Env, Inputs, Outputs, Required and Checkpoints.
	Table *Table
	// Grid gives a subtask for each combination of its values, the last changing fastest. With a table,
	// an array or items, each of those gets every combination. {NAME} is filled in as a column is.
	Grid []Parameter
	// Shared are as Inputs, but read-only, and laid out once on each machine.
	Shared []string
	// ForEach names a task. This one gets a subtask for each of that one's, with its item, columns and collected files.
	ForEach string
	// After names tasks that must have succeeded whole. Their collected files are under TASK/INDEX.
	After []string
	// Temporary keeps the collected files on the machines, for the tasks that use them.
	Temporary bool
	// Cache takes a subtask's result from an earlier job of the same user, if nothing that it depends on has changed.
	Cache bool
	// Checkpoints are globs of files that are saved off the machine, and with which the next attempt starts.
	Checkpoints []string
	// CheckpointEvery is the time between two savings. 0 means five minutes.
	CheckpointEvery time.Duration
	// Image runs each command in a container. It is the path of a SIF, an OCI archive or a docker archive, or else a reference.
	Image string
}

// A Table has in each row a value for each column.
type Table struct {
	Columns []string
	Rows    [][]string
}

// A Parameter is one axis of a grid.
type Parameter struct {
	Name   string
	Values []string
}

// A Range runs from First to Last. A Step of 0 means 1.
type Range struct {
	First, Last, Step int64
	// Width pads each item with zeros to that many digits. The index stays a number.
	Width int
}

// An Item is one subtask. Its unset fields come from its task.
type Item struct {
	Text               string
	Command            []string
	Estimate, Deadline time.Duration
	// Blank makes the empty text the item. Without it an empty Text means that there is no item, and {} stays.
	Blank bool
}

// State is where a job or a subtask stands.
type State string

// The states.
const (
	Queued    State = "queued"
	Running   State = "running"
	Done      State = "done"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// JobStatus describes a job.
type JobStatus struct {
	ID string `json:"job"`
	// Name is the job's name, or else its command.
	Name string `json:"name,omitempty"`
	// User is the submitter's name or, where it has none, its peer ID.
	User   string `json:"user"`
	State  State  `json:"state"`
	Policy string `json:"policy"`
	// Priority orders the job among those of its user.
	Priority int `json:"priority"`
	// RequestManager is the keeper that leads now.
	RequestManager string   `json:"request_manager"`
	Keepers        []Keeper `json:"keepers"`
	// Via means that the state folder handed the job to another peer.
	Via       bool      `json:"via,omitempty"`
	Submitted time.Time `json:"submitted"`
	Seconds   float64   `json:"seconds"`
	Counts    Counts    `json:"counts"`
	// Waiting has each distinct reason for which something waits.
	Waiting []Waiting `json:"waiting,omitempty"`
	// Problem is what holds the job up at its request manager, such as a full disk.
	Problem string `json:"problem,omitempty"`
	// SetAside lists the machines that get no more of a task, since they fail what others finish.
	SetAside []SetAside `json:"set_aside,omitempty"`
	// Usage sums up what each task's commands used. Only Status has it.
	Usage []Usage `json:"usage,omitempty"`
	// Stages has each task, if some task waits for another or uses the cache.
	Stages []Stage `json:"stages,omitempty"`
	// Subtasks is in order of index. It is empty in Jobs and in OnProgress.
	Subtasks []SubtaskStatus `json:"subtasks"`
}

// A Stage is one task of a pipeline.
type Stage struct {
	Task    string   `json:"task"`
	ForEach string   `json:"for_each,omitempty"`
	After   []string `json:"after,omitempty"`
	Counts  Counts   `json:"counts"`
	// Cached is how many of those that are done did not have to run.
	Cached int `json:"cached"`
}

// A Keeper is a machine that holds a job's record.
type Keeper struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Current is true once it could take the job over.
	Current bool `json:"current"`
}

// FleetJobs are the jobs that a client may see in its fleet.
type FleetJobs struct {
	// Jobs has the oldest first.
	Jobs []JobStatus `json:"jobs"`
	// Silent is at least how many peers did not answer. A job that only they hold is missing.
	Silent int `json:"silent,omitempty"`
}

// SetAside is a machine that is set aside, and the evidence against it.
type SetAside struct {
	Peer     string `json:"peer"`
	PeerName string `json:"peer_name"`
	// Task is empty if the machine is set aside for the whole job.
	Task string `json:"task"`
	// Failures came in a row on this machine, and Cause is that of the last.
	Failures          int    `json:"failures"`
	FinishedElsewhere int    `json:"finished_elsewhere"`
	Cause             string `json:"cause"`
}

// Usage is what the measured commands of one task used, beside what each was granted.
type Usage struct {
	// Task is empty in a flat batch.
	Task       string  `json:"task"`
	Subtasks   int     `json:"subtasks"`
	CPUSeconds float64 `json:"cpu_seconds"`
	// Cores is how many a running command kept busy, on average. PeakMem is the most that any one held.
	Cores      float64 `json:"cores"`
	PeakMem    int64   `json:"peak_mem"`
	CPUGranted float64 `json:"cpu_granted"`
	// MemGranted is 0 if the task names no mem.
	MemGranted float64 `json:"mem_granted"`
	// Advice has a sentence for each request that was far too large or too small.
	Advice []string `json:"advice,omitempty"`
}

// Counts says how many subtasks are in each state.
type Counts struct {
	Queued    int `json:"queued"`
	Running   int `json:"running"`
	Done      int `json:"done"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

// SubtaskStatus describes a subtask.
type SubtaskStatus struct {
	Index       int64  `json:"index"`
	Item        string `json:"item"`
	Task        string `json:"task"`
	Manager     string `json:"manager"`
	ManagerName string `json:"manager_name"`
	Peer        string `json:"peer"`
	PeerName    string `json:"peer_name"`
	State       State  `json:"state"`
	Attempts    int    `json:"attempts"`
	// ExitCode is nil until there is one. A signal gives 128 plus its number.
	ExitCode *int `json:"exit_code"`
	// Started is in seconds after submission.
	Started float64 `json:"started"`
	Seconds float64 `json:"seconds"`
	// CPUSeconds and PeakMem, in bytes, cover all the command's processes. They are 0 until it has
	// ended, and if a peer of the first release ran it.
	CPUSeconds float64 `json:"cpu_seconds"`
	PeakMem    int64   `json:"peak_mem"`
	// Missing has the output patterns that matched nothing. Skipped has a sentence for each entry that one selected and that could not be collected.
	Missing Texts `json:"missing,omitzero"`
	Skipped Texts `json:"skipped,omitzero"`
	// Cause says why it failed.
	Cause   string   `json:"cause,omitempty"`
	Waiting *Waiting `json:"waiting,omitempty"`
	// Tender is set under a tender policy, once a federation has answered.
	Tender *Tender `json:"tender,omitempty"`
	// Params has the subtask's value of each column.
	Params Params `json:"params"`
	// Cached means that the result is an earlier job's.
	Cached bool `json:"cached"`
	// Changed names the parts of the cache key that differ from those of the subtask's last success, if it had to run again.
	Changed Texts `json:"changed,omitzero"`
}

// Waiting says why work waits.
type Waiting struct {
	Reason WaitReason `json:"reason"`
	Detail string     `json:"detail"`
}

// WaitReason is the kind of thing that work waits for.
type WaitReason string

// The reasons for waiting.
const (
	WaitStarting    WaitReason = "starting"
	WaitTooSmall    WaitReason = "too-small"
	WaitBusy        WaitReason = "busy"
	WaitUnwilling   WaitReason = "unwilling"
	WaitUnreachable WaitReason = "unreachable"
	// WaitNoMajority lasts until enough of the job's keepers return, or one is told to take over.
	WaitNoMajority WaitReason = "no-majority"
	// WaitUpstream lasts until the subtasks that this one follows have succeeded, and their files can be had.
	WaitUpstream WaitReason = "upstream"
)

// WaitOptions says what to do with a job's results. Every field may be unset.
type WaitOptions struct {
	// Results is a folder that gets INDEX/stdout, INDEX/stderr and the collected files, as each subtask ends.
	Results string
	// Into is a folder that gets the collected files under their own paths, with no folder for each index.
	Into string
	// OnNote hears what the user should know and is no error, such as what another job left in Results.
	OnNote func(text string)
	// Stdout and Stderr get each subtask's output whole as it ends, or live for a job of one subtask.
	Stdout, Stderr io.Writer
	// OnProgress is called at once, then on each change and at least once a second.
	OnProgress func(JobStatus)
	// OnSubtask is called as each subtask ends, after its output has been delivered.
	OnSubtask func(SubtaskStatus)
	// OnDownload is called as the bytes of a result arrive for Results or Into. Results arrive one at a time.
	OnDownload func(Transfer)
}

// A Transfer counts the bytes that have moved. At its end, even an early one, Done equals Total.
// Until then Total is 0 if the sender is of a release that does not tell it.
type Transfer struct{ Done, Total int64 }

// LogOptions selects a job's output.
type LogOptions struct {
	// Index is one subtask, or nil for all.
	Index *int64
	// Attempt, with Index, is the number of one of its attempts. 0 means the latest.
	Attempt int
	// Follow goes on until the end.
	Follow         bool
	Stdout, Stderr io.Writer
}

// TaskPreview says what a task would run, and where.
type TaskPreview struct {
	Task     string `json:"task"`
	Need     string `json:"need"`
	Subtasks int    `json:"subtasks"`
	// Command is the first subtask's.
	Command    []string         `json:"command"`
	InputBytes int64            `json:"input_bytes"`
	Machines   []PreviewMachine `json:"machines"`
	// Waiting says why there is no machine.
	Waiting *Waiting `json:"waiting,omitempty"`

	ForEach   string   `json:"for_each,omitempty"`
	After     []string `json:"after,omitempty"`
	Temporary bool     `json:"temporary,omitempty"`
	// InputBytes and SharedBytes go to each machine once. OwnBytes is the sum of the inputs that go to one subtask each.
	SharedBytes int64 `json:"shared_bytes"`
	OwnBytes    int64 `json:"own_bytes"`
	// UploadBytes is what the request manager lacks of all three, not counting what an earlier task has.
	UploadBytes int64 `json:"upload_bytes"`
	// Cached is how many subtasks would not have to run.
	Cached int `json:"cached"`
	// Commands has the first 1,000 subtasks.
	Commands []PlannedCommand `json:"commands"`
}

// PlannedCommand is one subtask of a preview.
type PlannedCommand struct {
	Index   int64    `json:"index"`
	Command []string `json:"command"`
	Cached  bool     `json:"cached"`
	// Changed is as in SubtaskStatus.
	Changed []string `json:"changed,omitempty"`
}

// PreviewMachine is a machine that could run a task, Slots subtasks at a time.
type PreviewMachine struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Slots int    `json:"slots"`
}
