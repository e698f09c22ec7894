// Package alertmanagertest runs a real Prometheus Alertmanager on loopback, with clustering off.
package alertmanagertest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// config sends each group of alerts to a pager once, and then not again within a test.
const config = `route: {receiver: pager, group_by: [alertname], group_wait: 2s, group_interval: 1h}
receivers: [{name: pager, webhook_configs: [{url: %q}]}]
`

// Server is an Alertmanager that ends with the test.
type Server struct {
	URL string

	t       testing.TB
	dir     string
	process *os.Process
	// exited closes when the process has ended.
	exited chan struct{}

	mu    sync.Mutex
	pages []string
}

// Alert is one that fires.
type Alert struct {
	Labels, Annotations map[string]string
	StartsAt, EndsAt    time.Time
	GeneratorURL        string
}

// Start needs Debian's prometheus-alertmanager on PATH, and its templates in /usr/share/prometheus/alertmanager.
func Start(t testing.TB) *Server {
	t.Helper()
	ports, err := consultest.FreePorts(1)
	testenv.Must(t, err)
	s := &Server{URL: fmt.Sprint("http://127.0.0.1:", ports[0]), t: t, dir: t.TempDir()}
	pager := httptest.NewServer(http.HandlerFunc(s.takePage))
	t.Cleanup(pager.Close)
	testenv.Must(t, os.WriteFile(filepath.Join(s.dir, "config.yaml"), fmt.Appendf(nil, config, pager.URL), 0o600))
	t.Cleanup(s.Kill)
	s.Restart()
	return s
}

// Restart starts a killed Alertmanager again. It has lost its alerts, which it keeps only in memory.
func (s *Server) Restart() {
	s.t.Helper()
	process := exec.Command(testenv.SlowTool(s.t, "prometheus-alertmanager"), "--config.file=config.yaml", "--storage.path=data",
		"--cluster.listen-address=", "--log.level=error",
		"--web.listen-address="+strings.TrimPrefix(s.URL, "http://"), "--web.external-url="+s.URL)
	process.Dir = s.dir
	process.Stderr = os.Stderr
	testenv.Must(s.t, process.Start())
	s.process = process.Process
	s.exited = make(chan struct{})
	go func(exited chan<- struct{}) {
		_ = process.Wait()
		close(exited)
	}(s.exited)
	testenv.Succeeds(s.t, func() error {
		select {
		case <-s.exited:
			s.t.Fatal("Alertmanager did not start")
		default:
		}
		_, err := s.read()
		return err
	})
}

// Kill ends the process.
func (s *Server) Kill() { s.end(syscall.SIGKILL) }

// Stop lets the process save what it has told its receivers, and end.
func (s *Server) Stop() { s.end(syscall.SIGTERM) }

func (s *Server) end(signal syscall.Signal) {
	if s.process != nil {
		_ = s.process.Signal(signal)
		<-s.exited
		s.process = nil
	}
}

// Firing lists the alerts that have not ended, by name and service.
func (s *Server) Firing() []Alert {
	s.t.Helper()
	alerts, err := s.read()
	testenv.Must(s.t, err)
	slices.SortFunc(alerts, func(a, b Alert) int { return strings.Compare(a.brief(), b.brief()) })
	return alerts
}

// Await waits until exactly these alerts fire, each given as "ALERTNAME SERVICE OWNER".
func (s *Server) Await(want ...string) []Alert {
	s.t.Helper()
	var alerts []Alert
	testenv.Succeeds(s.t, func() error {
		alerts = s.Firing()
		if !slices.EqualFunc(alerts, want, func(a Alert, brief string) bool { return a.brief() == brief }) {
			return fmt.Errorf("the alerts are %v, want %q", alerts, want)
		}
		return nil
	})
	return alerts
}

func (a Alert) brief() string {
	return strings.TrimSpace(a.Labels["alertname"] + " " + a.Labels["service"] + " " + a.Labels["owner"])
}

func (s *Server) read() (alerts []Alert, err error) {
	response, err := http.Get(s.URL + "/api/v2/alerts")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&alerts)
	return alerts, err
}

func (s *Server) takePage(_ http.ResponseWriter, r *http.Request) {
	var page struct {
		Status      string
		GroupLabels map[string]string
		Alerts      []Alert
	}
	if json.NewDecoder(r.Body).Decode(&page) != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pages = append(s.pages, fmt.Sprint(page.Status, " ", len(page.Alerts), " ", page.GroupLabels["alertname"]))
}

// AwaitPages waits until Alertmanager's own receiver has had exactly these, each given as "STATUS COUNT ALERTNAME".
// A COUNT of * stands for any.
func (s *Server) AwaitPages(want ...string) {
	s.t.Helper()
	matches := func(page, pattern string) bool {
		ok, _ := filepath.Match(pattern, page)
		return ok
	}
	testenv.Succeeds(s.t, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !slices.EqualFunc(s.pages, want, matches) {
			return fmt.Errorf("the pages are %q, want %q", s.pages, want)
		}
		return nil
	})
}
