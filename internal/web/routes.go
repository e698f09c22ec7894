package web

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"

	"consul-auditor/internal/report"
)

const (
	htmlType = "text/html; charset=utf-8"
	jsonType = "application/json"
	// concurrentRenders bounds the memory and CPU that readers can take from the audit.
	concurrentRenders = 1
	policyHeader      = "Content-Security-Policy"
	noFraming         = "frame-ancestors 'none'"
)

type handler struct {
	Config
	rendering chan struct{}
	outbox    *outbox
}

func routes(c Config) http.Handler {
	s := &handler{c, make(chan struct{}, concurrentRenders), &outbox{capacity: maxHeldBytes}}
	private := http.NewServeMux()
	private.Handle("GET /{$}", s.live(report.HTML, false))
	private.Handle("GET /report.html", s.live(report.HTML, true))
	private.Handle("GET /report.json", s.live(report.JSON, false))
	private.HandleFunc("GET /reports/{$}", s.index)
	private.HandleFunc("GET /reports/{file}", s.past)

	mux := http.NewServeMux()
	mux.Handle("/", guard(c, private))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", s.ready)
	if c.Metrics != nil {
		mux.Handle("GET /metrics", c.Metrics)
	}
	policy := report.ContentSecurityPolicy() + "; " + noFraming
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(policyHeader, policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func (s *handler) ready(w http.ResponseWriter, _ *http.Request) {
	if !s.Ready() {
		notYet(w)
		return
	}
	fmt.Fprintln(w, "ok")
}

func notYet(w http.ResponseWriter) {
	w.Header().Set("Retry-After", "2")
	w.Header().Set("Refresh", "2")
	http.Error(w, "The first audit has not finished yet.", http.StatusServiceUnavailable)
}

func (s *handler) live(format report.Format, download bool) http.HandlerFunc {
	contentType := htmlType
	if format == report.JSON {
		contentType = jsonType
	}
	var latest latestAnswer
	return func(w http.ResponseWriter, r *http.Request) {
		result := s.Latest()
		if result == nil {
			notYet(w)
			return
		}
		if download {
			w.Header().Set("Content-Disposition", `attachment; filename="`+nameOf(result)+`.html"`)
		}
		body, err := latest.get(result, func() (packed, error) {
			return s.pack(r, func(out io.Writer) error {
				return report.Write(out, format, result, report.Options{Version: s.Version, Served: !download})
			})
		})
		s.answer(w, r, contentType, body, err)
	}
}

func (s *handler) index(w http.ResponseWriter, r *http.Request) {
	s.render(w, r, htmlType, func(out io.Writer) error {
		reports, err := s.Archive.list()
		if err != nil {
			return err
		}
		return report.WriteIndex(out, reports)
	})
}

func (s *handler) past(w http.ResponseWriter, r *http.Request) {
	file := r.PathValue("file")
	contentType := jsonType
	if path.Ext(file) == ".html" {
		contentType = htmlType
		// An earlier version's page has other hashes. Its own policy, in its head, is the one that fits it.
		w.Header().Set(policyHeader, noFraming+"; connect-src 'none'; object-src 'none'; base-uri 'none'; form-action 'none'")
	}
	s.render(w, r, contentType, func(out io.Writer) error { return s.Archive.copy(out, file) })
}

// render makes the whole answer before it sends any, so that a failure is never half a report
// and a slow client holds up no other.
func (s *handler) render(w http.ResponseWriter, r *http.Request, contentType string, write func(io.Writer) error) {
	body, err := s.pack(r, write)
	s.answer(w, r, contentType, body, err)
}

// pack waits for its turn to render.
func (s *handler) pack(r *http.Request, write func(io.Writer) error) (packed, error) {
	select {
	case s.rendering <- struct{}{}:
		defer func() { <-s.rendering }()
		return pack(write)
	case <-r.Context().Done():
		return packed{}, r.Context().Err()
	}
}

func (s *handler) answer(w http.ResponseWriter, r *http.Request, contentType string, body packed, err error) {
	switch {
	case r.Context().Err() != nil: // The client has gone.
	case errors.Is(err, fs.ErrNotExist):
		http.Error(w, "No such report. It may have passed its retention.", http.StatusNotFound)
	case err != nil:
		s.Log.Error("cannot serve a report", "route", r.Pattern, "error", err)
		w.Header().Del("Content-Disposition")
		http.Error(w, "The report could not be served. The auditor's log says why.", http.StatusInternalServerError)
	default:
		w.Header().Set("Content-Type", contentType)
		s.outbox.send(w, body)
	}
}
