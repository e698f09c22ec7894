package web

import (
	"context"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"consul-auditor/internal/engine"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/store"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/wait"
)

// site is the pages of an engine that follows a cluster, on a fake clock.
type site struct {
	t       *testing.T
	feed    *Feed
	handler http.Handler
	engine  *engine.Engine
	state   *store.Store
	stop    func()
}

func serveSite(t *testing.T, a *enginetest.Audit, withState bool) *site {
	s := followCluster(t, a, withState)
	pass(time.Minute)
	return s
}

// followCluster works on either clock.
func followCluster(t *testing.T, a *enginetest.Audit, withState bool) *site {
	s := &site{t: t, feed: &Feed{}, engine: a.Engine()}
	testenv.Must(t, s.engine.Open(t.Context()))
	reader, err := s.engine.StateReader(t.Context())
	testenv.Must(t, err)
	c := Config{Feed: s.feed, Archive: NewArchive("", 0), Log: slog.Default()}
	if withState {
		c.State = reader
		s.state = reader
	}
	s.handler = routes(c)
	masker := secret.New(reader.Key(), nil, nil)
	show := func(step *engine.Step) {
		s.feed.Publish(Audit{Report: step.Report, Open: s.engine.OpenFindings(), Sight: s.engine.Sight(), Masker: masker, Owners: s.engine.Owners()}, step.Events)
		s.engine.MarkReported()
	}
	s.stop = wait.Background(context.Background(), func(ctx context.Context) {
		defer s.engine.Close()
		defer reader.Close()
		s.engine.Read(ctx)
		show(s.engine.Step(ctx))
		s.engine.Follow(ctx, nil, show)
	})
	return s
}

// afterwards plays a story on a fake clock that starts an hour ago, while a server records it and sends its alerts.
// It then follows the same cluster on the real clock, which a browser needs. Prepare runs before the server starts.
func afterwards(t *testing.T, prepare, play func(*enginetest.Audit)) (*enginetest.Audit, *site) {
	a := enginetest.NewAudit(t, enginetest.NewCluster())
	anHourAgo := time.Now().Add(-time.Hour).Truncate(time.Minute)
	synctest.Test(t, func(*testing.T) {
		time.Sleep(time.Until(anHourAgo))
		prepare(a)
		server := a.Serve()
		pass(time.Minute)
		play(a)
		pass(time.Minute)
		server.Stop()
		pass(time.Minute) // Grace periods run out.
	})
	s := followCluster(t, a, true)
	t.Cleanup(s.stop)
	testenv.Eventually(t, "there is an audit", func() bool { return s.feed.latest.Load() != nil })
	return a, s
}

// listen serves the site on loopback, and gives the URL.
func (s *site) listen(c Config) string {
	c.Feed = s.feed
	c.State = s.state
	return start(s.t, c)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (s *site) get(path string) answer {
	recorder := httptest.NewRecorder()
	s.handler.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil))
	return answer{recorder.Code, recorder.Header(), recorder.Body.String()}
}

var tags = regexp.MustCompile(`<[^>]*>`)

// text gives what a page says from one of its IDs on.
func (a answer) text(id string) string {
	_, rest, _ := strings.Cut(a.body, ` id="`+id+`"`)
	rest, _, _ = strings.Cut("<"+rest, "</main>")
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(rest, ""))), " ")
}

func (s *site) says(path string, status int, parts ...string) answer {
	s.t.Helper()
	a := s.get(path)
	a.must(s.t, status)
	testenv.Contains(s.t, a.text("page"), parts...)
	return a
}

// link gives the first link that has a text, or "".
func (a answer) link(text string) string {
	match := regexp.MustCompile(`href="([^"]*)"[^>]*>` + regexp.QuoteMeta(text) + `<`).FindStringSubmatch(a.body)
	if match == nil {
		return ""
	}
	link, _, _ := strings.Cut(html.UnescapeString(match[1]), "#")
	return link
}

func (s *site) idOf(rule, service string) string {
	s.t.Helper()
	for id, f := range s.feed.latest.Load().Open {
		if f.Rule == rule && f.Service == service {
			return id
		}
	}
	s.t.Fatalf("no %s is open on %q", rule, service)
	return ""
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}
