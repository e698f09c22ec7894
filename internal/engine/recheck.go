package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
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

// transition is a change in a finding's life that is not believed on one read, as a snapshot is not atomic.
type transition struct {
	id       string
	event    lifecycle.EventType
	severity finding.Severity
	// instances is set where a pause must be outlasted, by the same instances.
	instances string
}

// transitions lists those that an evaluation would make. Info is spared: it fails nothing and pages nobody,
// and there may be one for every service.
func (e *Engine) transitions(next *evaluation) map[transition]*finding.Finding {
	transitions := map[transition]*finding.Finding{}
	for _, event := range next.update.Events {
		f := event.Finding
		rises := event.Type == lifecycle.Opened || event.Type == lifecycle.Worsened || event.Type == lifecycle.Surfaced
		matters := rises && f.IsActive() && f.Status == finding.StatusOngoing || event.Closes() && f.Listed
		if matters && !f.IsAlarm() && f.Severity >= e.config.RecheckFrom {
			transitions[transition{f.ID, event.Type, f.Severity, pausingInstances(event)}] = f
		}
	}
	return transitions
}

// recheck reads again what the evaluation's new transitions rest on, and reports whether there was anything.
func (e *Engine) recheck(ctx context.Context, next *evaluation, patience time.Duration) bool {
	transitions := e.transitions(next)
	maps.DeleteFunc(e.rechecked, func(t transition, _ time.Time) bool { return transitions[t] == nil })
	maps.DeleteFunc(transitions, func(t transition, _ *finding.Finding) bool { return !e.rechecked[t].IsZero() })
	e.outlastPauses(ctx, transitions, patience)

	reads := catalog.Recheck{Services: e.servicesToVerify(next.outcome.Verify)}
	if len(transitions) == 0 && reads.IsEmpty() {
		return false
	}
	for t, f := range transitions {
		e.config.Log.Debug("reading again", "why", "a finding is about to be "+string(t.event), "id", f.ID, "rule", f.Rule, "subject", f.Subject())
		if t.event != lifecycle.Dropped {
			reads.Add(e.auditor.Recheck(f))
		}
	}
	if len(e.answeringSchedulers()) > 0 {
		_ = wait.Sleep(ctx, schedulerLag)
	}
	e.config.Catalog.Confirm(ctx, reads)
	if len(transitions) == 0 || ctx.Err() != nil {
		return true
	}
	if e.rechecked == nil {
		e.rechecked = map[transition]time.Time{}
	}
	confirmedAt := time.Now()
	for t := range transitions {
		e.rechecked[t] = confirmedAt
	}
	e.refreshSources(ctx, patience, slices.Collect(maps.Values(transitions)))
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

// refreshSources reads the expectations again, and asks agents again only if one of the findings rests on them.
func (e *Engine) refreshSources(ctx context.Context, patience time.Duration, findings []*finding.Finding) {
	var work sync.WaitGroup
	sources := e.sources()
	for _, kind := range []evidence.Kind{evidence.Members, evidence.AgentStates} {
		if slices.ContainsFunc(findings, func(f *finding.Finding) bool { return evidence.RestsOn(f, kind) }) {
			work.Go(func() { sources[kind].refresh(ctx, patience) })
		}
	}
	e.refreshExpectations(ctx, patience)
	work.Wait()
}

// refreshExpectations does not ask a scheduler again that has just failed: nothing is believed of it anyway.
func (e *Engine) refreshExpectations(ctx context.Context, patience time.Duration) {
	refreshAll(ctx, patience, append(e.answeringSchedulers(), e.specs)...)
}

func (e *Engine) answeringSchedulers() []*poller[spec.Set] {
	hasFailed := func(p *poller[spec.Set]) bool { return p == nil || p.answer().err != nil }
	return slices.DeleteFunc([]*poller[spec.Set]{e.nomad, e.kubernetes}, hasFailed)
}

// isConfirmed reports whether everything that a transition rests on has been read since it came up.
func (e *Engine) isConfirmed(t transition, f *finding.Finding) bool {
	at := e.rechecked[t]
	if at.IsZero() {
		return false
	}
	for kind, source := range e.sources() {
		if evidence.RestsOn(f, kind) && source.isOlderThan(at) {
			source.start()
			return false
		}
	}
	return true
}

// withholdUnconfirmed leaves to a later step the transitions that could not be confirmed in this one.
func (e *Engine) withholdUnconfirmed(ctx context.Context, next *evaluation) {
	transitions := e.transitions(next)
	withheld := map[string]bool{}
	for t, f := range transitions {
		if !e.isConfirmed(t, f) {
			withheld[f.ID] = true
		}
	}
	maps.DeleteFunc(e.rechecked, func(t transition, _ time.Time) bool { return !withheld[t.id] })
	if len(withheld) == 0 {
		return
	}
	outcome := next.outcome
	// The effects of a cause that is withheld would otherwise open in its place.
	for _, f := range next.update.Open {
		if withheld[f.ExplainedBy] && e.state.Open[f.ID] == nil {
			withheld[f.ID] = true
		}
	}
	outcome.Found = slices.DeleteFunc(outcome.Found, func(f finding.Found) bool { return withheld[f.ID] })
	for id := range withheld {
		outcome.Verdicts[id] = finding.Verdict{Decision: finding.Unconfirmed}
	}
	what := phrase.Count(len(withheld), "change") + " in the findings"
	if ctx.Err() != nil {
		outcome.Report.Fail(what, "the run was interrupted before a second read")
	} else {
		outcome.Report.Unchecked = append(outcome.Report.Unchecked, finding.Unchecked{What: what, Why: "not yet confirmed by a second read"})
	}
	next.update = e.stepLifecycle(outcome)
	e.unconfirmed = true
}
