package report

import (
	"io"
	"slices"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/timeline"
)

// FindingPage is what is known of one finding.
type FindingPage struct {
	ID string
	// Lives are the latest, newest first. An unknown ID has none.
	Lives []finding.Life
	// Cause is the finding that explains this one, or nil. Effects are those that this one explains.
	Cause   *finding.Finding
	Effects []*finding.Finding
	// Story is that of the latest life.
	Story *timeline.Story
	Now   time.Time
	// CanSilence is true if the server takes silences.
	CanSilence bool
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
		Frame             frame
		Card              card
		Standing, Silence string
		Tone              style
		CauseCard         *card
		EffectCards       excerpt[card]
		Events, Earlier   []event
		Around            string
		Holding           []finding.Silence
		OffersSilence     bool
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
	if f.Cause != nil {
		p.CauseCard = new(m.brief(f.Cause))
	}
	p.EffectCards = m.briefs(f.Effects, servedFindings)
	p.Events = eventMaker{namer: m.namer, root: oneBelow, service: last.Service}.oldestFirst(f.Story.Lines)
	p.Earlier = newestFirst(lifeEvents(f.Lives[1:], oneBelow))
	p.Around = oneBelow.changes("since", iso(f.Story.Began.Add(-timeline.LeadUp)), "until", iso(f.Story.Began.Add(time.Minute)))
	p.Holding = slices.DeleteFunc(slices.Clone(f.Story.Silences), func(s finding.Silence) bool { return !s.Until.After(f.Now) })
	isOpen := last.ClosedAt().IsZero()
	p.OffersSilence = f.CanSilence && isOpen && !last.IsAlarm() && len(p.Holding) == 0
	return execute(w, "finding.html", &p)
}

// lifeEvents lays out the turns of findings, oldest first, for a page that says whose they are.
func lifeEvents(lives []finding.Life, r root) []event {
	events := eventMaker{root: r}.oldestFirst(timeline.OfLives(lives))
	for at := range events {
		events[at].Subject, events[at].ID = "", ""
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
