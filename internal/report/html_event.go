package report

import (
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
	// Target is what it happened to, and Link leads there. Either may be "".
	Target, Link, Note string
	Fields             excerpt[fieldEvent]
	Values             []row
	// Parts are the changes of a deploy, and ID keeps them unfolded while the page is updated.
	Parts excerpt[event]
	ID    string
	// Then leads to the instances as they were afterwards, or is "".
	Then string

	time time.Time
}

type fieldEvent struct {
	Name          string
	Before, After line
}

func eventOf(c *catalog.Change) event {
	e := event{time: c.Time, When: changeTime(c), What: string(c.Type), Tone: style(c.Type), Target: changeTarget(c), Note: changeNote(c)}
	fields, others := head(visibleFields(c), changeFields)
	e.Fields.Others = others
	for _, f := range fields {
		before, after := tight.compare(f.Before, f.After)
		e.Fields.Items = append(e.Fields.Items, fieldEvent{f.Field, before, after})
	}
	return e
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
