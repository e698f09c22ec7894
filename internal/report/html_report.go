package report

import (
	"io"
	"iter"
	"slices"

	"consul-auditor/internal/finding"
)

// What the HTML report holds at most, so that a huge one still opens at once. It says what it leaves out.
const (
	htmlCards  = 500
	htmlBriefs = 20_000
	// htmlChunk is how many one-line findings the browser lays out at a time.
	htmlChunk = 100
	// htmlAsides bounds each of the other lists.
	htmlAsides = 500
	// servedFindings bounds each list of findings on the server's pages, which are drawn again and again.
	servedFindings = 50
	// namedInstances is how many a card names.
	namedInstances = 20
)

// reportPage is what the report's template draws.
type reportPage struct {
	*finding.Result
	Frame                    frame
	Verdict                  string
	Tone                     style
	Extent, Movement, Stale  string
	Failed, Skipped, Remarks excerpt[finding.Unchecked]
	AllChecked               bool
	Search                   *Search
	Filters                  []filter
	// Matches counts the findings of any list that fit the search, and Searched all of them.
	Matches, Searched int
	Cards             []card
	Pager             pager
	// Briefs are the findings of a file after its cards, in chunks, and Cut counts those after them.
	Briefs          iter.Seq[[]card]
	BriefCount, Cut int
	Asides          []aside
	Churn           *churn
	// Team is set in a team's view.
	Team string
}

// aside is a list of findings that ask for no action.
type aside struct {
	ID, Title string
	Cards     excerpt[card]
	// Unlisted counts those that the Result does not hold.
	Total, Unlisted int
}

func newReportPage(r *finding.Result, f frame, search *Search) *reportPage {
	p := &reportPage{Result: r, Frame: f, Search: search, Extent: extent(r.Summary), Movement: movement(r), Stale: staleness(r)}
	if !r.Complete && r.Summary == (finding.Summary{}) {
		p.Extent = "Nothing of the catalog could be read"
	}
	p.Verdict, p.Tone = verdictOf(r)
	p.Frame.Title = p.Verdict
	p.Frame.Origin = origin(r)
	failed, skipped := splitUnchecked(r)
	var notices []finding.Unchecked
	for _, text := range r.Notices {
		notices = append(notices, finding.Unchecked{Why: text})
	}
	p.Failed = excerptOf(failed, htmlAsides)
	p.Skipped = excerptOf(skipped, htmlAsides)
	p.Remarks = excerptOf(notices, htmlAsides)
	p.AllChecked = r.Complete && countStatus(r, finding.StatusUnchecked) == 0
	p.Filters = search.filters(r)
	p.Searched = len(r.Findings) + len(r.Pending) + len(r.Waived) + len(r.Resolved) + len(r.Dropped)
	return p
}

func (p *reportPage) cardMaker() cardMaker { return cardMaker{namerOf(p.Result), p.Frame.Root} }

func (p *reportPage) addCards(findings []*finding.Finding) {
	for _, f := range findings {
		c := p.cardMaker().full(f, roomy, namedInstances)
		if c.ServiceLink == "" {
			c.History = p.Churn.anchorOf(f)
		}
		p.Cards = append(p.Cards, c)
	}
}

func (p *reportPage) addAsides(limit int) {
	add := func(id, title string, findings []finding.Finding, unlisted int) {
		picked := p.Search.pick(findings)
		if p.Frame.Served() {
			slices.SortStableFunc(picked, func(a, b *finding.Finding) int { return b.ClosedAt().Compare(a.ClosedAt()) })
		}
		p.Matches += len(picked)
		if p.Search.Active() {
			unlisted = 0
		}
		if total := len(picked) + unlisted; total > 0 {
			p.Asides = append(p.Asides, aside{id, title, p.cardMaker().briefs(picked, limit), total, unlisted})
		}
	}
	add("pending", pendingTitle, p.Pending, 0)
	add("resolved", "Resolved", p.Resolved, p.UnlistedResolved)
	add("dropped", "Dropped without a check", p.Dropped, p.UnlistedDropped)
	add("waived", "Waived", p.Waived, 0)
}

// writeHTML writes the report as one file.
func writeHTML(w io.Writer, r *finding.Result, o Options) error {
	p := newReportPage(r, frame{Version: o.Version}, ParseSearch(nil))
	p.Churn = churnOf(r, inFile)
	held, cut := head(p.Search.pick(r.Findings), htmlCards+htmlBriefs)
	p.Cut = cut
	worst, others := head(held, htmlCards)
	p.addCards(worst)
	p.BriefCount = others
	// Each chunk is laid out as it is written, so that they are never all in memory.
	p.Briefs = func(yield func([]card) bool) {
		for chunk := range slices.Chunk(held[len(worst):], htmlChunk) {
			if !yield(p.cardMaker().briefs(chunk, htmlChunk).Items) {
				return
			}
		}
	}
	p.addAsides(htmlAsides)
	return execute(w, "report.html", p)
}

// WriteLive writes the live report, with one page of the findings that fit the search.
func (s Server) WriteLive(w io.Writer, search *Search) error {
	p := newReportPage(s.Report, frame{Version: s.Version, Root: atTop}, search)
	if s.team != nil {
		// A misspelt name must not pass for a team with nothing wrong.
		if p.Searched == 0 && !s.team.IsKnown() {
			p.Verdict, p.Tone = "No such team", doubt
		}
		p.Team = s.team.Name
		p.Frame.Title = p.Team + ": " + p.Verdict
		p.Filters = search.filters(s.whole)
	}
	picked := search.pick(s.Report.Findings)
	p.Matches = len(picked)
	p.Pager = search.pagerOf(len(picked), servedFindings)
	if !search.Active() && p.Pager.Previous == "" {
		p.Churn = churnOf(s.Report, atTop)
	}
	p.addCards(picked[p.Pager.First-1 : p.Pager.Last])
	p.addAsides(servedFindings)
	return execute(w, "report.html", p)
}
