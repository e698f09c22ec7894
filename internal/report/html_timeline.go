package report

import (
	"cmp"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/timeline"
)

// seriesChanges is how many changes a series unfolds to in place, and pageParts how many all those of a page do.
const (
	seriesChanges = 20
	pageParts     = 100
)

// Timeline is one page of what happened.
type Timeline struct {
	timeline.Page
	// From and To are the stretch that was read.
	From, To time.Time
}

type timelineView struct {
	*chart
	Events []event
	// Earlier and Later link to the pages beside this one, or are "".
	Earlier, Later string
	// Spans link to the last hour, day and week, and to all that is kept.
	Spans []link
}

type link struct{ Text, URL string }

// address is a page's query, from which its links to itself are made.
type address url.Values

// with sets parameters, given as keys and values. An empty value removes one.
func (a address) with(pairs ...string) string {
	query := url.Values{}
	maps.Copy(query, a)
	for at := 0; at < len(pairs); at += 2 {
		query.Set(pairs[at], pairs[at+1])
	}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return "?" + query.Encode()
}

func (a address) spanning(since, until string) string {
	return a.with("since", since, "until", until, "before", "", "after", "") + "#timeline"
}

// draw takes the page's query.
func (t *Timeline) draw(m eventMaker, here address) timelineView {
	changes := make([]catalog.Change, len(t.Read))
	for at, c := range t.Read {
		changes[at] = *c
	}
	v := timelineView{chart: chartOf(changes, t.From, t.To), Events: m.newestFirst(t.Lines)}
	for at := range v.Bars {
		b := &v.Bars[at]
		b.Link = here.spanning(iso(v.startOf(b.Slot).Add(-time.Microsecond)), iso(v.startOf(b.Slot+1).Add(time.Microsecond)))
	}
	if !t.Earlier.IsZero() {
		v.Earlier = here.with("before", t.Earlier.String(), "after", "") + "#timeline"
	}
	if !t.Later.IsZero() {
		v.Later = here.with("after", t.Later.String(), "before", "") + "#timeline"
	}
	for _, span := range []link{{"Last hour", "1h"}, {"Last day", "24h"}, {"Last week", "7d"}, {"All", ""}} {
		v.Spans = append(v.Spans, link{span.Text, here.spanning(span.URL, "")})
	}
	return v
}

// eventMaker lays out the lines of a timeline for one page.
type eventMaker struct {
	namer
	root root
	// service is the one that the page is about, whose name its lines leave out.
	service string
}

func (m eventMaker) newestFirst(lines []timeline.Line) []event {
	events := m.oldestFirst(lines)
	slices.Reverse(events)
	for _, e := range events {
		slices.Reverse(e.Parts.Items)
	}
	return events
}

func (m eventMaker) oldestFirst(lines []timeline.Line) []event {
	series := 0
	for at := range lines {
		series += min(len(lines[at].Parts), 1)
	}
	parts := min(seriesChanges, max(2, pageParts/max(series, 1)))
	events := make([]event, len(lines))
	for at := range lines {
		events[at] = m.event(&lines[at], parts)
	}
	return events
}

func (m eventMaker) event(line *timeline.Line, parts int) event {
	var e event
	switch {
	case line.Series != nil:
		e = m.series(line, parts)
	case line.Change != nil:
		e = m.change(line.Change)
	default:
		e = m.turn(line)
	}
	if m.root != inFile {
		e.ID = "at-" + line.String()
	}
	return e
}

func (m eventMaker) change(c *catalog.Change) event {
	e := eventOf(c)
	if c.Type == catalog.Gap {
		e.Target = m.place(c.Scope)
		return e
	}
	m.name(&e, changeSubject(c), c.Service)
	e.Target = joinSet(", ", e.Target, m.place(c.Scope))
	switch c.Object() {
	case catalog.InstanceObject:
		e.Link = m.root.changes("service", c.Service, "instance", c.ID)
	case catalog.NodeObject:
		e.SubjectLink = m.root.changes("node", c.Node)
	default:
	}
	e.Then = m.instancesAt(cmp.Or(c.Service, m.service), c.Time)
	return e
}

// name says what a line is about, unless that is the page's own service.
func (m eventMaker) name(e *event, subject, service string) {
	if !strings.EqualFold(subject, m.service) {
		e.Subject = subject
		e.SubjectLink = m.root.service(service)
	}
}

// instancesAt links to a service as it was at a time, or is "".
func (m eventMaker) instancesAt(service string, at time.Time) string {
	page, err := url.Parse(m.root.service(service))
	if service == "" || err != nil {
		return ""
	}
	return page.EscapedPath() + address(page.Query()).with("at", iso(at)) + "#instances"
}

func (m eventMaker) series(line *timeline.Line, parts int) event {
	d := line.Series
	e := event{
		time: d.From, When: changeTime(&catalog.Change{Since: d.From, Time: d.To}), What: d.What(), Tone: "deploy",
		Target: m.place(d.Scope), Note: d.Summary(), Then: m.instancesAt(d.Name, d.To),
		Whole: m.root.changes("service", d.Name, "since", iso(line.Time), "until", iso(d.To), "fold", "no"),
	}
	m.name(&e, d.Name, d.Name)
	within := m
	within.service = d.Name
	e.Parts.Others = max(0, len(line.Parts)-parts)
	e.Parts.Items = within.oldestFirst(line.Parts[e.Parts.Others:])
	e.Parts.Items[0].ID += "-part" // The first change has the place of the series.
	return e
}

func (m eventMaker) turn(line *timeline.Line) event {
	w := wordTurn(line)
	e := event{time: line.Time, When: line.Time.UTC().Format(logTime), What: w.what, Tone: w.tone, Note: w.note}
	if s := line.Silence; s != nil {
		e.Target = silenceTarget(s)
		if s.Selector.ID != "" {
			e.Link = m.root.finding(s.Selector.ID)
		}
		return e
	}
	f := line.Finding
	m.name(&e, f.Subject(), f.Service)
	e.Target = f.Rule
	e.Link = m.root.finding(f.ID)
	if line.Turn == timeline.Opened {
		if values := tight.values(f); len(values) == 2 {
			e.Values = values
		}
	}
	return e
}

// ChangesPage is the timeline of the whole catalog.
type ChangesPage struct {
	Timeline
	// Query is that of the page's URL, and Faults say what of it could not be used.
	Query   url.Values
	Faults  []string
	Teams   []string
	NoState bool
}

// WriteChanges writes the page of all changes.
func (s Server) WriteChanges(w io.Writer, p ChangesPage) error {
	f := s.frame("Changes")
	f.Root = atTop
	return execute(w, "changes.html", struct {
		ChangesPage
		Frame frame
		Types []string
		Drawn timelineView
	}{p, f, timeline.Types, p.draw(eventMaker{namer: namerOf(s.Report), root: atTop}, address(p.Query))})
}

// changes links to the timeline, with parameters given as keys and values.
func (r root) changes(pairs ...string) string {
	return string(r) + "changes" + address{}.with(pairs...)
}
