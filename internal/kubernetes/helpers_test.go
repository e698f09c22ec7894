package kubernetes_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/kubernetes"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

// TestMain keeps every test from finding a cluster other than its own.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"KUBECONFIG": os.DevNull, "KUBERNETES_SERVICE_HOST": "", "KUBERNETES_SERVICE_PORT": ""} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// estate is a cluster and the Consul that it registers in, audited with the shipped role.
type estate struct {
	*kubetest.Server
	consul *consultest.Agent
	view   *scan.View
	token  string
	live   *kubernetes.Live
	input  audittest.Input
	pods   int
}

func newEstate(t *testing.T) *estate {
	e := &estate{Server: kubetest.Start(t), consul: consultest.Start(t, consultest.Options{})}
	client, err := scan.New(scan.Config{Address: e.consul.Addr})
	testenv.Must(t, err)
	e.view = client.NewView(scan.Scope{})
	e.token = e.AuditorToken(t)
	e.live = kubernetes.NewLive(kubernetes.Options{Kubeconfig: e.Kubeconfig(e.token, "auditor")})
	e.AddNamespace(t, "shop")
	return e
}

// start runs a pod with an address of its own.
func (e *estate) start(t *testing.T, pod kubetest.Pod) *kubetest.Pod {
	t.Helper()
	e.pods++
	pod.Address = fmt.Sprint("10.244.0.", e.pods)
	if pod.Namespace == "" {
		pod.Namespace = "shop"
	}
	if pod.Node == "" {
		pod.Node = "worker"
		pod.NodeAddress = "192.168.0.1"
	}
	testenv.Must(t, e.AddPod(&pod))
	return &pod
}

func (e *estate) register(t *testing.T, registrations ...*api.CatalogRegistration) {
	t.Helper()
	for _, r := range registrations {
		_, err := e.consul.API.Catalog().Register(r, nil)
		testenv.Must(t, err)
	}
}

func (e *estate) deregister(t *testing.T, registrations ...*api.CatalogRegistration) {
	t.Helper()
	for _, r := range registrations {
		e.consul.Deregister(t, r.Node, r.Service.ID)
	}
}

// writeEntry writes a config entry, which is JSON.
func (e *estate) writeEntry(t *testing.T, entry string) {
	t.Helper()
	_, err := e.consul.API.Raw().Write("/v1/config", json.RawMessage(entry), nil, nil)
	testenv.Must(t, err)
}

// audit reads both sides afresh, and runs the rules. It does not wait for second reads.
func (e *estate) audit(t *testing.T) *finding.Result {
	t.Helper()
	testenv.Must(t, e.view.Refresh(t.Context()))
	e.input.Snapshot, _ = e.view.Drain()
	set, err := e.live.Load(t.Context())
	testenv.Must(t, err)
	e.input.Live = set
	e.input.Now = time.Now()
	return e.input.Advance()
}

// want audits, checks the warnings and errors, and gives what they say.
func (e *estate) want(t *testing.T, findings ...string) (messages string) {
	t.Helper()
	report := e.audit(t)
	for _, f := range report.Findings {
		messages += fmt.Sprintln(f.Message, f.Source)
	}
	if got := enginetest.Brief(report.Findings); !slices.Equal(got, findings) || !report.Complete {
		t.Fatalf("got %q, want %q\n%s%+v", got, findings, messages, report.Unchecked)
	}
	for _, f := range report.Pending {
		messages += fmt.Sprintln("pending:", f.Message, f.Source)
	}
	return messages + fmt.Sprint(report.Unchecked)
}

func loadUntil(t *testing.T, live *kubernetes.Live, what string, holds func(*workload.View) bool) {
	t.Helper()
	testenv.Succeeds(t, func() error {
		set, err := live.Load(t.Context())
		if err == nil && !holds(set) {
			return errors.New("gave up waiting until " + what)
		}
		return err
	})
}

// kubeconfigFor writes a kubeconfig that takes a test server for what it says it is.
func kubeconfigFor(t *testing.T, server, user string) string {
	const config = `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}], "users": [{"name": "u", "user": %s}]}`
	return writeFile(t, fmt.Sprintf(config, server, user))
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// proxy stands before the API server, notes each request, and can end the watch of pods.
type proxy struct {
	kubeconfig string

	mu       sync.Mutex
	requests []string
	endWatch func()
	// expires makes the next watch of pods ask for a version that the API server has long forgotten.
	expires bool
}

func newProxy(t *testing.T, e *estate) *proxy {
	p := &proxy{}
	target, err := url.Parse(e.URL())
	testenv.Must(t, err)
	server := httptest.NewTLSServer(&httputil.ReverseProxy{
		Transport: e.Transport, FlushInterval: -1, ModifyResponse: p.holdWatch,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			p.note(r.Out)
		},
	})
	t.Cleanup(server.Close)
	p.kubeconfig = kubeconfigFor(t, server.URL, fmt.Sprintf(`{"token": %q}`, e.token))
	return p
}

func isPodWatch(r *http.Request) bool {
	return r.URL.Path == "/api/v1/pods" && r.URL.Query().Has("watch")
}

func (p *proxy) note(r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	verb := "list"
	query := r.URL.Query()
	if query.Has("watch") {
		verb = "watch"
	}
	p.requests = append(p.requests, r.Method+" "+verb+" "+filepath.Base(r.URL.Path))
	if p.expires && isPodWatch(r) {
		p.expires = false
		query.Set("resourceVersion", "1")
		r.URL.RawQuery = query.Encode()
	}
}

// holdWatch lets cut end the answer in good order, as the API server does when a watch's time is up.
func (p *proxy) holdWatch(response *http.Response) error {
	if !isPodWatch(response.Request) {
		return nil
	}
	upstream := response.Body
	body, writer := io.Pipe()
	response.Body = body
	go func() {
		_, _ = io.Copy(writer, upstream)
		_ = writer.Close()
		_ = upstream.Close()
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endWatch = func() { _ = writer.Close() }
	return nil
}

func (p *proxy) cut(expire bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expires = expire
	p.endWatch()
}

func (p *proxy) count(request string) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.requests {
		if r == request {
			n++
		}
	}
	return n
}

// follow gives a cluster that is watched until the test ends.
func follow(t *testing.T, kubeconfig string) *kubernetes.Live {
	live := kubernetes.NewLive(kubernetes.Options{Kubeconfig: kubeconfig})
	ctx, stop := context.WithCancel(t.Context())
	t.Cleanup(stop)
	go live.Follow(ctx)
	return live
}
