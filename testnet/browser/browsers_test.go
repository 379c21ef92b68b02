package browser

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"

	"github.com/gorilla/websocket"
)

var (
	// scratch holds the browsers' profiles and the built program.
	scratch string
	started []*exec.Cmd

	errNotInstalled = errors.New("not installed")
)

// Each browser is started once, and gives each test a new tab.
var browsers = []struct {
	name  string
	start func() (*session, error)
}{{"Chromium", sync.OnceValues(startChromium)}, {"Firefox", sync.OnceValues(startFirefox)}}

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "browser"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	m.Run()
	for _, cmd := range started {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	}
}

// lacks skips a test that needs another program, except in CI.
func lacks(t *testing.T, what error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(what)
	}
	t.Skip(what)
}

func installed(names ...string) (string, error) {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w", names[0], errNotInstalled)
}

func startChromium() (*session, error) {
	driver, errDriver := installed("chromedriver")
	binary, err := installed("chromium", "chromium-browser", "google-chrome")
	if err = errors.Join(err, errDriver); err != nil {
		return nil, err
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--disable-component-update", "--disable-background-networking",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + filepath.Join(scratch, "chromium"),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	return startSession(exec.Command(driver, "--port=0"), `successfully on port (\d+)`, object{"goog:chromeOptions": object{"binary": binary, "args": args}})
}

func startFirefox() (*session, error) {
	binary, err := installed("firefox-esr", "firefox")
	if err != nil {
		return nil, err
	}
	profile := filepath.Join(scratch, "firefox")
	// With no names to look up, it cannot call home.
	settings := `user_pref("network.dns.disabled", true); user_pref("network.trr.mode", 5); user_pref("network.connectivity-service.enabled", false);`
	if err := errors.Join(os.Mkdir(profile, 0o700), os.WriteFile(filepath.Join(profile, "user.js"), []byte(settings), 0o600)); err != nil {
		return nil, err
	}
	return startSession(exec.Command(binary, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"), `listening on ws://127.0.0.1:(\d+)`, object{})
}

func startSession(cmd *exec.Cmd, announcesPort string, capabilities object) (*session, error) {
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), "HOME="+scratch, "TMPDIR="+scratch), &syscall.SysProcAttr{Setpgid: true}
	port, err := startAndFind(cmd, announcesPort)
	if cmd.Process != nil {
		started = append(started, cmd)
	}
	if err != nil {
		return nil, err
	}
	conn, response, err := websocket.DefaultDialer.Dial("ws://127.0.0.1:"+port+"/session", nil)
	if err != nil {
		return nil, err
	}
	response.Body.Close()
	s := &session{conn: conn}
	if err := s.call("session.new", object{"capabilities": object{"alwaysMatch": capabilities}}, nil); err != nil {
		return nil, err
	}
	return s, s.call("session.subscribe", object{"events": []string{"log.entryAdded"}}, nil)
}

// startAndFind starts a program, and waits for it to print a line with the pattern's one group.
func startAndFind(cmd *exec.Cmd, pattern string) (string, error) {
	output, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return "", err
	}
	var said []string
	for lines := bufio.NewScanner(output); lines.Scan(); said = append(said, lines.Text()) {
		if found := regexp.MustCompile(pattern).FindStringSubmatch(lines.Text()); found != nil {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return found[1], nil
		}
	}
	return "", fmt.Errorf("%s ended after saying %q", cmd.Path, said)
}
