package web

import (
	"io"
	"net/http"
	"strings"

	"consul-auditor/internal/report"
)

// page is one of those that follow the audit while they are open.
type page struct {
	about topic
	// write gives the page's status.
	write func(io.Writer, *Audit) (status int, err error)
}

// audited serves a page that there is none of until the first audit.
func (s *handler) audited(pageFor func(*http.Request) page) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s.Feed.latest.Load() == nil {
			notYet(w)
			return
		}
		s.show(w, r, pageFor(r))
	}
}

// show answers a browser that loads a page, or the page's script, which asks whether it has changed.
func (s *handler) show(w http.ResponseWriter, r *http.Request, p page) {
	w.Header().Set("Content-Type", htmlType)
	var status int
	render := func(audit *Audit) (packed, error) {
		return s.pack(r, func(out io.Writer) (err error) {
			status, err = p.write(out, audit)
			return err
		})
	}
	known := r.Header.Get("If-None-Match")
	if known == "" {
		s.followed.forget(r.URL.RequestURI())
		body, err := render(s.Feed.latest.Load())
		s.answer(w, r, status, body, err)
		return
	}
	body, err := s.followed.get(r.URL.RequestURI(), p.about, render)
	if err == nil {
		w.Header().Set("ETag", body.tag)
		if known == body.tag {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		// Only here: another site cannot send If-None-Match, and so cannot learn from the size what a search matches.
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			w.Header().Set(encodingHeader, "gzip")
		}
	}
	// A page that says that something is unknown is followed too, since that may change.
	s.answer(w, r, http.StatusOK, body, err)
}

func (s *handler) pages(audit *Audit) report.Server {
	if audit == nil {
		return report.Server{Version: s.Version}
	}
	return report.Server{Report: audit.Report, Version: s.Version}
}

func (s *handler) livePage(r *http.Request) page {
	return page{lists, func(w io.Writer, audit *Audit) (int, error) {
		team := audit.Owners.Team(strings.TrimSpace(r.URL.Query().Get("owner")))
		return http.StatusOK, s.pages(audit).ForTeam(team, audit.Sight.Snapshot).WriteLive(w, report.ParseSearch(r.URL.Query()))
	}}
}

func (s *handler) reportsPage() page {
	return page{everything, func(w io.Writer, audit *Audit) (int, error) {
		reports, err := s.Archive.list()
		if err != nil {
			return 0, err
		}
		return http.StatusOK, s.pages(audit).WriteIndex(w, reports)
	}}
}

func foundOrNot(found bool) int {
	if found {
		return http.StatusOK
	}
	return http.StatusNotFound
}
