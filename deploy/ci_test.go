package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/testkit/testenv"
)

func TestWorkflowShowsDriftAndFailsOnABrokenSpec(t *testing.T) {
	type step struct {
		Run string
		Env map[string]string
	}
	var workflow struct {
		Jobs struct{ Audit struct{ Steps []step } }
	}
	text := read(t, "ci/github-actions.yaml")
	check(t, yaml.Unmarshal([]byte(text), &workflow))
	e, repository, summary := newEstate(t), t.TempDir(), filepath.Join(t.TempDir(), "summary")
	settings := strings.NewReplacer("${{ vars.CONSUL_HTTP_ADDR }}", e.consul.Addr, "${{ secrets.CONSUL_HTTP_TOKEN }}", e.token)
	runSteps := func(code int) {
		for _, s := range workflow.Jobs.Audit.Steps {
			if s.Run == "" {
				continue
			}
			cmd := exec.Command("sh", "-ec", s.Run)
			cmd.Dir = repository
			cmd.Env = []string{"PATH=" + filepath.Dir(testenv.Auditor(t)) + ":" + os.Getenv("PATH"), "GITHUB_STEP_SUMMARY=" + summary}
			for name, value := range s.Env {
				cmd.Env = append(cmd.Env, name+"="+settings.Replace(value))
			}
			exits(t, code, cmd)
		}
	}

	write(t, filepath.Join(repository, ".github/workflows/consul-audit.yaml"), text, 0o644)
	write(t, filepath.Join(repository, "services.yaml"), "services: [{name: web, port: 8080}]\n", 0o644)
	runSteps(0)
	wantText(t, read(t, summary), "field-drift")

	write(t, filepath.Join(repository, "services.yaml"), "services: [{name: web, prot: 8080}]\n", 0o644)
	runSteps(2)
}
