// Package traefiktest runs a real Traefik on loopback.
package traefiktest

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"testing"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// Traefik follows one Consul's catalog.
type Traefik struct {
	// API is the URL of its API, and Site that of the entry point on which it serves routes.
	API, Site string
}

// Start launches a Traefik that lasts as long as the test.
func Start(t testing.TB, consul *consultest.Agent) *Traefik {
	t.Helper()
	ports, err := consultest.FreePorts(2)
	testenv.Must(t, err)
	api, site := fmt.Sprint("127.0.0.1:", ports[0]), fmt.Sprint("127.0.0.1:", ports[1])
	process := exec.Command(testenv.SlowTool(t, "traefik"),
		"--global.checknewversion=false", "--global.sendanonymoususage=false",
		"--api.insecure", "--entrypoints.traefik.address="+api, "--entrypoints.web.address="+site,
		"--providers.providersthrottleduration=0s", "--providers.consulcatalog.refreshinterval=20ms",
		"--providers.consulcatalog.exposedbydefault=false", "--providers.consulcatalog.endpoint.address="+consul.Addr)
	process.Dir = t.TempDir()
	testenv.Must(t, process.Start())
	t.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	traefik := &Traefik{API: "http://" + api, Site: "http://" + site}
	testenv.Eventually(t, "Traefik answers", func() bool { return traefik.Status("nothing") == http.StatusNotFound })
	return traefik
}

// Status gives what a visitor of a host gets, or 0 if Traefik does not answer.
func (t *Traefik) Status(host string) int {
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, t.Site, nil)
	if err != nil {
		return 0
	}
	request.Host = host
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}
