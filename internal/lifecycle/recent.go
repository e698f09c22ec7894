package lifecycle

import (
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/finding"
)

const (
	// closedListed is how long a report lists what has closed.
	closedListed = 24 * time.Hour
	// maxClosedEarlier bounds how many it lists from before the last mark.
	maxClosedEarlier = 500
	// maxClosed bounds the list in a storm.
	maxClosed = 50_000
)

// Recent gathers the events of many steps, for a reader who last looked some steps ago. The zero value is ready.
type Recent struct {
	// opened holds what has been listed for the first time since the last mark,
	// and raised also what has worsened or surfaced since then.
	opened, raised map[string]bool
	closed         map[string]closing
	// unlisted holds what closed before the last mark, and is only counted.
	unlisted map[string]ending
}

type ending struct {
	status finding.Status
	at     time.Time
}

type closing struct {
	*finding.Finding
	// unseen is true if it closed since the last mark, and brief if it also opened since then.
	unseen, brief bool
}

// Add takes in the events of one step.
func (r *Recent) Add(u *Update) {
	if r.closed == nil {
		r.closed = map[string]closing{}
		r.unlisted = map[string]ending{}
		r.Mark()
	}
	for _, e := range u.Events {
		f := e.Finding
		switch {
		case f.IsAlarm():
		case e.Closes():
			if f.Listed && len(r.closed) < maxClosed {
				r.closed[f.ID] = closing{Finding: f, unseen: true, brief: r.opened[f.ID]}
			}
			delete(r.opened, f.ID)
			delete(r.raised, f.ID)
		case e.Type == Opened:
			delete(r.closed, f.ID)
			delete(r.unlisted, f.ID)
			r.opened[f.ID] = true
			r.raised[f.ID] = true
		case e.Type == Worsened, e.Type == Surfaced:
			r.raised[f.ID] = true
		}
	}
	maps.DeleteFunc(r.closed, func(_ string, c closing) bool {
		return !c.unseen && u.Report.Time.Sub(c.ClosedAt()) > closedListed
	})
	maps.DeleteFunc(r.unlisted, func(_ string, e ending) bool { return u.Report.Time.Sub(e.at) > closedListed })
}

// Edit changes the closed findings that it still lists.
func (r *Recent) Edit(edit func(finding.Finding) finding.Finding) {
	for id, c := range r.closed {
		c.Finding = new(edit(*c.Finding))
		r.closed[id] = c
	}
}

// Mark notes that the reader has seen a report. What is open now is no longer new.
func (r *Recent) Mark() {
	r.opened = map[string]bool{}
	r.raised = map[string]bool{}
	newestFirst := slices.SortedFunc(maps.Values(r.closed), func(a, b closing) int { return b.ClosedAt().Compare(a.ClosedAt()) })
	clear(r.closed)
	for at, c := range newestFirst {
		switch {
		case at < maxClosedEarlier:
			r.closed[c.ID] = closing{Finding: c.Finding}
		case len(r.unlisted) < maxClosed:
			r.unlisted[c.ID] = ending{c.Status, c.ClosedAt()}
		}
	}
}

// Report completes the report of the latest step with its findings.
func (r *Recent) Report(u *Update) *finding.Result {
	report := u.Report
	report.Findings = slices.Grow(report.Findings, len(u.Open)) // Findings are large, and there may be many.
	for _, open := range u.Sorted() {
		if open.IsAlarm() || open.ExplainedBy != "" {
			continue
		}
		f := *open
		if f.Status == finding.StatusOngoing && r.opened[f.ID] {
			f.Status = finding.StatusNew
		}
		if f.WaivedFor == "" {
			report.Findings = append(report.Findings, f)
		} else {
			report.Waived = append(report.Waived, f)
		}
	}
	for _, f := range u.Pending {
		if f.IsActive() {
			report.Pending = append(report.Pending, *f)
		}
	}
	for _, c := range r.closed {
		if c.Status == finding.StatusResolved {
			report.Resolved = append(report.Resolved, *c.Finding)
		} else {
			report.Dropped = append(report.Dropped, *c.Finding)
		}
	}
	for _, e := range r.unlisted {
		if e.status == finding.StatusResolved {
			report.UnlistedResolved++
		} else {
			report.UnlistedDropped++
		}
	}
	finding.Sort(report.Pending)
	finding.Sort(report.Resolved)
	finding.Sort(report.Dropped)
	return &report
}

// HasNews reports whether a reader who saw the report at the last mark needs to see this one.
// What came and went within the hold, as in a deploy, is no news.
func (r *Recent) HasNews(report *finding.Result, least finding.Severity) bool {
	for at := range report.Findings {
		if f := &report.Findings[at]; f.Severity >= least && r.raised[f.ID] {
			return true
		}
	}
	for _, f := range slices.Concat(report.Resolved, report.Dropped) {
		c := r.closed[f.ID]
		if !c.unseen || f.Severity < least || f.WaivedFor != "" {
			continue
		}
		if lastedTheHold := !f.ClosedAt().Before(f.HoldEnd(least)); lastedTheHold || !c.brief {
			return true
		}
	}
	return report.Failed()
}
