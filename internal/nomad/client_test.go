package nomad

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// These tests put a faulty proxy in Nomad's place.

func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestLiveFailsOnBadAnswers(t *testing.T) {
	const token = "5ec2e75e-0000-4000-8000-000000000000"
	for name, c := range map[string]struct {
		answer   http.HandlerFunc
		requests int32
	}{
		"error":     {func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.Header.Get("X-Nomad-Token"), 500) }, maxTries},
		"truncated": {func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `[{"ID": "a"`) }, maxTries},
		"redirect":  {func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/elsewhere", http.StatusFound) }, 1},
		"endless": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Nomad-NextToken", "again")
			w.Header().Set("X-Nomad-Index", "1")
			w.Header().Set("X-Nomad-LastContact", "0")
			fmt.Fprint(w, "[]")
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var requests atomic.Int32
			address := serve(t, func(w http.ResponseWriter, r *http.Request) { requests.Add(1); c.answer(w, r) })
			set, err := liveAt(address, token).Load(t.Context())
			if set != nil || err == nil || strings.Contains(err.Error(), token) || requests.Load() != c.requests {
				t.Errorf("after %d requests: %v", requests.Load(), err)
			}
		})
	}
}

func TestLiveStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	address := serve(t, func(_ http.ResponseWriter, r *http.Request) { cancel(); <-r.Context().Done() })
	if _, err := liveAt(address, "").Load(ctx); err == nil {
		t.Error("no error")
	}
}

func TestLiveSendsOnlyGET(t *testing.T) {
	address := serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s reached the server", r.Method) })
	if _, err := liveAt(address, "").client.raw.Write("/v1/jobs", nil, nil, nil); err == nil {
		t.Error("no error")
	}
}

func TestLiveGoesByNomadsClock(t *testing.T) {
	theirs := time.Now().Add(-time.Hour)
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", theirs.UTC().Format(http.TimeFormat))
		switch r.URL.Path {
		case "/v1/allocations":
			fmt.Fprintf(w, `[{"ID": "new", "ClientStatus": "complete", "ModifyTime": %d}, {"ID": "old", "ClientStatus": "lost", "ModifyTime": %d},
				{"ID": "vanished", "ClientStatus": "running"}]`, theirs.UnixNano(), theirs.Add(-time.Minute).UnixNano())
		case "/v1/regions":
			fmt.Fprint(w, `["east", "west"]`)
		default:
			http.NotFound(w, r)
		}
	})
	got := must(liveAt(address, "").Load(t.Context()))
	if got.Replicas["new"].Ended || !got.Replicas["old"].Ended || !got.Replicas["vanished"].Unreadable || got.SeesAllReplicas {
		t.Errorf("got %+v", got)
	}
}

func TestNewLiveReadsTheEnvironment(t *testing.T) {
	var asked atomic.Value
	t.Setenv("NOMAD_ADDR", serve(t, func(w http.ResponseWriter, r *http.Request) {
		asked.Store(r.Header.Get("X-Nomad-Token") + " " + r.FormValue("region") + " " + r.FormValue("namespace"))
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Setenv("NOMAD_TOKEN", "token")
	t.Setenv("NOMAD_REGION", "east")
	t.Setenv("NOMAD_NAMESPACE", "mine")
	if _, err := must(NewLive()).Load(t.Context()); err == nil || asked.Load() != "token east *" {
		t.Errorf("asked with %q: %v", asked.Load(), err)
	}
	t.Setenv("NOMAD_ADDR", "me:hunter2@nomad:4646")
	if _, err := NewLive(); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
