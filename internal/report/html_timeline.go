package report

import (
	"cmp"
	"strconv"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

const (
	// timelineLines is how many lines a page of a timeline has, and deployChanges how many a deploy unfolds to.
	timelineLines = 150
	deployChanges = 20
)

// Timeline is what happened to a service in a stretch of time.
type Timeline struct {
	// From is zero for all that is kept. IsCut says that it is later than what was asked for, as there were too many changes.
	From, To time.Time
	IsCut    bool
	// Changes are oldest first, with those of health and the recorded gaps.
	Changes []catalog.Change
	Lives   []finding.Life
	// Watched are the intervals in which the catalog was followed.
	Watched []history.Interval
}

type timelineView struct {
	*chart
	Events []event
	// Earlier links to the lines before these, or is "".
	Earlier string
}

// start is where a timeline of all that is kept begins.
func (t *Timeline) start() time.Time {
	start := t.To
	if len(t.Changes) > 0 {
		start = t.Changes[0].Time
	}
	for at := range t.Lives {
		if opened := t.Lives[at].First.FirstSeen; opened.Before(start) {
			start = opened
		}
	}
	for _, i := range t.Watched {
		if i.From.Before(start) {
			start = i.From
		}
	}
	return start
}

// draw takes a function that links to the page with one parameter changed.
func (t *Timeline) draw(n namer, with func(key, value string) string) timelineView {
	from := cmp.Or(t.From, t.start())
	changes := withUnwatched(t.Changes, history.Unwatched(t.Watched, from, t.To))
	v := timelineView{chart: chartOf(changes, from, t.To)}

	items := history.Fold(changes)
	var events []event
	for _, item := range items[max(0, len(items)-timelineLines-1):] {
		e := eventOfItem(item, n)
		if e.What != string(catalog.Gap) {
			e.Then = with("at", iso(cmp.Or(e.ended, e.time))) + "#instances"
		}
		events = append(events, e)
	}
	for _, e := range lifeEvents(t.Lives, oneBelow) {
		if !e.time.Before(from) && !e.time.After(t.To) {
			events = append(events, e)
		}
	}
	shown, others := head(newestFirst(events), timelineLines)
	v.Events = shown
	hasMore := others > 0 || t.IsCut
	if len(shown) > 0 && hasMore {
		// The next page starts with the last instant of this one, which may have further lines, unless it would then be the same page.
		until := shown[len(shown)-1].time
		if !until.Before(shown[0].time) {
			until = until.Add(-time.Nanosecond)
		}
		v.Earlier = with("until", iso(until)) + "#timeline"
	}
	return v
}

func eventOfItem(item history.Item, n namer) event {
	if c := item.Change; c != nil {
		e := eventOf(c)
		e.Target = n.placed(cmp.Or(e.Target, c.Kind), c.Scope)
		return e
	}
	d := item.Series
	return event{
		time: d.From, ended: d.To, When: changeTime(&catalog.Change{Since: d.From, Time: d.To}), What: d.What(), Tone: "deploy",
		Target: n.place(d.Scope), Note: d.Summary(),
		Parts: latest(d.Changes, deployChanges), ID: "deploy-" + strconv.FormatInt(d.From.UnixNano(), 36),
	}
}
