package web

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

// publish makes a report the latest, as if each of its findings had just opened.
func publish(feed *Feed, r *finding.Result) {
	audit := Audit{Report: r, Open: map[string]*finding.Finding{}, Masker: secret.NewKeeper().Masker()}
	gateway := &catalog.Instance{Service: "gateway", ID: strings.Repeat("gateway-", 10), Tags: []string{strings.Repeat("tag", 40)}}
	audit.Sight = history.Sight{Snapshot: catalogtest.New(gateway)}
	var events []lifecycle.Event
	for _, f := range slices.Concat(r.Findings, r.Waived) {
		audit.Open[f.ID] = &f
		events = append(events, lifecycle.Event{Type: lifecycle.Opened, Finding: &f})
	}
	feed.Publish(audit, events)
}

func feedOf(r *finding.Result) *Feed {
	feed := &Feed{}
	publish(feed, r)
	return feed
}

// start serves on a free loopback port until the test ends, and gives the URL.
func start(t *testing.T, c Config) string {
	t.Helper()
	c.Listen, c.Version = "127.0.0.1:0", "1.2.3"
	if c.Feed == nil {
		c.Feed = feedOf(reporttest.Typical())
	}
	c.Ready = func() bool { return c.Feed.latest.Load() != nil }
	c.Metrics = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "auditor_up 1\n") })
	s, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- s.Serve(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return "http://" + s.Addr()
}

type answer struct {
	status int
	header http.Header
	body   string
}

func get(t *testing.T, url string, adjust ...func(*http.Request)) answer {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range adjust {
		f(req)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return answer{resp.StatusCode, resp.Header, string(body)}
}

func (a answer) must(t *testing.T, status int, phrases ...string) {
	t.Helper()
	if a.status != status {
		t.Errorf("status %d, want %d: %.200s", a.status, status, a.body)
	}
	for _, phrase := range phrases {
		if !strings.Contains(a.body, phrase) {
			t.Errorf("%q is not in %.200s", phrase, a.body)
		}
	}
}

func TestListsAreFoundWithoutTheirSlashBehindAProxy(t *testing.T) {
	feed := &Feed{}
	publish(feed, reporttest.Typical())
	server, err := url.Parse(start(t, Config{Feed: feed}))
	testenv.Must(t, err)
	proxy := httptest.NewServer(http.StripPrefix("/auditor", httputil.NewSingleHostReverseProxy(server)))
	defer proxy.Close()
	get(t, proxy.URL+"/auditor/findings?q=no-such-word").must(t, http.StatusOK, `value="no-such-word"`)
	get(t, proxy.URL+"/auditor/services").must(t, http.StatusOK)
	get(t, proxy.URL+"/auditor/reports").must(t, http.StatusOK, "None has been kept")
}

func TestRoutes(t *testing.T) {
	feed := &Feed{}
	url := start(t, Config{Feed: feed})
	get(t, url+"/healthz").must(t, http.StatusOK)
	for _, route := range []string{"/", "/report.html", "/report.json", "/findings/", "/findings/1", "/services/web", "/readyz"} {
		get(t, url+route).must(t, http.StatusServiceUnavailable, "first audit")
	}

	publish(feed, reporttest.Typical())
	get(t, url+"/readyz").must(t, http.StatusOK)
	get(t, url+"/metrics").must(t, http.StatusOK, "auditor_up")
	get(t, url+"/report.json").must(t, http.StatusOK, `"rule": "flapping"`)
	get(t, url+"/reports").must(t, http.StatusOK, "None has been kept")
	get(t, url+"/other").must(t, http.StatusNotFound)
	get(t, url, func(r *http.Request) { r.Method = http.MethodPost }).must(t, http.StatusMethodNotAllowed)

	live := get(t, url)
	live.must(t, http.StatusOK, "2 errors, 2 warnings", `href="./reports/"`, "auditor 1.2.3")
	if policy := live.header.Get(policyHeader); !strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("policy %q", policy)
	}
	download := get(t, url+"/report.html")
	if got := download.header.Get("Content-Disposition"); got != `attachment; filename="audit-20270102T100000Z-2e-2w-1i.html"` {
		t.Errorf("disposition %q", got)
	}
	if strings.Contains(download.body, `href="report`) {
		t.Error("the download links to the server")
	}

	publish(feed, reporttest.Incomplete())
	get(t, url).must(t, http.StatusOK, "Incomplete audit", "This view is 17m old")
}

