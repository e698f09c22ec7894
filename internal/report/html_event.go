package report

import (
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
)

// changeFields is how many fields of a change a page shows.
const changeFields = 10

// event is a line of a timeline: a change, a gap, a deploy, or a turn in a finding's life.
type event struct {
	When, What string
	Tone       style
	// Subject names the service or node, where the page does not. SubjectLink leads to it, or is "".
	Subject, SubjectLink string
	Diff                 excerpt[diffLine]
	// Whole leads to all the changes of a series.
	Whole string
	// Target is what it happened to, and Link leads there. Either may be "".
	Target, Link, Note string
	Fields             excerpt[fieldEvent]
	Values             []row
	// Parts are the changes of a deploy. ID keeps a line in its place while the page is updated.
	Parts excerpt[event]
	ID    string
	// Then leads to the instances as they were afterwards, or is "".
	Then string

	time time.Time
}

// Instant is the event's time, for a script.
func (e event) Instant() string { return iso(e.time) }

type fieldEvent struct {
	Name          string
	Before, After line
}

func eventOf(c *catalog.Change) event {
	e := event{time: c.Time, When: changeTime(c), What: string(c.Type), Tone: style(c.Type), Target: changeTarget(c), Note: changeNote(c)}
	if c.Health == catalog.Critical && c.Type != catalog.Deregistered {
		e.Tone = bad
	}
	if c.Object() == catalog.EntryObject {
		e.Diff = entryDiff(c)
		return e
	}
	fields, others := head(visibleFields(c), changeFields)
	e.Fields.Others = others
	for _, f := range fields {
		before, after := tight.compare(f.Before, f.After)
		e.Fields.Items = append(e.Fields.Items, fieldEvent{f.Field, before, after})
	}
	if c.Holds != nil && c.Type == catalog.Registered {
		e.Note = joinSet(" ", endpoint(c.Holds), e.Note)
		e.Values = tight.labelRows(c.Holds)
	}
	return e
}

// labelRows lays out the tags and meta of an instance, or the body of a config entry.
func (lim limits) labelRows(h *catalog.Holds) []row {
	var rows []row
	if len(h.Body) > 0 {
		rows = append(rows, row{"body", lim.body(h.Body)})
	}
	if len(h.Tags) > 0 {
		rows = append(rows, row{"tags", lim.value(catalog.List(h.Tags))})
	}
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(h.Meta)) {
		pairs = append(pairs, key+"="+h.Meta[key])
	}
	if len(pairs) > 0 {
		rows = append(rows, row{"meta", lim.value(catalog.List(pairs))})
	}
	return rows
}

// latest lays out the last changes, newest first.
func latest(changes []*catalog.Change, limit int) excerpt[event] {
	out := excerpt[event]{Others: max(0, len(changes)-limit)}
	for _, c := range slices.Backward(changes[out.Others:]) {
		out.Items = append(out.Items, eventOf(c))
	}
	return out
}

// newestFirst sorts events. Of those at one instant, the last in the list comes first.
func newestFirst(events []event) []event {
	slices.SortStableFunc(events, func(a, b event) int { return a.time.Compare(b.time) })
	slices.Reverse(events)
	return events
}
