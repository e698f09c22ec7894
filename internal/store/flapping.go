package store

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/snapshot"
)

const (
	// Within this budget, every change of health has a row of its own.
	healthRowsPerMinute = 500
	healthRowsAtOnce    = 2000
	// unmerged is how many of a series of changes always have one, so that a fall and a recovery are kept as they were.
	unmerged = 2
	// steady is how long a status must last to end a series.
	steady = 2 * time.Minute
	// longestMerge is the longest stretch that one row stands for.
	longestMerge = 10 * time.Minute
)

// flapping keeps thousands of flapping checks from filling the file. Beyond a budget, an instance's next change of
// health takes the place of its last one, and counts it. So its history still ends with its true status.
type flapping struct {
	budget *rate.Limiter
	series map[catalog.InstanceKey]*flapSeries
}

// flapSeries is the changes of an instance's health since it was last steady.
type flapSeries struct {
	changes int
	// row is the latest, as it is stored.
	row *catalog.Change
}

// merge gives the changes to save, and deletes the stored ones that they stand for.
func (f *flapping) merge(t *tx, changes []catalog.Change) []catalog.Change {
	if len(changes) == 0 {
		return nil
	}
	if f.budget == nil {
		f.budget = rate.NewLimiter(rate.Every(time.Minute/healthRowsPerMinute), healthRowsAtOnce)
		f.series = map[catalog.InstanceKey]*flapSeries{}
	}
	var rows []*catalog.Change
	// isSaved has the rows of this call, and is false for one whose place another has taken.
	isSaved := map[*catalog.Change]bool{}
	for _, c := range changes {
		series := f.seriesOf(&c)
		if last := series.row; !f.budget.AllowN(c.Time, 1) && series.canMerge(&c) {
			mergeInto(&c, last)
			if !isSaved[last] {
				deleteHealthChange(t, last)
			}
			isSaved[last] = false
		}
		series.changes++
		series.row = &c
		isSaved[&c] = true
		rows = append(rows, &c)
	}
	var saved []catalog.Change
	for _, row := range rows {
		if isSaved[row] {
			saved = append(saved, *row)
			row.Seen = catalog.Sighting{} // It would keep an old list of instances alive.
		}
	}
	now := changes[len(changes)-1].Time
	maps.DeleteFunc(f.series, func(_ catalog.InstanceKey, s *flapSeries) bool { return s.hasEndedBy(now) })
	return saved
}

func (f *flapping) seriesOf(c *catalog.Change) *flapSeries {
	series := f.series[c.InstanceKey()]
	if series == nil || series.hasEndedBy(c.Time) {
		series = &flapSeries{}
		f.series[c.InstanceKey()] = series
	}
	return series
}

func (s *flapSeries) hasEndedBy(at time.Time) bool { return at.Sub(s.row.Time).Abs() > steady }

func (s *flapSeries) canMerge(next *catalog.Change) bool {
	return s.changes > unmerged && next.Time.Sub(flapsOf(s.row).First) <= longestMerge
}

func flapsOf(c *catalog.Change) catalog.Flaps {
	return *cmp.Or(c.Flaps, &catalog.Flaps{Count: 1, First: c.Time})
}

func mergeInto(c, earlier *catalog.Change) {
	flaps := flapsOf(earlier)
	flaps.Count++
	c.Flaps = &flaps
	c.Fields = slices.Clone(c.Fields)
	c.Fields[0].Before = earlier.Fields[0].Before
}

func deleteHealthChange(t *tx, c *catalog.Change) {
	t.exec(`DELETE FROM health_changes INDEXED BY health_changes_instance
		WHERE body ->> 'id' = ? AND at = ? AND node = ? AND history = $history AND body = ?`,
		c.ID, instantOf(c.Time), strings.ToLower(c.Node), asJSON(c))
}

// isMerged is the SQL test for a change of health that stands for several.
const isMerged = `instr(body, '"flaps":{')`

// noteFlapping doubts the health of instances at a time for which their changes are only counted.
func (r *pastReader) noteFlapping() {
	at := instantOf(r.past.Time)
	var droppedUntil instant
	r.t.get(`SELECT flaps_dropped_until FROM file`, nil, &droppedUntil)
	isDoubtful := at < droppedUntil
	names, args := r.ofItsService()
	var c catalog.Change
	r.t.each(`SELECT body FROM health_changes WHERE history = $history AND at > ? AND at <= ?`+names+` AND `+isMerged,
		append(list(at, at+instant(longestMerge)), args...), list(asJSON(&c)), func() {
			isDoubtful = isDoubtful || instantOf(flapsOf(&c).First) <= at
		})
	if isDoubtful {
		r.doubt(snapshot.Doubt{Unknown: true, Why: "many checks were flapping, so the health of their instances is not known"})
	}
}
