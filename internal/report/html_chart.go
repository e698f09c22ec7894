package report

import (
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
)

// slots is the number of bars in a chart. The SVG is one unit wide for each, and 100 high.
const slots = 60

// stacked lists the types of change in the order in which a bar stacks them.
var stacked = [...]catalog.ChangeType{catalog.Registered, catalog.Changed, catalog.Recreated, catalog.Deregistered, catalog.HealthChanged}

// chart draws changes and gaps over time.
type chart struct {
	From, To    time.Time
	Total, Peak int
	// Step is the time that one bar stands for.
	Step   string
	Ticks  []string
	Bars   []bar
	Legend []tally
	Blind  []stretch
}

type bar struct {
	Slot  int
	Title string
	// Link leads to its stretch of time, or is "".
	Link  string
	Parts []barPart
}

type barPart struct {
	Type      catalog.ChangeType
	Y, Height float32
}

// stretch is a run of slots.
type stretch struct{ Slot, Slots int }

func chartOf(changes []catalog.Change, from, to time.Time) *chart {
	c := &chart{From: from, To: to, Legend: make([]tally, len(stacked))}
	for i, t := range stacked {
		c.Legend[i].Name = string(t)
	}
	var counts [slots][len(stacked)]int
	var totals [slots]int
	var blind [slots]bool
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
		for s := c.slotOf(change.Since); s <= slot; s++ {
			blind[s] = true
		}
	}
	c.Peak = slices.Max(totals[:])

	step := to.Sub(from) / slots
	c.Step = phrase.Duration(step)
	if step < 2*time.Second {
		c.Step = step.Round(time.Millisecond).String()
	}
	for slot := 0; slot <= slots; slot += slots / 4 {
		c.Ticks = append(c.Ticks, c.labelOf(slot))
	}
	for slot, total := range totals {
		if blind[slot] {
			if slot == 0 || !blind[slot-1] {
				c.Blind = append(c.Blind, stretch{Slot: slot})
			}
			c.Blind[len(c.Blind)-1].Slots++
		}
		if total > 0 {
			c.addBar(slot, total, counts[slot][:])
		}
	}
	return c
}

func (c *chart) slotOf(t time.Time) int {
	share := t.Sub(c.From).Seconds() / max(c.To.Sub(c.From).Seconds(), 1e-9)
	return min(int(min(max(share, 0), 1)*slots), slots-1)
}

func (c *chart) labelOf(slot int) string {
	length := c.To.Sub(c.From)
	layout := "15:04:05"
	if length > 12*time.Hour {
		layout = "Jan 2 15:04"
	}
	return c.startOf(slot).Round(time.Second).UTC().Format(layout)
}

func (c *chart) startOf(slot int) time.Time {
	return c.From.Add(c.To.Sub(c.From) / slots * time.Duration(slot))
}

func (c *chart) addBar(slot, total int, counts []int) {
	b := bar{Slot: slot, Title: c.labelOf(slot) + " UTC: " + phrase.Count(total, "change")}
	// However high the peak, a single change stays visible.
	unit := max(100/float32(c.Peak), 2/float32(total))
	y := float32(100)
	for layer, n := range counts {
		if n > 0 {
			y -= unit * float32(n)
			b.Parts = append(b.Parts, barPart{stacked[layer], y, unit * float32(n)})
		}
	}
	c.Bars = append(c.Bars, b)
}
