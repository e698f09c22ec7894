package engine

import (
	"context"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/wait"
)

const (
	// recheckRounds bounds the reading again: what one round shows may bring up something else.
	recheckRounds = 3
	// schedulerLag is waited out first: Consul and a scheduler hear of a start or stop at different moments.
	schedulerLag = time.Second
	// verifyPeriod is how often a service that ACLs may hide is read by name.
	verifyPeriod = time.Minute
)

// transition names an event that is not believed on one read.
type transition struct {
	id       string
	event    lifecycle.EventType
	severity finding.Severity
}

func transitionOf(e lifecycle.Event) transition {
	return transition{e.Finding.ID, e.Type, e.Finding.Severity}
}

// recheck reads again what the evaluation has put off for the first time, and reports whether there was anything.
func (e *Engine) recheck(ctx context.Context, next *evaluation, patience time.Duration) bool {
	isRechecked := func(event lifecycle.Event) bool { return !e.rechecked[transitionOf(event)].IsZero() }
	events := slices.DeleteFunc(slices.Clone(next.update.Unconfirmed), isRechecked)
	reads := catalog.Recheck{Services: e.servicesToVerify(next.outcome.Verify)}
	if len(events) == 0 && reads.IsEmpty() {
		return false
	}
	var findings []*finding.Finding
	for _, event := range events {
		f := event.Finding
		e.config.Log.Debug("reading again", "why", "a finding is about to be "+string(event.Type), "id", f.ID, "rule", f.Rule, "subject", f.Subject())
		findings = append(findings, f)
		if event.Type != lifecycle.Dropped {
			reads.Add(e.auditor.Recheck(f))
		}
	}
	if len(e.answeringSchedulers()) > 0 {
		_ = wait.Sleep(ctx, schedulerLag)
	}
	e.config.Catalog.Confirm(ctx, reads)
	if len(events) == 0 || ctx.Err() != nil {
		return true
	}
	confirmedAt := time.Now()
	for _, event := range events {
		e.rechecked[transitionOf(event)] = confirmedAt
	}
	e.refreshSources(ctx, patience, findings)
	return true
}

func (e *Engine) servicesToVerify(candidates []catalog.ServiceKey) []catalog.ServiceKey {
	maps.DeleteFunc(e.verified, func(_ catalog.ServiceKey, at time.Time) bool { return time.Since(at) > verifyPeriod })
	var keys []catalog.ServiceKey
	for _, key := range candidates {
		if e.verified[key].IsZero() && !e.snapshot.Coverage.SeesAll(key.Scope) {
			e.config.Log.Debug("reading again", "why", "ACLs may hide it", "service", key.Name)
			e.verified[key] = time.Now()
			keys = append(keys, key)
		}
	}
	return keys
}

// refreshSources reads the expectations again, and any other source only if one of the findings rests on it.
func (e *Engine) refreshSources(ctx context.Context, patience time.Duration, findings []*finding.Finding) {
	feeds := e.expectations()
	for kind, observation := range e.observations() {
		if slices.ContainsFunc(findings, func(f *finding.Finding) bool { return evidence.RestsOn(f, kind) }) {
			feeds = append(feeds, observation)
		}
	}
	refreshAll(ctx, patience, feeds)
}

// expectations gives the feeds that say what should be. It leaves out a scheduler that has just failed: nothing is believed of it anyway.
func (e *Engine) expectations() []feed {
	feeds := e.answeringSchedulers()
	if e.specs != nil {
		feeds = append(feeds, e.specs)
	}
	return feeds
}

func (e *Engine) answeringSchedulers() (answering []feed) {
	for _, scheduler := range e.schedulers {
		if scheduler.answer().err == nil {
			answering = append(answering, scheduler)
		}
	}
	return answering
}

// isConfirmed reports whether everything that an event rests on has been read since it came up.
// It asks a source again whose answer is older.
func (e *Engine) isConfirmed(event lifecycle.Event) bool {
	at := e.rechecked[transitionOf(event)]
	if at.IsZero() {
		return false
	}
	for kind, f := range e.feeds {
		if evidence.RestsOn(event.Finding, kind) && !f.catchesUpTo(at) {
			return false
		}
	}
	return true
}

// forgetRechecks keeps the second reads of these events only. Another that comes up again needs a new one.
func (e *Engine) forgetRechecks(except []lifecycle.Event) {
	kept := map[transition]time.Time{}
	for _, event := range except {
		if t := transitionOf(event); !e.rechecked[t].IsZero() {
			kept[t] = e.rechecked[t]
		}
	}
	e.rechecked = kept
}

// noteUnconfirmed tells the report of what is left to a later step. What was about to open is among its pending findings.
func noteUnconfirmed(ctx context.Context, u *lifecycle.Update) {
	if len(u.Unconfirmed) == 0 {
		return
	}
	what := phrase.Count(len(u.Unconfirmed), "change") + " in the findings"
	if ctx.Err() != nil {
		u.Report.Fail(what, "the run was interrupted before a second read")
	} else {
		u.Report.Unchecked = append(u.Report.Unchecked, finding.Unchecked{What: what, Why: "not yet confirmed by a second read"})
	}
}
