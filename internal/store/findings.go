package store

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/finding"
)

// auditState is what the file holds of one audit.
type auditState struct {
	lastRun instant
	open    map[string]life
	jobs    map[string]bool
}

// life is a row of the findings table. Its body has no status and no times.
type life struct {
	body                            finding.Finding
	firstSeen, lastSeen, resolvedAt instant
}

const lifeColumns = `body, first_seen, last_seen, resolved_at`

func (l *life) columns() []any {
	return list(asJSON(&l.body), &l.firstSeen, &l.lastSeen, &l.resolvedAt)
}

func lifeOf(f finding.Finding) life {
	firstSeen := instantOf(f.FirstSeen)
	f.Status, f.FirstSeen, f.LastSeen, f.ResolvedAt = "", time.Time{}, time.Time{}, time.Time{}
	return life{body: f, firstSeen: firstSeen}
}

func (l *life) finding(lastRun instant) finding.Finding {
	f := l.body
	f.Status, f.FirstSeen, f.LastSeen = finding.Ongoing, l.firstSeen.time(), cmp.Or(l.lastSeen, lastRun).time()
	if l.resolvedAt != 0 {
		f.Status, f.ResolvedAt = finding.Resolved, l.resolvedAt.time()
	}
	return f
}

func (s *Store) audit(t *tx, audit string) (*auditState, error) {
	if state := s.cache.audits[audit]; state != nil {
		return state, nil
	}
	state := &auditState{open: map[string]life{}, jobs: map[string]bool{}}
	s.cache.audits = map[string]*auditState{audit: state}
	var l life
	var job string
	return state, cmp.Or(
		t.each(`SELECT last_run FROM audits WHERE audit = ?`, list(audit), list(&state.lastRun), func() {}),
		t.each(`SELECT `+lifeColumns+` FROM findings WHERE audit = ? AND resolved_at = 0`, list(audit), l.columns(),
			func() { state.open[l.body.ID] = l }),
		t.each(`SELECT job FROM jobs WHERE audit = ?`, list(audit), list(&job), func() { state.jobs[job] = true }),
	)
}

func (s *Store) saveAudit(t *tx, run *Run) error {
	state, err := s.audit(t, run.Audit)
	if err != nil {
		return err
	}
	for _, job := range run.Jobs {
		if state.jobs[job] {
			continue
		}
		state.jobs[job] = true
		if err := t.exec(`INSERT INTO jobs VALUES (?, ?)`, run.Audit, job); err != nil {
			return err
		}
	}
	if run.Result == nil {
		return nil
	}
	now := instantOf(run.time())
	for _, l := range state.advance(run.Result, now) {
		// The row of the open life is replaced, also by its resolved form.
		err := cmp.Or(
			t.exec(`DELETE FROM findings WHERE audit = ? AND id = ? AND resolved_at = 0`, run.Audit, l.body.ID),
			t.exec(`INSERT INTO findings (audit, id, service, `+lifeColumns+`) VALUES (?, ?, ?, ?, ?, ?, ?)`,
				append(list(run.Audit, l.body.ID, strings.ToLower(l.body.Service)), l.columns()...)...))
		if err != nil {
			return err
		}
	}
	return t.exec(`INSERT OR REPLACE INTO audits VALUES (?, ?)`, run.Audit, state.lastRun)
}

// advance takes in a result, and returns the rows that it changes.
func (a *auditState) advance(r *finding.Result, now instant) []life {
	var changed []life
	found := make(map[string]bool, len(r.Findings)+len(r.Waived))
	for _, findings := range [][]finding.Finding{r.Findings, r.Waived} {
		for _, f := range findings {
			found[f.ID] = true
			if l := lifeOf(f); !reflect.DeepEqual(l, a.open[f.ID]) {
				a.open[f.ID], changed = l, append(changed, l)
			}
			if !f.LastSeen.IsZero() {
				now = instantOf(f.LastSeen)
			}
		}
	}
	for _, f := range r.Resolved {
		if l, open := a.open[f.ID]; open && !found[f.ID] {
			l.lastSeen, l.resolvedAt = cmp.Or(l.lastSeen, a.lastRun), cmp.Or(instantOf(f.ResolvedAt), now)
			changed = append(changed, l)
			delete(a.open, f.ID)
		}
	}
	for id, l := range a.open {
		if !found[id] && l.lastSeen == 0 {
			l.lastSeen = a.lastRun
			a.open[id], changed = l, append(changed, l)
		}
	}
	a.lastRun = now
	return changed
}

// Findings gives the lives of the findings that were open at some time in the query's range: the newest
// Limit, oldest first. One that several audits saw at once is given once.
func (s *Store) Findings(ctx context.Context, q Query) ([]finding.Finding, error) {
	since, until := q.span()
	query := `SELECT ` + lifeColumns + `, last_run FROM findings JOIN audits USING (audit)
		WHERE first_seen <= ? AND (resolved_at = 0 OR resolved_at >= ?)`
	args := list(until, since)
	if q.Service != "" {
		query, args = query+` AND service = ?`, append(args, strings.ToLower(q.Service))
	}
	var lives []finding.Finding
	err := s.read(ctx, func(t *tx) error {
		var l life
		var lastRun instant
		latest := map[string]int{}
		return t.each(query+` ORDER BY first_seen, id`, args, append(l.columns(), &lastRun), func() {
			f := l.finding(lastRun)
			switch at, known := latest[f.ID]; {
			case q.Node != "" && !touches(&f, q.Node):
			case !known || lives[at].Status == finding.Resolved && !lives[at].ResolvedAt.After(f.FirstSeen):
				latest[f.ID], lives = len(lives), append(lives, f)
			case lastNews(&f).After(lastNews(&lives[at])):
				f.FirstSeen = lives[at].FirstSeen
				lives[at] = f
			}
		})
	})
	if q.Limit > 0 {
		lives = lives[max(0, len(lives)-q.Limit):]
	}
	return lives, err
}

func lastNews(f *finding.Finding) time.Time { return cmp.Or(f.ResolvedAt, f.LastSeen) }

func touches(f *finding.Finding, node string) bool {
	return strings.EqualFold(f.Node, node) ||
		slices.ContainsFunc(f.Instances, func(i finding.Instance) bool { return strings.EqualFold(i.Node, node) })
}
