package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

// workdir is a folder in which the auditor is run, with a Slack of its own.
type workdir struct {
	t     *testing.T
	dir   string
	env   []string
	slack *slacktest.Server
}

func newWorkdir(t *testing.T, consul, spec string) *workdir {
	s := &workdir{t: t, dir: t.TempDir(), slack: slacktest.New(t)}
	s.env = []string{
		"PATH=" + os.Getenv("PATH"), "CONSUL_HTTP_ADDR=" + consul, "AUDITOR_STATE=state.db", "AUDITOR_SPEC=spec.yaml",
		"AUDITOR_SLACK_WEBHOOK_URL=" + s.slack.WebhookURL(), "AUDITOR_SLACK_HOLD=0s",
	}
	s.write("spec.yaml", spec)
	return s
}

func (s *workdir) write(name, text string) {
	s.t.Helper()
	testenv.Must(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
}

// output can be read while it is written.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr output
	url            string
}

func (s *workdir) start(args ...string) *process { return s.launch(exec.Command("auditor", args...)) }

func (s *workdir) launch(command *exec.Cmd) *process {
	s.t.Helper()
	p := &process{Cmd: command, t: s.t}
	p.Dir, p.Env, p.Stdout, p.Stderr = s.dir, s.env, &p.stdout, &p.stderr
	testenv.Must(s.t, p.Start())
	s.t.Cleanup(func() {
		_ = p.Process.Kill()
		_ = p.Wait()
		if log := p.stderr.String(); strings.Contains(log, "DATA RACE") || strings.Contains(log+p.stdout.String(), slacktest.WebhookSecret) {
			s.t.Errorf("a race or a leak:\n%s", log)
		} else if s.t.Failed() && log != "" {
			s.t.Logf("%s:\n%s", p.Args, log)
		}
	})
	return p
}

func (p *process) exits(want int) *process {
	p.t.Helper()
	if code := exitCodeOf(p.Wait()); code != want {
		p.t.Fatalf("exit code %d, want %d\n%s", code, want, p.stdout.String())
	}
	return p
}

func (p *process) signal(signal syscall.Signal) *process {
	testenv.Must(p.t, p.Process.Signal(signal))
	return p
}

func (p *process) awaitLog(text string) {
	p.t.Helper()
	testenv.Eventually(p.t, "the log says "+text, func() bool { return strings.Contains(p.stderr.String(), text) })
}

func (p *process) result() (r finding.Result) {
	p.t.Helper()
	testenv.Must(p.t, json.Unmarshal([]byte(p.stdout.String()), &r))
	return r
}

func (s *workdir) serve(args ...string) *process {
	s.t.Helper()
	if !slices.Contains(args, "--listen") {
		args = append(args, "--listen", "127.0.0.1:0")
	}
	p := s.start(append([]string{"serve"}, args...)...)
	p.awaitLog("msg=audited")
	_, rest, _ := strings.Cut(p.stderr.String(), " listen=")
	p.url = "http://" + strings.Fields(rest)[0]
	return p
}

func (p *process) get(path string) (status int, body string) {
	p.t.Helper()
	response, err := http.Get(p.url + path)
	testenv.Must(p.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testenv.Must(p.t, err)
	return response.StatusCode, string(text)
}

func (p *process) live() (r finding.Result) {
	p.t.Helper()
	_, body := p.get("/report.json")
	testenv.Must(p.t, json.Unmarshal([]byte(body), &r))
	return r
}

func (p *process) awaitFindings(want ...string) {
	p.t.Helper()
	testenv.Eventually(p.t, fmt.Sprint("the findings are ", want), func() bool { return slices.Equal(brief(p.live().Findings), want) })
}

func (s *workdir) awaitMessages(n int) {
	s.t.Helper()
	testenv.Eventually(s.t, fmt.Sprint("Slack has ", n, " messages"), func() bool { return len(s.slack.Messages()) >= n })
	if got := s.slack.Messages(); len(got) != n {
		s.t.Fatalf("Slack has %q, want %d messages", got, n)
	}
}

// awaitHeadlines wants Slack to have exactly these messages.
func (s *workdir) awaitHeadlines(want ...string) {
	s.t.Helper()
	s.awaitMessages(len(want))
	var got []string
	for _, m := range s.slack.Messages() {
		got = append(got, strings.TrimPrefix(m.Headline(), "Consul audit: "))
	}
	testenv.Same(s.t, got, want)
}

func (s *workdir) history() string {
	return s.start("history", "--format", "json").exits(0).stdout.String()
}

func startConsul(t *testing.T) *consultest.Agent {
	t.Parallel()
	return consultest.Start(t, consultest.Options{})
}
