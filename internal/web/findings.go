package web

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
	"consul-auditor/internal/timeline"
)

// shownLives bounds the lives on the page of a finding or a service.
const shownLives = 100

// inMemory gives the findings that the audit holds and keep accepts, the last to open first. They are ahead of
// the state file when that cannot be written, and are all there is without one.
func (a *Audit) inMemory(keep func(*finding.Finding) bool) []*finding.Finding {
	var kept []*finding.Finding
	for _, f := range a.Open {
		if keep(f) {
			kept = append(kept, f)
		}
	}
	for _, closed := range [][]finding.Finding{a.Report.Resolved, a.Report.Dropped} {
		for at := range closed {
			if keep(&closed[at]) {
				kept = append(kept, &closed[at])
			}
		}
	}
	slices.SortFunc(kept, func(a, b *finding.Finding) int {
		return cmp.Or(b.FirstSeen.Compare(a.FirstSeen), finding.Compare(a, b))
	})
	return kept
}

// livesOf joins what is recorded with what is in memory, the last to open first.
func livesOf(recorded []finding.Life, inMemory []*finding.Finding) []finding.Life {
	lives := slices.Clone(recorded)
	for _, f := range inMemory[:min(len(inMemory), shownLives)] {
		at := slices.IndexFunc(recorded, func(life finding.Life) bool {
			return life.Last.ID == f.ID && life.Last.FirstSeen.Equal(f.FirstSeen)
		})
		switch {
		case at < 0:
			lives = append(lives, finding.Life{First: *f, Last: *f})
		case recorded[at].Last.ClosedAt().IsZero():
			lives[at].Last = *f
		}
	}
	slices.SortStableFunc(lives, func(a, b finding.Life) int { return b.Last.FirstSeen.Compare(a.Last.FirstSeen) })
	return lives
}

// finding serves a finding's page, or its story as Markdown.
func (s *handler) finding(w http.ResponseWriter, r *http.Request) {
	audit := s.Feed.latest.Load()
	if audit == nil || r.URL.Query().Get("format") != string(report.Markdown) {
		s.audited(s.findingPage)(w, r)
		return
	}
	status := http.StatusOK
	// A browser shows plain text, where it would download Markdown.
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	body, err := s.pack(r, func(out io.Writer) error {
		p, err := s.readFinding(r.Context(), audit, r.PathValue("id"))
		if err != nil {
			return err
		}
		if p.Story != nil {
			return report.WriteStory(out, p.Story)
		}
		status = http.StatusNotFound
		_, err = io.WriteString(out, "No such finding.\n")
		return err
	})
	s.answer(w, r, status, body, err)
}

// readFinding gives a finding's lives, and the story of the latest if there is one.
func (s *handler) readFinding(ctx context.Context, audit *Audit, id string) (report.FindingPage, error) {
	p := report.FindingPage{ID: id, NoState: s.State == nil, CanSilence: s.AllowSilences, Now: time.Now()}
	var recorded []finding.Life
	var silences []finding.Silence
	if s.State != nil {
		var livesErr, silencesErr error
		recorded, livesErr = s.State.LivesOfFinding(ctx, id, shownLives)
		silences, silencesErr = s.State.OwnSilences(ctx)
		if err := cmp.Or(livesErr, silencesErr); err != nil {
			return p, err
		}
	}
	p.Lives = livesOf(recorded, audit.inMemory(func(f *finding.Finding) bool { return f.ID == id }))
	if len(p.Lives) == 0 {
		return p, nil
	}
	p.Story = timeline.NewStory(p.Lives[0], silences, p.Now)
	if s.State == nil {
		return p, nil
	}
	return p, p.Story.AddChanges(ctx, s.State, audit.Sight.ShowsChange)
}

func (s *handler) findingPage(r *http.Request) page {
	id := r.PathValue("id")
	return page{findingTopic(id), func(w io.Writer, audit *Audit) (int, error) {
		p, err := s.readFinding(r.Context(), audit, id)
		if err != nil {
			return 0, err
		}
		if open := audit.Open[id]; open != nil {
			p.Cause = audit.Open[open.ExplainedBy]
			p.Effects = audit.inMemory(func(f *finding.Finding) bool { return f.ExplainedBy == id && f.ClosedAt().IsZero() })
		}
		return foundOrNot(len(p.Lives) > 0), s.pages(audit).WriteFinding(w, p)
	}}
}

func (s *handler) findingsPage(r *http.Request) page {
	return page{lists, func(w io.Writer, audit *Audit) (int, error) {
		list := report.NewFindingList(report.ParseSearch(r.URL.Query()))
		if s.State == nil {
			for _, f := range audit.inMemory(func(*finding.Finding) bool { return true }) {
				list.Add(f)
			}
		} else if err := s.State.EachFinding(r.Context(), list.Add); err != nil {
			return 0, err
		}
		return http.StatusOK, s.pages(audit).WriteFindings(w, list, s.State == nil)
	}}
}
