// Package deploy_test runs what this folder ships, on the real programs.
package deploy_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

// standing is the rule that the estate breaks from the start.
const standing = "unexpanded-variable"

// estate is a Consul with ACLs on and one fault, a token with the shipped policy, and a Slack.
type estate struct {
	consul *consultest.Agent
	token  string
	slack  *slacktest.Server
}

func newEstate(t *testing.T) estate {
	t.Helper()
	consul := consultest.Start(t, consultest.Options{ACL: true})
	consul.Register(t, "external", &api.AgentService{ID: "web-1", Service: "web", Port: 80, Tags: []string{"zone=${ZONE}"}})
	return estate{consul, consul.Token(t, "auditor", read(t, "../configs/consul-policy.hcl")).SecretID, slacktest.New(t)}
}

// overrides are all that the tests add to a shipped scan: Consul's address, the watch and the hold.
// Slack's address is the content of its secret.
func (e estate) overrides() []string {
	return []string{"--http-addr=" + e.consul.Addr, "--watch=1s", "--slack-hold=1s"}
}

// withFlags adds flags to a shipped command, in place of its own --watch and --listen.
func withFlags(argv, flags []string) []string {
	argv = slices.Clone(argv)
	for _, name := range []string{"--watch", "--listen"} {
		setsIt := func(arg string) bool { return arg == name || strings.HasPrefix(arg, name+"=") }
		if !slices.ContainsFunc(flags, setsIt) {
			continue
		}
		if at := slices.Index(argv, name); at >= 0 {
			argv = slices.Delete(argv, at, at+2)
		}
		argv = slices.DeleteFunc(argv, setsIt)
	}
	return append(argv, flags...)
}

// wantAlerts checks that Slack has heard one message for each rule, and no more.
func (e estate) wantAlerts(t *testing.T, rules ...string) {
	t.Helper()
	messages := e.slack.Messages()
	if len(messages) != len(rules) {
		t.Fatalf("Slack heard %v, want one message for each of %v", messages, rules)
	}
	for at, message := range messages {
		for other, rule := range rules {
			if strings.Contains(message.String(), rule) != (at == other) {
				t.Errorf("message %d should be about %s alone:\n%s", at+1, rules[at], message)
			}
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

func write(t *testing.T, path, content string, mode os.FileMode) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), mode))
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%.3000s", part, text)
		}
	}
}

// exits runs a command that must end with the code, and gives its standard output and error.
func exits(t *testing.T, code int, cmd *exec.Cmd) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		t.Fatalf("%s: want exit code %d, got %v\n%.3000s\n%s", cmd, code, err, &out, &errs)
	}
	return out.String(), errs.String()
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	stdout, _ := exits(t, 0, cmd)
	return stdout
}

// background runs a command until the test ends, and shows the end of its output if the test fails.
func background(t *testing.T, cmd *exec.Cmd) (ended <-chan struct{}) {
	t.Helper()
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	check(t, cmd.Start())
	done := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(done)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if <-done; t.Failed() {
			t.Logf("%s:\n%s", cmd.Path, output.Bytes()[max(0, output.Len()-2000):])
		}
	})
	return done
}

func freeAddress(t *testing.T) string {
	t.Helper()
	ports, err := consultest.FreePorts(1)
	check(t, err)
	return fmt.Sprintf("127.0.0.1:%d", ports[0])
}

// page waits until the URL answers with the status, and gives the body.
func page(t *testing.T, url string, status int) string {
	t.Helper()
	var body []byte
	testenv.Succeeds(t, func() error {
		response, err := (&http.Client{Timeout: 10 * time.Second}).Get(url)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != status {
			return errors.New(response.Status)
		}
		body, err = io.ReadAll(response.Body)
		return err
	})
	return string(body)
}
