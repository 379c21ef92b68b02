//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

var (
	// A block is fenced as sh. A comment above it, <!-- test: A, B -->, may say
	// "skip", "exit N", or "on NAME" for the machine of this and later blocks.
	blockPattern = regexp.MustCompile("(?ms)(?:^<!-- test: ([^\n]*?) -->\n+)?^```sh\n(.*?)^```")
	// A command is a line, with its continuations or its here-document.
	commandPattern = regexp.MustCompile(`(?m)^.*<<'?EOF'?.*\n(?s:.*?)^EOF$|^(?:.*\\\n)*.+`)
	servicePattern = regexp.MustCompile(`^orthant (node|testnet)( +(-|#)|$)`)
	httpPattern    = regexp.MustCompile(`--http \S+`)
	tokenPattern   = regexp.MustCompile(`orthant[12]\.\S+`)
	standInPattern = regexp.MustCompile(`\b(TOKEN|JOB)\b`)
)

func TestTheCommandsInTheDocsWork(t *testing.T) {
	long(t)
	t.Parallel()
	for _, page := range []string{"README.md", "docs/tutorial.md", "docs/pipelines.md", "docs/administration.md"} {
		t.Run(page, func(t *testing.T) {
			text, err := os.ReadFile(filepath.Join(repository, page))
			must(t, err)
			r := &docReader{t: t, folder: t.TempDir(), machines: map[string]*machine{}, standIns: map[string]string{}}
			r.moveTo("first")
			for _, block := range blockPattern.FindAllStringSubmatch(string(text), -1) {
				r.block(block[1], block[2])
			}
			if r.ran == 0 {
				t.Error("the page has no command")
			}
		})
	}
}

// docReader types in what a page says, as a reader would. All its machines share one current folder.
type docReader struct {
	t        *testing.T
	folder   string
	machines map[string]*machine
	on       *machine
	standIns map[string]string
	ran      int
}

func (r *docReader) moveTo(name string) {
	if r.machines[name] == nil {
		r.machines[name] = newMachine(r.t)
	}
	r.on = r.machines[name]
}

func (r *docReader) block(directions, text string) {
	code := 0
	for direction := range strings.SplitSeq(directions, ",") {
		switch verb, object, _ := strings.Cut(strings.TrimSpace(direction), " "); verb {
		case "":
		case "skip":
			return
		case "on":
			r.moveTo(object)
		case "exit":
			code, _ = strconv.Atoi(object)
		default:
			r.t.Fatalf("unknown direction %q", direction)
		}
	}
	for _, command := range commandPattern.FindAllString(text, -1) {
		command = strings.ReplaceAll(command, "go run ./cmd/orthant", "orthant")
		command = standInPattern.ReplaceAllStringFunc(command, func(word string) string { return r.standIns[word] })
		if r.ran++; servicePattern.MatchString(command) && !strings.Contains(command, "--help") {
			r.serve(command)
		} else {
			r.run(command, code)
		}
	}
}

func (r *docReader) shell(command string) *process {
	cmd := r.on.command("sh", "-c", command)
	cmd.Dir = r.folder
	cmd.Env = append(cmd.Env, "ORTHANT_SET="+docSize)
	return launch(r.t, cmd)
}

// docSize stands for the reader's hardware.
const docSize = "cpu=8,mem=32GiB,disk=500GB,gpu=1"

func (r *docReader) run(command string, code int) {
	output := r.shell(command).exits(code).output()
	if token := tokenPattern.FindString(output); token != "" {
		r.standIns["TOKEN"] = token
	}
	if strings.Contains(command, "--detach") {
		r.standIns["JOB"] = output
	}
}

// serve starts a peer or a testnet, after stopping the machine's last one.
func (r *docReader) serve(command string) {
	m := r.on
	stop := func(p *process) {
		if p != nil && p.running() {
			p.signal(syscall.SIGINT)
			p.exits(0)
		}
	}
	stop(m.peer)
	command = httpPattern.ReplaceAllString(command, "--http 127.0.0.1:0")
	peer := r.shell("exec " + strings.Replace(command, "orthant node", "orthant node --set "+docSize, 1))
	peer.says(&peer.stdout, " is up")
	m.peer = peer
	r.t.Cleanup(func() { stop(peer) })
	if strings.Contains(command, "--join") {
		for _, other := range r.machines {
			if other.peer != nil {
				eventually(r.t, "the peers have met", func() bool { return len(other.query("--all").Matches) > 1 })
			}
		}
	}
}
