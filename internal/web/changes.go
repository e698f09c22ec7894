package web

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/report"
	"consul-auditor/internal/timeline"
	"consul-auditor/internal/timetext"
)

// pageSize is about how many lines a page of a timeline has, and how many changes of each kind are read to fold them.
type pageSize struct{ lines, changes int }

var usualPage = pageSize{lines: 100, changes: 1000}

// parameters reads a URL's query, and notes what it cannot use.
type parameters struct {
	url.Values
	faults []string
}

func (p *parameters) text(key string) string { return strings.TrimSpace(p.Get(key)) }

// time gives zero for a parameter that is empty or at fault.
func (p *parameters) time(key string, parse func(string, time.Time) (time.Time, error)) time.Time {
	text := p.text(key)
	meansNow := text == "now" && key != "since"
	if text == "" || meansNow {
		return time.Time{}
	}
	at, err := parse(text, time.Now())
	if err != nil {
		p.faults = append(p.faults, "“"+text+"” is not a time: "+err.Error()+".")
		return time.Time{}
	}
	return at
}

// stretch gives a query for the times and the page that are asked for.
func (p *parameters) stretch() timeline.Query {
	q := timeline.Query{
		Since: p.time("since", timetext.ParseTime), Until: p.time("until", timetext.ParseEnd),
		Forward: p.text("after") != "", Unfolded: p.text("fold") == "no",
	}
	if q.Since.After(cmp.Or(q.Until, time.Now())) {
		p.faults = append(p.faults, "The timeline would start after its end.")
	}
	if place := cmp.Or(p.text("after"), p.text("before")); place != "" {
		var err error
		if q.From, err = timeline.ParsePlace(place); err != nil {
			p.faults = append(p.faults, err.Error()+".")
		}
	}
	return q
}

func (s *handler) changesPage(r *http.Request) page {
	about := lists
	if service := r.URL.Query().Get("service"); service != "" {
		about = serviceTopic(service)
	}
	return page{about, func(w io.Writer, audit *Audit) (int, error) {
		asked := &parameters{Values: r.URL.Query()}
		q := asked.stretch()
		q.Service = asked.text("service")
		q.Team = audit.Owners.Team(asked.text("owner"))
		q.Nodes = strings.Fields(asked.text("node"))
		q.Instance = asked.text("instance")
		q.Type = asked.text("type")
		if q.Type != "" && !slices.Contains(timeline.Types, q.Type) {
			asked.faults = append(asked.faults, "“"+q.Type+"” is not one of the types "+strings.Join(timeline.Types, ", ")+".")
		}
		if !q.Team.IsKnown() {
			asked.faults = append(asked.faults, "This audit knows no team “"+q.Team.Name+"”.")
		}
		p := report.ChangesPage{Query: asked.Values, Faults: asked.faults, NoState: s.State == nil}
		p.Teams = slices.Compact(slices.Sorted(slices.Values(audit.Owners.Names())))
		if len(p.Faults) > 0 {
			return http.StatusBadRequest, s.pages(audit).WriteChanges(w, p)
		}
		var err error
		if p.Timeline, err = s.timeline(r.Context(), audit, q); err != nil {
			return 0, err
		}
		return http.StatusOK, s.pages(audit).WriteChanges(w, p)
	}}
}

// timeline reads one page of what the audit may show.
func (s *handler) timeline(ctx context.Context, audit *Audit, q timeline.Query) (report.Timeline, error) {
	size := cmp.Or(s.pageSize, usualPage)
	q.Limit = size.changes
	q.FindingLimit = size.lines
	q.OwnFindings = true
	q.Explained = true
	record, watched, err := s.record(ctx, audit, q)
	if err != nil {
		return report.Timeline{}, err
	}
	record.Keep(audit.Sight.ShowsChange)
	watched = slices.DeleteFunc(watched, func(i history.Interval) bool { return !audit.Sight.ShowsSite(i.Site) })
	t := report.Timeline{From: q.Since, To: audit.Report.Time}
	if !q.Until.IsZero() && q.Until.Before(t.To) {
		t.To = q.Until
	}
	if t.From.IsZero() && len(watched) > 0 {
		t.From = slices.MinFunc(watched, func(a, b history.Interval) int { return a.From.Compare(b.From) }).From
	}
	record.AddUnwatched(history.Unwatched(watched, t.From, t.To))
	t.Page = record.Page(size.lines)
	narrowToWhatWasRead(&t, q)
	if s.State != nil {
		err = s.State.AddHolds(ctx, timeline.ChangesOf(t.Lines))
	}
	return t, err
}

func narrowToWhatWasRead(t *report.Timeline, q timeline.Query) {
	start, end := t.Reach, q.From
	if q.Forward {
		start, end = end, start
	}
	t.From = cmp.Or(start.Time, t.From, t.To)
	t.To = cmp.Or(end.Time, t.To)
	if len(t.Read) > 0 && q.Since.IsZero() && t.Read[0].Time.Before(t.From) {
		t.From = t.Read[0].Time
	}
	if t.From.After(t.To) {
		t.To = t.From
	}
}

// record reads the state file or, without one, makes do with what the latest report holds.
func (s *handler) record(ctx context.Context, audit *Audit, q timeline.Query) (*timeline.Record, []history.Interval, error) {
	record := &timeline.Record{Query: q}
	watched := slices.Clone(audit.Sight.Intervals)
	if s.State == nil {
		record.AddChanges(audit.Report.Changes)
		record.AddChanges(audit.Report.HealthChanges)
	} else {
		var err error
		if record, err = s.State.Timeline(ctx, q); err != nil {
			return nil, nil, err
		}
		recorded, err := s.State.WatchedSince(ctx, q.Since)
		if err != nil {
			return nil, nil, err
		}
		watched = append(watched, recorded...)
	}
	// Memory is ahead of a state file that cannot be written. For the whole catalog, that is not worth the time.
	if s.State == nil || q.Service != "" {
		for _, f := range audit.inMemory(q.SelectsFinding) {
			record.AddLife(&finding.Life{First: *f, Last: *f})
		}
	}
	return record, watched, nil
}

// tellsOfAnything is false for a timeline of gaps and silences alone.
func tellsOfAnything(lines []timeline.Line) bool {
	return slices.ContainsFunc(lines, func(line timeline.Line) bool { return !line.IsGap() && line.Silence == nil })
}
