package report

import (
	"io"
	"slices"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// FindingPage is what is known of one finding.
type FindingPage struct {
	ID string
	// Lives are the latest, newest first. An unknown ID has none.
	Lives []finding.Life
	// Cause is the finding that explains this one, or nil. Effects are those that this one explains.
	Cause   *finding.Finding
	Effects []*finding.Finding
	// NoState is true if closed findings are not recorded.
	NoState bool
}

// standing says in a word or two what a finding is now, and in which tone.
func standing(f *finding.Finding) (string, style) {
	switch {
	case f.Status == finding.StatusResolved:
		return "Resolved", good
	case f.Status == finding.StatusDropped:
		return "Dropped without a check", plain
	case f.SilenceID != "":
		return "Silenced", plain
	case f.WaivedFor != "":
		return "Waived", plain
	case f.ExplainedBy != "":
		return "Explained", plain
	case f.Status == finding.StatusUnchecked:
		return "Unchecked", style(f.Severity.String())
	}
	return "Open", style(f.Severity.String())
}

// WriteFinding writes a finding's page.
func (s Server) WriteFinding(w io.Writer, f FindingPage) error {
	p := struct {
		FindingPage
		Frame                   frame
		Card                    card
		Standing, Span, Silence string
		Tone                    style
		CauseCard               *card
		EffectCards             excerpt[card]
		Events                  []event
	}{FindingPage: f, Frame: s.frame("No such finding")}
	if len(f.Lives) == 0 {
		return execute(w, "finding.html", &p)
	}
	m := cardMaker{namerOf(s.Report), oneBelow}
	last := &f.Lives[0].Last
	p.Card = m.full(last, unlimited, finding.MaxInstances)
	p.Silence = s.Report.SilenceCommand(last)
	p.Standing, p.Tone = standing(last)
	p.Frame.Title = p.Standing + ": " + last.Rule + " " + last.Subject()
	p.Span = "Since " + stamp(last.FirstSeen)
	if closed := last.ClosedAt(); !closed.IsZero() {
		p.Span = "It was open from " + stamp(last.FirstSeen) + " to " + stamp(closed)
	}
	if f.Cause != nil {
		p.CauseCard = new(m.brief(f.Cause))
	}
	p.EffectCards = m.briefs(f.Effects, servedFindings)
	p.Events = newestFirst(lifeEvents(f.Lives, oneBelow))
	return execute(w, "finding.html", &p)
}

// lifeEvents lays out the opening and the closing of findings.
func lifeEvents(lives []finding.Life, r root) []event {
	var events []event
	add := func(at time.Time, what string, tone style, f *finding.Finding, note string) {
		events = append(events, event{
			time: at, When: at.UTC().Format(logTime), What: what, Tone: tone, Target: f.Rule, Link: r.finding(f.ID), Note: note,
		})
	}
	for at := range slices.Backward(lives) {
		first, last := &lives[at].First, &lives[at].Last
		add(first.FirstSeen, "opened", style(first.Severity.String()), first, first.Message)
		if values := tight.values(first); len(values) == 2 {
			events[len(events)-1].Values = values
		}
		if last.ActiveSince.Sub(last.FirstSeen) >= time.Second {
			add(last.ActiveSince, "raised", style(last.Severity.String()), last, "it got worse, or its waiver or cause ended")
		}
		for _, told := range lives[at].Told {
			add(told.Time, "told", plain, last, told.Receiver+" heard: "+told.What)
		}
		switch lasted := "after " + phrase.Duration(last.ClosedAt().Sub(last.FirstSeen)); last.Status {
		case finding.StatusResolved:
			add(last.ResolvedAt, "resolved", good, last, lasted)
		case finding.StatusDropped:
			add(last.DroppedAt, "dropped", plain, last, lasted+": "+last.Reason)
		case finding.StatusUnchecked:
			add(last.LastSeen, "last seen", plain, last, last.Reason)
		default:
		}
	}
	return events
}

// FindingList collects a page of all the findings that are kept.
type FindingList struct {
	search *Search
	// exact and others hold the findings that fit, up to the end of the page.
	exact, others []*finding.Finding
	total         int
}

// NewFindingList takes only the findings that fit the search.
func NewFindingList(search *Search) *FindingList { return &FindingList{search: search} }

// Add takes findings in the order in which they are to be listed. It reports whether a further one could still matter.
func (l *FindingList) Add(f *finding.Finding) (more bool) {
	if !l.search.fits(f) {
		return true
	}
	l.total++
	wanted := l.search.page * servedFindings
	list := &l.others
	if l.search.names(nameSearched(f)) {
		list = &l.exact
	}
	if len(*list) < wanted {
		*list = append(*list, f)
	}
	lacksExactMatches := len(l.search.words) > 0 && len(l.exact) < wanted
	return lacksExactMatches || l.total <= wanted
}

// WriteFindings writes the page of all findings.
func (s Server) WriteFindings(w io.Writer, l *FindingList, noState bool) error {
	r := s.Report
	part := l.search.pagerOf(l.total, servedFindings)
	part.Total = 0 // The findings after this page were not counted.
	listed := slices.Concat(l.exact, l.others)[part.First-1 : part.Last]
	return execute(w, "findings.html", struct {
		Frame   frame
		Search  *Search
		Filters []filter
		Cards   excerpt[card]
		Pager   pager
		NoState bool
	}{
		s.frame("All findings"), l.search, l.search.filters(r),
		cardMaker{namerOf(r), oneBelow}.briefs(listed, servedFindings), part, noState,
	})
}
