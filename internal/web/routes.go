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
	encodingHeader    = "Content-Encoding"
	noFraming         = "frame-ancestors 'none'"
)

type handler struct {
	Config
	rendering chan struct{}
	outbox    *outbox
	followed  *followedPages
	recorded  recordedServices
}

func routes(c Config) http.Handler {
	s := &handler{
		Config: c, rendering: make(chan struct{}, concurrentRenders), outbox: &outbox{capacity: maxHeldBytes},
		followed: &followedPages{feed: c.Feed, byURL: map[string]*followedPage{}},
	}
	private := http.NewServeMux()
	private.Handle("GET /{$}", s.audited(s.livePage))
	private.Handle("GET /findings/{$}", s.audited(s.findingsPage))
	private.Handle("GET /findings/{id}", http.HandlerFunc(s.finding))
	private.Handle("GET /services/{$}", s.audited(s.servicesPage))
	private.Handle("GET /services/{name}", s.audited(s.servicePage))
	private.Handle("GET /changes", s.audited(s.changesPage))
	if c.AllowSilences {
		s.addSilenceRoutes(private)
	}
	private.Handle("GET /report.html", s.file(report.HTML))
	private.Handle("GET /report.json", s.file(report.JSON))
	private.HandleFunc("GET /reports/{$}", func(w http.ResponseWriter, r *http.Request) { s.show(w, r, s.reportsPage()) })
	private.HandleFunc("GET /reports/{file}", s.past)
	for _, list := range []string{"findings", "services", "reports"} {
		private.HandleFunc("GET /"+list, func(w http.ResponseWriter, r *http.Request) { redirect(w, r, "./"+list+"/") })
	}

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
		// Under no-referrer, a browser would not name the origin of the pages' own forms.
		w.Header().Set("Referrer-Policy", "same-origin")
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

// file serves the whole live report.
func (s *handler) file(format report.Format) http.HandlerFunc {
	var latest latestAnswer
	return func(w http.ResponseWriter, r *http.Request) {
		audit := s.Feed.latest.Load()
		if audit == nil {
			notYet(w)
			return
		}
		w.Header().Set("Content-Type", jsonType)
		if format == report.HTML {
			w.Header().Set("Content-Type", htmlType)
			w.Header().Set("Content-Disposition", `attachment; filename="`+nameOf(audit.Report)+`.html"`)
		}
		body, err := latest.get(audit.Report, func() (packed, error) {
			return s.pack(r, func(out io.Writer) error {
				return report.Write(out, format, audit.Report, report.Options{Version: s.Version})
			})
		})
		s.answer(w, r, http.StatusOK, body, err)
	}
}

// redirect keeps the query. http.Redirect would make the path absolute, which is wrong behind a proxy.
func redirect(w http.ResponseWriter, r *http.Request, relative string) {
	w.Header().Set("Location", relative+"?"+r.URL.RawQuery)
	w.WriteHeader(http.StatusFound)
}

func (s *handler) past(w http.ResponseWriter, r *http.Request) {
	file := r.PathValue("file")
	isHTML := path.Ext(file) == ".html"
	w.Header().Set("Content-Type", jsonType)
	if isHTML {
		w.Header().Set("Content-Type", htmlType)
		// An earlier version's page has other hashes. Its own policy, in its head, is the one that fits it.
		w.Header().Set(policyHeader, noFraming+"; connect-src 'none'; object-src 'none'; base-uri 'none'; form-action 'none'")
	}
	body, err := s.pack(r, func(out io.Writer) error { return s.Archive.copy(out, file, isHTML && !r.URL.Query().Has("download")) })
	if isHTML && errors.Is(err, fs.ErrNotExist) {
		w.Header().Set(policyHeader, report.ContentSecurityPolicy()+"; "+noFraming)
		s.show(w, r, page{everything, func(w io.Writer, audit *Audit) (int, error) {
			return http.StatusNotFound, s.pages(audit).WriteNoReport(w)
		}})
		return
	}
	s.answer(w, r, http.StatusOK, body, err)
}

// pack waits for its turn to render. It makes the whole answer before any is sent, so that a failure is never
// half a report and a slow client holds up no other.
func (s *handler) pack(r *http.Request, write func(io.Writer) error) (packed, error) {
	select {
	case s.rendering <- struct{}{}:
		defer func() { <-s.rendering }()
		return pack(write)
	case <-r.Context().Done():
		return packed{}, r.Context().Err()
	}
}

func (s *handler) answer(w http.ResponseWriter, r *http.Request, status int, body packed, err error) {
	switch {
	case r.Context().Err() != nil: // The client has gone.
	case errors.Is(err, fs.ErrNotExist):
		http.Error(w, "No such report. It may have passed its retention.", http.StatusNotFound)
	case err != nil:
		s.Log.Error("cannot serve a report", "route", r.Pattern, "error", err)
		w.Header().Del("Content-Disposition")
		http.Error(w, "The report could not be served. The auditor's log says why.", http.StatusInternalServerError)
	default:
		s.outbox.send(w, status, body)
	}
}
