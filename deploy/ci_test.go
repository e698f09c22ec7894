package deploy_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/testkit/testenv"
)

const workflowFile = "ci/github-actions.yaml"

func TestActionlintPassesTheWorkflow(t *testing.T) {
	testenv.Same(t, run(t, exec.Command(testenv.Tool(t, "actionlint"), workflowFile)), "")
}

// runner runs the workflow's commands as GitHub does, in a repository whose last commit is the pull request.
type runner struct {
	*testing.T
	repository string
	// release holds the files that the stand-in for gh downloads.
	release string
}

// commit takes pairs of a file's name and text.
func (r runner) commit(files ...string) {
	for at := 0; at < len(files); at += 2 {
		write(r.T, filepath.Join(r.repository, files[at]), files[at+1], 0o644)
	}
	git := exec.Command("sh", "-ec", "git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm change")
	git.Dir = r.repository
	git.Env = []string{"PATH=" + os.Getenv("PATH")}
	run(r.T, git)
}

// job gives the name of the step that failed, or "", and the job's summary and temporary folder.
func (r runner) job() (failed, summary, temp string) {
	var workflow struct {
		Jobs map[string]struct {
			Env   map[string]string
			Steps []struct{ Name, Run string }
		}
	}
	check(r.T, yaml.Unmarshal([]byte(read(r.T, workflowFile)), &workflow))
	temp = r.TempDir()
	file := func(name string) string { return filepath.Join(temp, name) }
	const gh = `case "$1 $2 $3" in
"release download consul-auditor") mkdir "$7" && cp "$RELEASE/$5" "$7" ;;
"api repos/team/specs/contents/snapshot.json.gz?ref=consul-snapshot --header") gzip < "$RELEASE/snapshot.json" ;;
*) exit 1 ;;
esac`
	write(r.T, file("bin/gh"), "#!/bin/sh\n"+gh, 0o755)
	write(r.T, file("path"), file("bin")+"\n", 0o644)
	write(r.T, file("env"), "", 0o644)
	write(r.T, file("summary"), "", 0o644)
	for _, step := range workflow.Jobs["audit"].Steps {
		cmd := exec.Command("bash", "-ec", step.Run)
		cmd.Dir = r.repository
		cmd.Env = append(strings.Fields(read(r.T, file("env"))),
			"PATH="+strings.ReplaceAll(read(r.T, file("path")), "\n", ":")+os.Getenv("PATH"), "RELEASE="+r.release, "RUNNER_TEMP="+temp,
			"GITHUB_REPOSITORY=team/specs", "GITHUB_PATH="+file("path"), "GITHUB_ENV="+file("env"), "GITHUB_STEP_SUMMARY="+file("summary"))
		for name, value := range workflow.Jobs["audit"].Env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		if output, err := cmd.CombinedOutput(); err != nil {
			r.Logf("%s: %v\n%s", step.Name, err, output)
			failed = step.Name
			break
		}
	}
	return failed, read(r.T, file("summary")), temp
}

func TestWorkflowTellsWhatAPullRequestWouldChange(t *testing.T) {
	testenv.Tool(t, "jq")
	e := newEstate(t)
	e.consul.Register(t, "external", &api.AgentService{Service: "shop", Connect: &api.AgentServiceConnect{Native: true}, Port: 81})
	e.consul.Register(t, "external", &api.AgentService{
		Service: "web-proxy", Kind: api.ServiceKindConnectProxy, Port: 21000,
		Proxy: &api.AgentServiceConnectProxyConfig{
			DestinationServiceName: "web", Upstreams: []api.Upstream{{DestinationName: "shop", LocalBindPort: 9000}},
		},
	})
	r := runner{T: t, repository: t.TempDir(), release: t.TempDir()}
	show := exec.Command(testenv.Auditor(t), "show", "--format", "json")
	show.Env = []string{"CONSUL_HTTP_ADDR=" + e.consul.Addr, "CONSUL_HTTP_TOKEN=" + e.token, "XDG_STATE_HOME=" + t.TempDir()}
	write(t, filepath.Join(r.release, "snapshot.json"), run(t, show), 0o644)
	write(t, filepath.Join(r.release, "auditor"), read(t, testenv.Auditor(t)), 0o644)
	e.consul.Kill()

	r.commit(".github/workflows/consul-audit.yaml", read(t, workflowFile), "services.yaml", "services: [{name: web, port: 8080}]\n")
	r.commit("specs/shop.yaml", "services:\n  - {name: shop, tags: [new]}\n")
	failed, summary, temp := r.job()
	testenv.Same(t, failed, "")
	changes, drifted, _ := strings.Cut(summary, "Already in the baseline")
	wantText(t, changes, "0 to add, 1 to alter, 0 to remove; it would break nothing", "specs/shop.yaml:2")
	testenv.Same(t, strings.Contains(changes, "WARNING"), false)
	wantText(t, drifted, "field-drift on web")
	testenv.Same(t, strings.Contains(changes, "field-drift"), false)
	wantText(t, read(t, filepath.Join(temp, "report.sarif")), `"uri": "specs/shop.yaml"`, `"startLine": 2`)

	r.commit("specs/shop.hcl", "Kind = \"service-resolver\"\nName = \"shop\"\nRedirect { Service = \"wep\" }\n")
	failed, summary, _ = r.job()
	wantText(t, failed, "would break")
	wantText(t, summary, "dangling-reference on `wep`", "once the specs are applied", "specs/shop.hcl:3")

	r.commit("services.yaml", "services: [{name: web, prot: 8080}]\n")
	failed, summary, _ = r.job()
	wantText(t, failed, "specs of the pull request")
	wantText(t, summary, "services.yaml:1")

	// The route to nowhere is the base branch's by now, and the broken spec is repaired.
	r.commit("services.yaml", "services: [{name: web, port: 80}]\n")
	failed, _, _ = r.job()
	testenv.Same(t, failed, "")

	const job = "job \"blog\" {\n group \"g\" {\n service {\n name = \"blog\"\n port = 80\n tags = [%q]\n }\n }\n}\n"
	r.commit("specs/blog.nomad", fmt.Sprintf(job, "v1"))
	failed, summary, _ = r.job()
	testenv.Same(t, failed, "")
	wantText(t, summary, "1 to add")
	r.commit("specs/blog.nomad", fmt.Sprintf(job, "${NOMAD_METAA_env}"))
	failed, summary, _ = r.job()
	wantText(t, failed, "would break")
	wantText(t, summary, "unexpanded-variable", "specs/blog.nomad:6")
}
