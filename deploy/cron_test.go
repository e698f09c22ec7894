package deploy_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"consul-auditor/internal/testkit/testenv"
)

const installed = "/usr/local/bin/auditor"

func TestScheduledCommandsPrintOnlyNews(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for file, command := range map[string]string{"crontab": `(?m)^(?:[*/\d]+ ){5}auditor timeout .+ 14m (.+)$`, "auditor.service": `(?m)^ExecStart=(.+)$`} {
		t.Run(file, func(t *testing.T) {
			j := newJail(t, installed, 999, 999)
			e := newEstate(t)
			j.writable(t, "/var/lib/auditor")
			j.write(t, "/etc/auditor/auditor.yaml", read(t, "cron/auditor.yaml"), 0o644)
			j.write(t, "/etc/auditor/consul-token", e.token, 0o640)
			j.write(t, "/etc/auditor/slack-webhook-url", e.slack.WebhookURL(), 0o640)
			j.write(t, "/etc/auditor/specs/services.yaml", "services: [{name: web}]\n", 0o644)
			argv := withFlags(strings.Fields(regexp.MustCompile(command).FindStringSubmatch(read(t, "cron/"+file))[1]), e.overrides())

			wantText(t, run(t, j.command(argv, nil)), standing)
			if stdout, stderr := exits(t, 0, j.command(argv, nil)); stdout+stderr != "" {
				t.Errorf("a run with no news printed:\n%s%s", stdout, stderr)
			}
			e.wantAlerts(t, standing)
			wantText(t, read(t, j.path(reportPath)), standing)

			e.consul.Kill()
			_, why := exits(t, 2, j.command(argv, nil))
			wantText(t, why, "cannot reach Consul")
		})
	}
}

func TestSystemdUnits(t *testing.T) {
	analyze, dir := testenv.Tool(t, "systemd-analyze"), t.TempDir()
	service, timer := filepath.Join(dir, "auditor.service"), filepath.Join(dir, "auditor.timer")
	// It checks that the program exists.
	write(t, service, strings.Replace(read(t, "cron/auditor.service"), installed, testenv.Auditor(t), 1), 0o644)
	write(t, timer, read(t, "cron/auditor.timer"), 0o644)
	// An unknown key is only a warning.
	if stdout, stderr := exits(t, 0, exec.Command(analyze, "verify", service, timer)); strings.Contains(stdout+stderr, "auditor.") {
		t.Errorf("systemd-analyze verify:\n%s%s", stdout, stderr)
	}
	// An exposure of at most 2.0 out of 10.
	run(t, exec.Command(analyze, "security", "--offline=true", "--threshold=20", service))
}
