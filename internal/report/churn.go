package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

// What the HTML report holds at most of recent changes.
const (
	rankedServices = 10
	listedGaps     = 10
	historyChanges = 25
	fileHistories  = 100
	// The live report has fewer, since each service has a page.
	servedHistories = 15
)

// churn is the HTML report's view of recent changes.
type churn struct {
	*chart
	Gaps    excerpt[event]
	Ranking excerpt[lane]
	// Histories are of services, config entries and nodes: the linked ones first, then by their number of changes.
	Histories excerpt[*subjectHistory]
	Root      root

	bySubject map[subject]*subjectHistory
}

// lane is one line of the ranking: how many changes, as a share of the most, and when.
type lane struct {
	Name, Link string
	Changes    int
	Percent    float32
	Active     []int
}

type subject struct {
	catalog.Scope
	kind, name string
}

type subjectHistory struct {
	// Anchor is the same in every report. Link leads to the service's page, or is "".
	Name, Anchor, Link string
	Events             excerpt[event]
	Count              int
	Last               time.Time

	changes []*catalog.Change
	lives   []finding.Life
	// linked says that a finding or the ranking points here.
	linked bool
}

func subjectOf(scope catalog.Scope, kind, service, node string) subject {
	if service == "" {
		scope.Namespace = ""
		return subject{scope, "node", node}
	}
	return subject{scope, kind, service}
}

func (s subject) anchor() string {
	about := finding.Finding{Scope: s.Scope, Kind: s.kind, Service: s.name}
	return "history-" + about.Identify()
}

// churnOf gives nil when there is no record of changes.
func churnOf(r *finding.Result, at root) *churn {
	from, to := r.ChangesSince, r.Time
	changes := catalog.MergeByTime(r.Changes, r.HealthChanges)
	history.UnmarkReplacements(changes)
	history.MarkMechanisms(changes)
	if len(changes) > 0 {
		if first := changes[0].Time; from.IsZero() || first.Before(from) {
			from = first
		}
		if last := changes[len(changes)-1].Time; last.After(to) {
			to = last
		}
	} else if len(r.Noisiest) == 0 && (from.IsZero() || to.Sub(from) < time.Second) {
		return nil
	}
	changes = withUnwatched(changes, r.Unwatched)
	var gaps []*catalog.Change
	for i := range changes {
		if changes[i].Type == catalog.Gap {
			gaps = append(gaps, &changes[i])
		}
	}
	c := &churn{chart: chartOf(changes, from, to), Gaps: latest(gaps, listedGaps), Root: at, bySubject: map[subject]*subjectHistory{}}
	c.gather(r, changes)
	c.layOutHistories(r)
	c.rank(r)
	return c
}

// withUnwatched adds the stretches that were not watched, apart from those for which a recorded gap gives the reason.
func withUnwatched(changes, unwatched []catalog.Change) []catalog.Change {
	var gaps []*catalog.Change
	for at := range changes {
		if changes[at].Type == catalog.Gap {
			gaps = append(gaps, &changes[at])
		}
	}
	return catalog.MergeByTime(changes, history.Unexplained(unwatched, gaps))
}

func (c *churn) gather(r *finding.Result, changes []catalog.Change) {
	n := namerOf(r)
	for i := range changes {
		change := &changes[i]
		if change.Type == catalog.Gap {
			continue
		}
		key := subjectOf(change.Scope, change.Kind, change.Service, change.Node)
		h := c.bySubject[key]
		if h == nil {
			h = &subjectHistory{Name: n.placed(changeSubject(change), change.Scope)}
			c.bySubject[key] = h
		}
		h.changes = append(h.changes, change)
		h.Count++
		h.Last = change.Time
	}
}

func (c *churn) layOutHistories(r *finding.Result) {
	limit := servedHistories
	if c.Root == inFile {
		limit = fileHistories
	}
	worst, _ := head(r.Findings, limit-rankedServices)
	for i := range worst {
		if h := c.historyOf(&worst[i]); h != nil {
			h.linked = true
		}
	}
	noisiest, _ := head(r.Noisiest, rankedServices)
	for _, s := range noisiest {
		if h := c.bySubject[subject{Scope: s.Scope, name: s.Service}]; h != nil {
			h.linked = true
		}
	}
	rank := map[bool]int{true: 0, false: 1}
	c.Histories = excerptOf(slices.SortedFunc(maps.Values(c.bySubject), func(a, b *subjectHistory) int {
		return cmp.Or(rank[a.linked]-rank[b.linked], b.Count-a.Count, cmp.Compare(a.Name, b.Name))
	}), limit)
	for _, h := range c.Histories.Items {
		first := h.changes[0]
		h.Anchor = subjectOf(first.Scope, first.Kind, first.Service, first.Node).anchor()
		h.Link = c.Root.service(first.Service)
	}
	c.gatherLives(r)
	for _, h := range c.Histories.Items {
		changes := latest(withRoomForRegistrations(h.changes), historyChanges).Items
		slices.Reverse(changes)
		turns := slices.DeleteFunc(lifeEvents(h.lives, c.Root), func(e event) bool { return e.time.Before(c.From) })
		h.Events = excerpt[event]{newestFirst(append(changes, turns...)), h.Count - len(changes)}
	}
}

func (c *churn) gatherLives(r *finding.Result) {
	for _, findings := range [][]finding.Finding{r.Findings, r.Waived, r.Resolved, r.Dropped} {
		for i := range findings {
			f := &findings[i]
			if h := c.historyOf(f); h != nil && h.Anchor != "" && len(h.lives) < historyChanges {
				// A report does not hold the text with which a finding opened.
				opened := finding.Finding{ID: f.ID, Rule: f.Rule, Severity: f.Severity, FirstSeen: f.FirstSeen}
				h.lives = append(h.lives, finding.Life{First: opened, Last: *f})
			}
		}
	}
}

// withRoomForRegistrations leaves out the older changes of health that would push others off the page.
func withRoomForRegistrations(changes []*catalog.Change) []*catalog.Change {
	health := 0
	for _, c := range changes {
		if c.Type == catalog.HealthChanged {
			health++
		}
	}
	surplus := health - max(historyChanges/2, historyChanges-(len(changes)-health))
	return slices.DeleteFunc(slices.Clone(changes), func(c *catalog.Change) bool {
		if c.Type != catalog.HealthChanged {
			return false
		}
		surplus--
		return surplus >= 0
	})
}

func (c *churn) historyOf(f *finding.Finding) *subjectHistory {
	return c.bySubject[subjectOf(f.Scope, f.Kind, f.Service, f.Node)]
}

// anchorOf gives the anchor of the history that belongs to a finding, or "" if the page has none.
func (c *churn) anchorOf(f *finding.Finding) string {
	if c == nil || c.historyOf(f) == nil {
		return ""
	}
	return c.historyOf(f).Anchor
}

func (c *churn) rank(r *finding.Result) {
	top, others := head(r.Noisiest, rankedServices)
	c.Ranking.Others = others
	for _, s := range top {
		l := lane{Name: namerOf(r).placed(s.Service, s.Scope), Changes: s.Changes}
		l.Percent = max(1, 100*float32(s.Changes)/float32(max(top[0].Changes, 1)))
		if h := c.bySubject[subject{Scope: s.Scope, name: s.Service}]; h != nil {
			for _, change := range h.changes {
				l.Active = append(l.Active, c.slotOf(change.Time))
			}
			l.Active = slices.Compact(l.Active)
			l.Link = cmp.Or(h.Link, "#"+h.Anchor)
		}
		c.Ranking.Items = append(c.Ranking.Items, l)
	}
}
