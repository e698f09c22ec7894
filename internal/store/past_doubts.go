package store

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
	"consul-auditor/internal/snapshot"
)

// maxPending bounds the changes that are listed as perhaps having happened.
const maxPending = 1000

// noteDoubts says in what the catalog may have been other than recorded. The latest one needs no later read to vouch for it.
func (r *pastReader) noteDoubts(latest bool) {
	at := instantOf(r.past.Time)
	gaps := readChanges(r.t, "changes_class", `class > 0 AND class = ? AND at > ?`, classGap, at)
	for _, site := range r.sites {
		scope := site.site().Scope()
		if site.begins > at {
			r.doubt(snapshot.Doubt{Scope: scope, To: site.begins.time(), Unknown: true, Why: "it is left out, as its history begins later"})
			continue
		}
		if latest && r.past.Time.Sub(site.lastRead().time()) <= history.ClockSlack {
			continue
		}
		nextRead := at
		for _, stretch := range r.unwatched(site) {
			r.doubt(stretch)
			if !stretch.From.IsZero() && stretch.From.Before(cmp.Or(r.past.ReadAt, r.past.Time)) {
				r.past.ReadAt = stretch.From
			}
			nextRead = max(nextRead, cmp.Or(instantOf(stretch.To), math.MaxInt64))
		}
		for _, gap := range gaps {
			// One that begins with the next read says nothing of the time before it.
			beganBefore := !gap.Since.IsZero() && instantOf(gap.Since) < nextRead
			reachesBack := instantOf(gap.Time) <= nextRead || beganBefore
			if history.Touches(&gap.Change, scope) && reachesBack {
				r.doubt(snapshot.Doubt{Scope: scope, From: gap.Since, To: gap.Time, Unknown: true, Why: "changes are unknown: " + gap.Why})
			}
		}
		r.notePending(scope, nextRead)
	}
	r.noteFlapping()
	r.past.Doubts = append(r.past.Doubts, snapshot.DoubtsOf(r.past.Coverage)...)
}

func (r *pastReader) doubt(d snapshot.Doubt) { r.past.Doubts = append(r.past.Doubts, d) }

// unwatched gives the stretch between two reads in which the time lies, for the site or for each of its namespaces.
func (r *pastReader) unwatched(site siteHistory) []snapshot.Doubt {
	const covering = ` FROM intervals WHERE history = $history AND datacenter = ?1 AND partition = ?2 AND
		(?3 OR namespaces IN ('null', '[]') OR ?4 IN (SELECT value FROM json_each(namespaces)))`
	at := instantOf(r.past.Time)
	namespaces := site.namespaces()
	if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	var stretches []snapshot.Doubt
	for _, namespace := range namespaces {
		var last, next instant
		r.t.get(`SELECT coalesce((SELECT max(ended)`+covering+` AND began <= ?5), 0),
			coalesce((SELECT min(began)`+covering+` AND began > ?5), 0)`,
			list(site.Datacenter, site.Partition, !site.Enterprise, namespace, at), &last, &next)
		if last >= at {
			continue
		}
		d := snapshot.Doubt{Scope: site.site().Scope(), From: last.time(), To: next.time()}
		d.Namespace = namespace
		d.Why = "Consul was not watched, so this is the catalog as it was last read"
		if last == 0 {
			d.Unknown = true
			d.Why = "not all of it had been read yet"
		}
		stretches = append(stretches, d)
	}
	return stretches
}

// notePending adds the changes that the next read found, and that may have happened by then.
func (r *pastReader) notePending(site catalog.Scope, nextRead instant) {
	at := instantOf(r.past.Time)
	if nextRead == at || nextRead == math.MaxInt64 {
		return
	}
	// A read dates its changes by its end.
	until := nextRead + slack
	names, args := r.ofItsService()
	for _, table := range []string{"changes", "health_changes"} {
		var c catalog.Change
		r.t.each(`SELECT body FROM `+table+` WHERE history = $history AND at > ? AND at <= ?`+names+` AND body ->> 'since' IS NOT NULL ORDER BY at, seq LIMIT ?`,
			slices.Concat(list(at, until), args, list(maxPending)), list(asJSON(&c)), func() {
				if c.Type != catalog.Gap && c.Site() == site && instantOf(c.Since) <= at {
					r.past.Pending = append(r.past.Pending, c)
				}
			})
	}
}

// undoJournal takes the catalog further back than its versions go, as far as the changes tell.
func (r *pastReader) undoJournal() {
	at := instantOf(r.past.Time)
	names, args := r.ofItsService()
	undo := snapshot.NewUndo(r.past)
	var c catalog.Change
	r.t.each(`SELECT body FROM (
			SELECT at, seq, service, body, history FROM changes UNION ALL SELECT at, seq, service, body, history FROM health_changes
		) WHERE history = $history AND at > ? AND at <= ?`+names+` ORDER BY at DESC, seq DESC`, append(list(at, r.at), args...), list(asJSON(&c)), func() {
		undo.Change(&c)
	})
	doubt := undo.Finish()
	doubt.To = r.at.time()
	r.doubt(doubt)
	if r.past.Service != "" {
		r.readNodes()
	}
	// Nothing leads back across a gap.
	const first = `class > 0 AND class = ? AND at > ? AND at <= ? ORDER BY at LIMIT 1`
	for _, gap := range readChanges(r.t, "changes_class", first, classGap, at, r.at) {
		r.doubt(snapshot.Doubt{Scope: gap.Scope, To: gap.Time, Unknown: true, Why: "the changes lead back across a gap: " + gap.Why})
	}
}

// ofItsService gives the further condition on changes, if one service is asked for.
func (r *pastReader) ofItsService() (clause string, args []any) {
	if r.past.Service == "" {
		return "", nil
	}
	return ` AND service = ?`, list(strings.ToLower(r.past.Service))
}
