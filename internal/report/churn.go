package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

const (
	// slots is the number of bars in the timeline. The SVG is one unit wide for each, and 100 high.
	slots = 60
	// What the page holds at most of the ranking, the gaps, the histories, each history and each change.
	rankedServices, listedGaps, histories, historyChanges, changeFields = 10, 10, 100, 25, 10
)

// stacked lists the types of change in the order in which a bar stacks them.
var stacked = [...]catalog.ChangeType{catalog.Registered, catalog.Changed, catalog.Recreated, catalog.Deregistered, catalog.HealthChanged}

// churn is the HTML report's view of recent changes.
type churn struct {
	From, To    time.Time
	Total, Peak int
	// Step is the time that one bar stands for.
	Step    string
	Ticks   []string
	Bars    []bar
	Legend  []tally
	Gaps    excerpt[event]
	Blind   []stretch
	Ranking excerpt[lane]
	// Histories are of services, config entries and nodes: the linked ones first, then by their number of changes.
	Histories excerpt[*history]

	bySubject map[subject]*history
}

type bar struct {
	Slot  int
	Title string
	Parts []barPart
}

type barPart struct {
	Type      catalog.ChangeType
	Y, Height float32
}

// stretch is a run of slots.
type stretch struct{ Slot, Slots int }

// lane is one line of the ranking: how many changes, as a share of the most, and when.
type lane struct {
	Name, Anchor string
	Changes      int
	Percent      float32
	Active       []int
}

type subject struct {
	catalog.Scope
	kind, name string
}

type history struct {
	Name, Anchor string
	Events       excerpt[event]
	Count        int
	Last         time.Time

	changes []*catalog.Change
	// linked says that a finding or the ranking points here.
	linked bool
}

// event is a change laid out.
type event struct {
	When, Target, Note string
	Type               catalog.ChangeType
	Fields             excerpt[fieldEvent]
}

type fieldEvent struct {
	Name          string
	Before, After line
}

func subjectOf(scope catalog.Scope, kind, service, node string) subject {
	if service == "" {
		scope.Namespace = ""
		return subject{scope, "node", node}
	}
	return subject{scope, kind, service}
}

// churnOf gives nil when there is no record of changes.
func churnOf(r *finding.Result) *churn {
	c := &churn{From: r.ChangesSince, To: r.Time, bySubject: map[subject]*history{}}
	changes := catalog.MergeByTime(r.Changes, r.HealthChanges)
	if len(changes) > 0 {
		if first := changes[0].Time; c.From.IsZero() || first.Before(c.From) {
			c.From = first
		}
		if last := changes[len(changes)-1].Time; last.After(c.To) {
			c.To = last
		}
	} else if len(r.Noisiest) == 0 && (c.From.IsZero() || c.To.Sub(c.From) < time.Second) {
		return nil
	}
	c.timeline(changes)
	c.histories(r, changes)
	c.rank(r)
	return c
}

func (c *churn) slotOf(t time.Time) int {
	share := t.Sub(c.From).Seconds() / max(c.To.Sub(c.From).Seconds(), 1e-9)
	return min(int(min(max(share, 0), 1)*slots), slots-1)
}

func (c *churn) timeline(changes []catalog.Change) {
	var counts [slots][len(stacked)]int
	var totals [slots]int
	var blind [slots]bool
	var gaps []*catalog.Change
	c.Legend = make([]tally, len(stacked))
	for i, t := range stacked {
		c.Legend[i].Name = string(t)
	}
	for i := range changes {
		change := &changes[i]
		slot := c.slotOf(change.Time)
		if layer := slices.Index(stacked[:], change.Type); layer >= 0 {
			counts[slot][layer]++
			totals[slot]++
			c.Legend[layer].Count++
			c.Total++
			continue
		}
		gaps = append(gaps, change)
		for s := c.slotOf(change.Since); s <= slot; s++ {
			blind[s] = true
		}
	}
	c.Gaps, c.Peak = latest(gaps, listedGaps), slices.Max(totals[:])

	length := c.To.Sub(c.From)
	layout := "15:04:05"
	if length > 12*time.Hour {
		layout = "Jan 2 15:04"
	}
	at := func(slot int) string {
		return c.From.Add(length / slots * time.Duration(slot)).Round(time.Second).UTC().Format(layout)
	}
	c.Step = phrase.Duration(length / slots)
	if length/slots < 2*time.Second {
		c.Step = (length / slots).Round(time.Millisecond).String()
	}
	for slot := 0; slot <= slots; slot += slots / 4 {
		c.Ticks = append(c.Ticks, at(slot))
	}
	for slot, total := range totals {
		if blind[slot] {
			if slot == 0 || !blind[slot-1] {
				c.Blind = append(c.Blind, stretch{Slot: slot})
			}
			c.Blind[len(c.Blind)-1].Slots++
		}
		if total == 0 {
			continue
		}
		b := bar{Slot: slot, Title: at(slot) + " UTC: " + phrase.Count(total, "change")}
		// However high the peak, a single change stays visible.
		y, unit := float32(100), max(100/float32(c.Peak), 2/float32(total))
		for layer, n := range counts[slot] {
			if n > 0 {
				y -= unit * float32(n)
				b.Parts = append(b.Parts, barPart{stacked[layer], y, unit * float32(n)})
			}
		}
		c.Bars = append(c.Bars, b)
	}
}

func (c *churn) histories(r *finding.Result, changes []catalog.Change) {
	n := namerOf(r)
	for i := range changes {
		change := &changes[i]
		if change.Type == catalog.Gap {
			continue
		}
		key := subjectOf(change.Scope, change.Kind, change.Service, change.Node)
		if c.bySubject[key] == nil {
			c.bySubject[key] = &history{Name: n.placed(changeSubject(change), change.Scope)}
		}
		h := c.bySubject[key]
		h.changes, h.Count, h.Last = append(h.changes, change), h.Count+1, change.Time
	}
	worst, _ := head(r.Findings, histories-rankedServices)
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
	c.Histories = excerptOf(slices.SortedFunc(maps.Values(c.bySubject), func(a, b *history) int {
		return cmp.Or(rank[a.linked]-rank[b.linked], b.Count-a.Count, cmp.Compare(a.Name, b.Name))
	}), histories)
	for i, h := range c.Histories.Items {
		h.Anchor, h.Events = fmt.Sprintf("history-%d", i+1), latest(withRoomForRegistrations(h.changes), historyChanges)
		h.Events.Others = h.Count - len(h.Events.Items)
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

func (c *churn) historyOf(f *finding.Finding) *history {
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
			l.Anchor, l.Active = h.Anchor, slices.Compact(l.Active)
		}
		c.Ranking.Items = append(c.Ranking.Items, l)
	}
}

// latest lays out the last changes, newest first.
func latest(changes []*catalog.Change, limit int) excerpt[event] {
	out := excerpt[event]{Others: max(0, len(changes)-limit)}
	for _, c := range slices.Backward(changes[out.Others:]) {
		e := event{When: changeTime(c), Type: c.Type, Target: changeTarget(c), Note: changeNote(c)}
		fields, others := head(visibleFields(c), changeFields)
		e.Fields.Others = others
		for _, f := range fields {
			before, after := tight.compare(f.Before, f.After)
			e.Fields.Items = append(e.Fields.Items, fieldEvent{f.Field, before, after})
		}
		out.Items = append(out.Items, e)
	}
	return out
}
