package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/rogpeppe/go-internal/testscript"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/slacktest"
)

// TestMain puts this binary on PATH as auditor, so that -race covers the commands too.
func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"auditor": main}) }

// world is what a script has started.
type world struct {
	t      *testing.T
	consul *consultest.Agent
	slack  *slacktest.Server
	saved  []byte
}

type worldKey struct{}

func TestScripts(t *testing.T) {
	t.Parallel()
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, run := range scriptCommands {
		commands[name] = func(ts *testscript.TestScript, _ bool, args []string) { run(ts, ts.Value(worldKey{}).(*world), args) }
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script", Cmds: commands, UpdateScripts: os.Getenv("UPDATE_SCRIPTS") != "",
		Setup: func(env *testscript.Env) error {
			ports, err := consultest.FreePorts(1)
			env.Setenv("CONSUL_HTTP_ADDR", fmt.Sprint("127.0.0.1:", ports[0]))
			env.Setenv("XDG_STATE_HOME", env.WorkDir+"/.state")
			env.Values[worldKey{}] = &world{t: t}
			return err
		},
	})
}

var scriptCommands = map[string]func(*testscript.TestScript, *world, []string){
	// consul [acl] starts a server.
	"consul": func(ts *testscript.TestScript, w *world, args []string) {
		var err error
		w.consul, err = consultest.Launch(consultest.Options{ACL: len(args) > 0})
		ts.Check(err)
		ts.Defer(w.consul.Close)
		ts.Setenv("CONSUL_HTTP_ADDR", w.consul.Addr)
	},
	// register NODE JSON... writes services through the catalog API.
	"register": func(ts *testscript.TestScript, w *world, args []string) {
		for _, text := range args[1:] {
			var service api.AgentService
			ts.Check(json.Unmarshal([]byte(text), &service))
			ts.Check(w.consul.Put(args[0], &service))
		}
	},
	// deregister NODE ID
	"deregister": func(ts *testscript.TestScript, w *world, args []string) { ts.Check(w.consul.Delete(args[0], args[1])) },
	// token NAME RULES puts a new token in the variable NAME.
	"token": func(ts *testscript.TestScript, w *world, args []string) {
		ts.Setenv(args[0], w.consul.Token(w.t, args[0], args[1]).SecretID)
	},
	"save":    func(_ *testscript.TestScript, w *world, _ []string) { w.saved = w.consul.Save(w.t) },
	"restore": func(_ *testscript.TestScript, w *world, _ []string) { w.consul.Restore(w.t, w.saved) },
	// exits CODE ARGS... runs the auditor.
	"exits": func(ts *testscript.TestScript, _ *world, args []string) {
		if code := exitCodeOf(ts.Exec("auditor", args[1:]...)); strconv.Itoa(code) != args[0] {
			ts.Fatalf("exit code %d, want %s", code, args[0])
		}
	},
	// findings [LINE...] holds the JSON report on standard output against "RULE SERVICE" or "resolved RULE SERVICE".
	"findings": func(ts *testscript.TestScript, _ *world, args []string) {
		var r finding.Result
		ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &r))
		got := brief(r.Findings)
		for _, line := range brief(r.Resolved) {
			got = append(got, "resolved "+line)
		}
		if strings.Join(got, ", ") != strings.Join(args, ", ") {
			ts.Fatalf("findings are %q, want %q", got, args)
		}
	},
	// slack starts the double, or with down or up breaks or mends it, or with a number counts its messages.
	"slack": func(ts *testscript.TestScript, w *world, args []string) {
		switch strings.Join(args, "") {
		case "":
			w.slack = slacktest.New(w.t)
			ts.Setenv("AUDITOR_SLACK_WEBHOOK_URL", w.slack.WebhookURL())
			ts.Setenv("SECRET", slacktest.WebhookSecret)
		case "down":
			w.slack.Fail(slacktest.Fault{Status: 404})
		case "up":
			w.slack.Recover()
		case strconv.Itoa(len(w.slack.Messages())):
		default:
			ts.Fatalf("Slack has %q", w.slack.Messages())
		}
	},
}

func exitCodeOf(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	} else if err != nil {
		return -1
	}
	return 0
}

func brief(findings []finding.Finding) (lines []string) {
	for _, f := range findings {
		lines = append(lines, strings.TrimSpace(f.Rule+" "+f.Service+f.Node))
	}
	return lines
}
