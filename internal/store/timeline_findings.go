package store

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/timeline"
)

// Lives gives those that match and were open at some time in the range, oldest first. A finding that several audits had is one life.
func (s *Store) Lives(ctx context.Context, q Query) ([]finding.Life, error) {
	var lives []finding.Life
	err := s.read(ctx, func(t *tx) { lives = s.readLives(t, q) })
	if q.Limit > 0 {
		lives = lives[max(0, len(lives)-q.Limit):]
	}
	return lives, err
}

// ownAudit gives the key of the audit whose findings are asked for, or "" for all.
func (s *Store) ownAudit(q Query) string {
	if q.OwnFindings {
		return s.audit
	}
	return ""
}

// findingConditions select all the findings that the query does, whatever their times, and few others.
func (s *Store) findingConditions(q Query) *conditions {
	where := &conditions{}
	where.add("", isInThisHistory+` AND status != 'pending'`)
	if !q.Explained {
		where.add("", wasShown)
	}
	if audit := s.ownAudit(q); audit != "" {
		where.add("", `audits.audit = ?`, audit)
	}
	if q.Service != "" {
		service := strings.ToLower(q.Service)
		where.add("", `findings.rowid IN (SELECT rowid FROM findings WHERE service = ? UNION ALL
			SELECT cause.rowid FROM findings AS cause INDEXED BY findings_hurt, json_each(hurt) WHERE hurt IS NOT NULL AND value = ?)`,
			service, service)
	}
	if q.Findings != nil {
		where.addAmong("id", q.Findings)
	}
	mentions := func(names ...string) {
		names = lowered(names)
		for at, name := range names {
			quoted, _ := json.Marshal(name) // Any text can be written.
			names[at] = string(quoted)
		}
		where.add("", `EXISTS (SELECT * FROM json_each(?) WHERE instr(lowered(body), value))`, asJSON(&names))
	}
	if q.Instance != "" {
		mentions(q.Instance)
	}
	if len(q.Nodes) > 0 {
		mentions(q.Nodes...)
	}
	if q.Team != nil {
		mentions(q.Team.Name)
	}
	return where
}

func (s *Store) readLives(t *tx, q Query) []finding.Life {
	since, until := instantOf(q.Since), cmp.Or(instantOf(q.Until), math.MaxInt64)
	where := s.findingConditions(q)
	// An open row whose copy has closed is that of an audit which has since been given a name.
	where.add("", `first_seen <= ? AND (closed_at >= max(?, 1) OR closed_at = 0 AND NOT EXISTS (
		SELECT * FROM findings AS copy WHERE copy.id = findings.id AND copy.first_seen = findings.first_seen AND copy.closed_at > 0))`,
		until, since)
	var lives []finding.Life
	var first finding.Finding
	var row findingRow
	latest := map[string]int{}
	var hurt []string
	query := `SELECT coalesce(first_body, body), coalesce(hurt, 'null'), ` + findingColumns + fromFindings +
		` WHERE ` + where.String() + ` ORDER BY +first_seen, id`
	t.each(query, where.args, append(list(asJSON(&first), asJSON(&hurt)), row.columns()...), func() {
		f := row.finding()
		life := lifeOf(first, f)
		life.Hurt = hurt
		at, known := latest[f.ID]
		switch {
		case !q.SelectsLife(&life):
		case !known || closedBefore(&lives[at].Last, f.FirstSeen):
			latest[f.ID] = len(lives)
			lives = append(lives, life)
		case lastNews(&f).After(lastNews(&lives[at].Last)):
			f.FirstSeen = lives[at].First.FirstSeen
			lives[at].Last = f
		}
	})
	addTold(t, lives, s.ownAudit(q))
	return lives
}

// addLives first finds the findings with a turn within the limit, so that no other is decoded.
func (s *Store) addLives(t *tx, record *timeline.Record) {
	q := record.Query
	q.Limit = cmp.Or(q.FindingLimit, q.Limit)
	since, until := spanOf(q)
	beyond, order := readingOrder(q)
	var selects []string
	var args []any
	for _, turn := range []struct{ time, from string }{
		{"first_seen", fromFindings},
		{"closed_at", fromFindings},
		{"at", ` FROM told JOIN findings ON id = finding AND findings.audit = told.audit JOIN audits ON audits.audit = told.audit`},
	} {
		where := s.findingConditions(q)
		where.add("", turn.time+` > 0 AND `+turn.time+` BETWEEN ? AND ?`, since, until)
		if from := q.From; !from.IsZero() {
			where.add("", `(`+turn.time+`, ?, id) `+beyond+`= (?, ?, ?)`, timeline.RankFinding, instantOf(from.Time), from.Rank, from.Key)
		}
		selects = append(selects, `SELECT `+turn.time+`, id`+turn.from+` WHERE `+where.String())
		args = append(args, where.args...)
	}
	var places []timeline.Place
	var at instant
	var id string
	t.each(strings.Join(selects, ` UNION `)+` ORDER BY 1 `+order+`, 2 `+order+` LIMIT ?`, append(args, rowLimit(q)), list(&at, &id), func() {
		places = append(places, timeline.Place{Time: at.time(), Rank: timeline.RankFinding, Key: id})
	})
	if len(places) == 0 {
		return
	}
	if len(places) == rowLimit(q) {
		// The last finding is read whole, so the reading stops on the far side of its turns.
		last := places[q.Limit]
		if q.Forward {
			last.Seq = math.MaxInt32
		}
		record.StopAt(last)
	}
	q.Findings = make([]string, len(places))
	for at := range places {
		q.Findings[at] = places[at].Key
	}
	slices.SortFunc(places, timeline.Place.Compare)
	// A receiver may hear of a finding some time after it has closed.
	q.Since = places[0].Time.Add(-latestDelivery)
	q.Until = places[len(places)-1].Time
	lives := s.readLives(t, q)
	for at := range lives {
		record.AddLife(&lives[at])
	}
}

// latestDelivery is how long after a finding has closed a timeline still looks for who was told.
const latestDelivery = 24 * time.Hour
