package deploy_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/hashicorp/consul/api"
)

const reportPath = "/var/lib/auditor/report.html"

func TestKubernetes(t *testing.T) {
	t.Parallel()
	c := cluster{kubetest.Start(t), "default"}
	t.Run("Restricted", func(t *testing.T) { testRestricted(t, c) })
	t.Run("Overlay", func(t *testing.T) { testOverlay(t, c.restricted(t, "overlay")) })
	t.Run("Workloads", func(t *testing.T) { testWorkloads(t, c.restricted(t, "workloads")) })
	t.Run("Live", func(t *testing.T) { testLive(t, c.restricted(t, "auditor")) })
}

func testRestricted(t *testing.T, c cluster) {
	files, err := doublestar.FilepathGlob("kubernetes/**/kustomization.yaml")
	check(t, err)
	for at, file := range files {
		if strings.Contains(read(t, file), "kind: Component") || strings.HasPrefix(file, "kubernetes/live/") {
			continue
		}
		t.Run(filepath.Dir(file), func(t *testing.T) {
			c := c.restricted(t, fmt.Sprint("restricted-", at))
			templates := c.apply(t, filepath.Dir(file))
			if len(templates) == 0 {
				t.Fatal("it has no workload")
			}
			for at, template := range templates {
				var admitted pod
				created := run(t, c.createPod(t, template, fmt.Sprint("good-", at), "{}"))
				decode(t, created, &admitted)
				if !admitted.Spec.Containers[0].SecurityContext.ReadOnlyRootFilesystem || strings.Contains(created, "serviceAccountToken") {
					t.Errorf("want a read-only root and no service account token:\n%s", created)
				}
			}
			_, refusal := exits(t, 1, c.createPod(t, templates[0], "bad", `{"securityContext": {"runAsUser": 0}}`))
			wantText(t, refusal, `violates PodSecurity "restricted`)
		})
	}
}

func testOverlay(t *testing.T, c cluster) {
	var got []string
	for _, template := range c.apply(t, "kubernetes/per-datacenter") {
		var p pod
		decode(t, string(template), &p)
		env := dataOf[string](t, c, "configmap/"+p.Spec.Containers[0].EnvFrom[0].ConfigMapRef.Name)
		claim := p.Spec.Volumes[0].PersistentVolumeClaim.ClaimName
		run(t, c.kubectl("get", "pvc", claim))
		got = append(got, claim+" "+env["AUDITOR_DATACENTER"]+"/"+env["AUDITOR_PARTITION"])
	}
	if want := []string{"auditor-dc1 dc1/", "auditor-dc2-retail dc2/retail"}; !slices.Equal(got, want) {
		t.Errorf("volumes and scopes are %q, want %q", got, want)
	}
}

// testWorkloads follows one installation: scans, a new spec, a fetched report, a broken audit, and the change to serve.
func testWorkloads(t *testing.T, c cluster) {
	needRoot(t)
	e := newEstate(t)
	run(t, c.kubectl("create", "secret", "generic", "auditor", "--from-literal=consul-token="+e.token,
		"--from-literal=slack-webhook-url="+e.slack.WebhookURL(), "--from-literal=http-token=let-me-read-the-report"))
	install := func(kustomization string) (p pod) {
		decode(t, string(c.apply(t, kustomization)[0]), &p)
		return p
	}
	scan := install("kubernetes")
	n := newNode(t, c, scan)
	for range 2 {
		wantText(t, run(t, n.prepare(t, scan, e.overrides()...)), standing)
		e.wantAlerts(t, standing)
	}

	// The ConfigMap gets a new name, and the audit must stay the same one.
	edited := t.TempDir()
	check(t, os.CopyFS(edited, os.DirFS("kubernetes")))
	write(t, filepath.Join(edited, "settings/specs/services.yaml"), "services: [{name: web, port: 8080}]\n", 0o644)
	scan = install(edited)
	run(t, n.prepare(t, scan, e.overrides()...))
	e.wantAlerts(t, standing, "field-drift")

	t.Run("FetchReport", func(t *testing.T) { testFetchReport(t, n, c.apply(t, edited)[0]) })

	t.Run("Serve", func(t *testing.T) {
		serve, address := install(filepath.Join(edited, "serve")), freeAddress(t)
		background(t, n.prepare(t, serve, "--http-addr="+e.consul.Addr, "--listen="+address, "--slack-hold=0s"))
		probes := serve.Spec.Containers[0]
		for _, p := range []probe{probes.StartupProbe, probes.LivenessProbe, probes.ReadinessProbe} {
			page(t, "http://"+address+p.HTTPGet.Path, http.StatusOK)
		}
		page(t, "http://"+address, http.StatusUnauthorized)
		wantText(t, page(t, "http://user:let-me-read-the-report@"+address, http.StatusOK), "field-drift")

		// Whatever it would repeat, it would say no later than this.
		for at, name := range []string{"api", "API"} {
			e.consul.Register(t, fmt.Sprint("node-", at), &api.AgentService{ID: name, Service: name})
		}
		testenv.Succeeds(t, func() error {
			if messages := e.slack.Messages(); len(messages) < 3 {
				return fmt.Errorf("Slack heard only %v", messages)
			}
			return nil
		})
		e.wantAlerts(t, standing, "field-drift", "case-collision")
	})

	e.consul.Kill()
	_, why := exits(t, 2, n.prepare(t, scan, e.overrides()...))
	wantText(t, why, "cannot reach Consul")
}