func TestWhoMayRead(t *testing.T) {
	const token = "s3cret:token"
	archive := NewArchive("", 1)
	if err := archive.Save(reporttest.Typical()); err != nil {
		t.Fatal(err)
	}
	open := start(t, Config{Archive: archive})
	locked := start(t, Config{Archive: archive, Token: token})
	proxied := start(t, Config{Archive: archive, ProxyAuthenticates: true})
	both := start(t, Config{Archive: archive, ProxyAuthenticates: true, Token: token})
	host := func(name string) func(*http.Request) { return func(r *http.Request) { r.Host = name } }
	header := func(value string) func(*http.Request) {
		return func(r *http.Request) { r.Host = "audit.example"; r.Header.Set("Authorization", value) }
	}
	for name, c := range map[string]struct {
		url    string
		adjust func(*http.Request)
		status int
	}{
		"localhost":           {open, host("LocalHost:9000"), http.StatusOK},
		"IPv6 loopback":       {open, host("[::1]"), http.StatusOK},
		"another name":        {open, host("audit.example"), http.StatusForbidden},
		"a look-alike name":   {open, host("127.0.0.1.example:80"), http.StatusForbidden},
		"behind a proxy":      {proxied, host("audit.example"), http.StatusOK},
		"proxy and no token":  {both, host("audit.example"), http.StatusUnauthorized},
		"no token":            {locked, host("localhost"), http.StatusUnauthorized},
		"bearer":              {locked, header("bearer " + token), http.StatusOK},
		"part of the token":   {locked, header("Bearer " + token[:6]), http.StatusUnauthorized},
		"an empty bearer":     {locked, header("Bearer "), http.StatusUnauthorized},
		"password":            {locked, func(r *http.Request) { r.SetBasicAuth("any", token) }, http.StatusOK},
		"token as user alone": {locked, func(r *http.Request) { r.SetBasicAuth(token, "") }, http.StatusUnauthorized},
	} {
		t.Run(name, func(t *testing.T) {
			for _, route := range []string{
				"/", "/report.html", "/report.json", "/reports/", "/reports/" + nameOf(reporttest.Typical()) + ".json",
				"/services/", "/services/cart", "/findings/", "/findings/" + reporttest.Typical().Findings[0].ID,
			} {
				a := get(t, c.url+route, c.adjust)
				a.must(t, c.status)
				if c.status != http.StatusOK && strings.Contains(a.body, "cart") {
					t.Errorf("%s names a service in its refusal", route)
				}
				if c.status == http.StatusUnauthorized && a.header.Get("WWW-Authenticate") == "" {
					t.Errorf("%s does not make a browser ask", route)
				}
			}
			for _, route := range []string{"/healthz", "/readyz", "/metrics"} {
				get(t, c.url+route, c.adjust).must(t, http.StatusOK)
			}
		})
	}
}

func TestListenAddress(t *testing.T) {
	for listen, loopback := range map[string]bool{
		"127.0.0.1:8080": true, "localhost:8080": true, "[::1]:8080": true,
		":8080": false, "0.0.0.0:8080": false, "[::]:8080": false, "192.0.2.1:8080": false, "": false,
	} {
		if _, err := (Config{Listen: listen}).address(); (err == nil) != loopback || err != nil && !strings.Contains(err.Error(), "AUDITOR_HTTP_TOKEN") {
			t.Errorf("%q without a token: %v", listen, err)
		}
		for _, c := range []Config{{Listen: listen, Token: "t"}, {Listen: listen, ProxyAuthenticates: true}} {
			if _, err := c.address(); err != nil {
				t.Errorf("%+v: %v", c, err)
			}
		}
	}
	for listen, want := range map[string]string{"8080": "HOST:PORT", strings.TrimPrefix(start(t, Config{}), "http://"): "in use"} {
		if _, err := New(Config{Listen: listen}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", listen, err)
		}
	}
}

func TestServeEndsDespiteAStuckRequest(t *testing.T) {
	entered := make(chan struct{})
	s, err := New(Config{Listen: "127.0.0.1:0", Ready: func() bool {
		close(entered)
		<-t.Context().Done()
		return false
	}})
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- s.Serve(ctx) }()
	conn, err := net.Dial("tcp", s.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	<-entered
	stop()
	select {
	case err := <-done:
		if err != nil {
			t.Error(err)
		}
	case <-time.After(30 * time.Second):
		t.Error("Serve waits for the request")
	}
}
