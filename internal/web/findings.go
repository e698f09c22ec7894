package web

import (
	"cmp"
	"io"
	"net/http"
	"slices"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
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

func (s *handler) findingPage(r *http.Request) page {
	id := r.PathValue("id")
	return page{findingTopic(id), func(w io.Writer, audit *Audit) (int, error) {
		var recorded []finding.Life
		if s.State != nil {
			var err error
			if recorded, err = s.State.LivesOfFinding(r.Context(), id, shownLives); err != nil {
				return 0, err
			}
		}
		p := report.FindingPage{
			ID: id, NoState: s.State == nil,
			Lives: livesOf(recorded, audit.inMemory(func(f *finding.Finding) bool { return f.ID == id })),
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
