package store

import (
	"cmp"
	"context"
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

// findingConditions select all the findings that the query does, whatever their times, instances, nodes and teams.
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
	return where
}

// findingNames is what the index findings_names holds: a finding's nodes, instances and teams, as JSON.
const findingNames = `lower(json_extract(body, '$.node', '$.instances', '$.owner', '$.owners', '$.affected'))`

// mentioning gives a query for the row IDs of the findings that name the query's instance, team and one of its nodes,
// or "" if it has none of those. A few others may be among them.
func mentioning(q Query) (query string, args []any) {
	where := &conditions{}
	mentionsOneOf := func(names ...string) {
		var tests []string
		var quoted []any
		for _, name := range lowered(names) {
			test := `instr(` + findingNames + `, ?)`
			if !isASCII(name) {
				test = `instr(lowered(` + findingNames + `), ?)`
			}
			tests = append(tests, test)
			quoted = append(quoted, asJSON(&name))
		}
		where.add("", `(`+strings.Join(tests, ` OR `)+`)`, quoted...)
	}
	if q.Instance != "" {
		mentionsOneOf(q.Instance)
	}
	if len(q.Nodes) > 0 {
		mentionsOneOf(q.Nodes...)
	}
	if q.Team != nil {
		mentionsOneOf(q.Team.Name)
	}
	if len(where.clauses) == 0 {
		return "", nil
	}
	return `SELECT rowid FROM findings INDEXED BY findings_names WHERE ` + where.String(), where.args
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

// firstTurns gives the places of the findings' turns in reading order, up to the query's limit and one more.
func (s *Store) firstTurns(t *tx, q Query) []timeline.Place {
	since, until := spanOf(q)
	beyond, order := readingOrder(q)
	var with string
	var selects []string
	mentioned, args := mentioning(q)
	if mentioned != "" {
		with = `WITH mentioned AS MATERIALIZED (` + mentioned + `) `
	}
	for _, turn := range []struct{ time, from string }{
		{"first_seen", fromFindings},
		{"closed_at", fromFindings},
		{"at", ` FROM told JOIN findings ON id = finding AND findings.audit = told.audit JOIN audits ON audits.audit = told.audit`},
	} {
		where := s.findingConditions(q)
		if mentioned != "" {
			where.add("", `+findings.rowid IN mentioned`)
		}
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
	t.each(with+strings.Join(selects, ` UNION `)+` ORDER BY 1 `+order+`, 2 `+order+` LIMIT ?`, append(args, rowLimit(q)), list(&at, &id), func() {
		places = append(places, timeline.Place{Time: at.time(), Rank: timeline.RankFinding, Key: id})
	})
	return places
}

// addLives first finds the findings with a turn within the limit, so that no other is decoded.
func (s *Store) addLives(t *tx, record *timeline.Record) {
	q := record.Query
	if isPage := q.FindingLimit > 0; isPage {
		q = record.WithinReach()
		q.Limit = q.FindingLimit
	}
	places := s.firstTurns(t, q)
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

// addSilences takes those that name what the query selects, or that have covered one of its findings.
func (s *Store) addSilences(t *tx, record *timeline.Record) {
	q := record.Query
	silences := s.visibleSilences(t, q)
	covering := map[string]bool{}
	mentioned, args := mentioning(q)
	if isNarrow := q.Service != "" || mentioned != ""; isNarrow && len(silences) > 0 {
		where := s.findingConditions(q)
		if mentioned != "" {
			where.add("", `findings.rowid IN (`+mentioned+`)`, args...)
		}
		var row findingRow
		t.each(`SELECT `+findingColumns+fromFindings+` WHERE `+where.String()+` AND instr(tracking, '"silences"')`, where.args, row.columns(), func() {
			f := row.finding()
			for _, id := range f.Silences {
				covering[id] = covering[id] || q.SelectsFinding(&f)
			}
		})
	}
	record.AddSilences(silences, covering, time.Now())
}
