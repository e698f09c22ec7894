package engine

import (
	"context"
	"maps"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
)

// recallSensitiveFields takes the fields that any audit's specs have ever marked.
func (e *Engine) recallSensitiveFields(ctx context.Context) {
	if e.storage.store == nil {
		return
	}
	// A file that cannot be read fails the commit too, which says so.
	fields, _ := e.storage.store.SensitiveFields(context.WithoutCancel(ctx))
	e.config.Secrets.Add(secret.Marks{Fields: fields})
}

// updateMasker takes what the sets mark as sensitive. What the engine remembers was masked under fewer marks, if any is new.
func (e *Engine) updateMasker(sets ...*spec.Set) (isNew bool) {
	for _, set := range sets {
		e.config.Secrets.Add(secret.Marks{Values: set.Secrets, Fields: set.SecretFields})
	}
	m := e.config.Secrets.Masker()
	if m == e.masker {
		return false
	}
	e.masker = m
	r := &e.recorder
	for _, changes := range []*[]catalog.Change{&r.Changes, &r.Unsaved, &r.HealthChanges, &r.UnsavedHealth} {
		*changes = m.Changes(*changes)
	}
	e.editFindings(m.Finding)
	return true
}

// maskOwners covers up the names of teams whose key has become that of a credential.
func (e *Engine) maskOwners() {
	masked := map[string]string{}
	mask := func(name string) string {
		if _, isJudged := masked[name]; !isJudged {
			masked[name] = name
			if e.owners.Hides(name) {
				masked[name] = e.masker.Hide(name)
			}
		}
		return masked[name]
	}
	e.editFindings(func(f finding.Finding) finding.Finding { return f.WithOwners(mask) })
	e.recent.Edit(func(f finding.Finding) finding.Finding { return f.WithOwners(mask) })
	e.dispatcher.ReplaceOwners(mask)
}

func (e *Engine) editFindings(edit func(finding.Finding) finding.Finding) {
	for _, findings := range []*map[string]*finding.Finding{&e.state.Open, &e.state.Pending} {
		*findings = maps.Clone(*findings)
		for id, f := range *findings {
			(*findings)[id] = new(edit(*f))
		}
	}
	if unsaved := e.storage.unsaved; unsaved != nil {
		unsaved.Pending = e.state.Pending
		unsaved.Events = slices.Clone(unsaved.Events)
		for at, event := range unsaved.Events {
			unsaved.Events[at] = lifecycle.Event{Type: event.Type, Finding: new(edit(*event.Finding))}
		}
	}
}

// maskReport masks what the lifecycle adds to an outcome's report. Findings may have closed before a mark was known.
func (e *Engine) maskReport(r *finding.Result) *finding.Result {
	r.Notices = e.masker.Texts(r.Notices)
	for _, closed := range []*[]finding.Finding{&r.Resolved, &r.Dropped} {
		*closed = slices.Clone(*closed)
		for at, f := range *closed {
			(*closed)[at] = e.masker.Finding(f)
		}
	}
	return r
}

// rawIDs holds, by its masked form, each remembered instance ID that the catalog or a spec still has.
// The past and the open findings are masked, and rules must be able to tell which instance they mean.
type rawIDs map[string]string

func (e *Engine) findRawIDs(snapshot *catalog.Snapshot, sets ...*spec.Set) rawIDs {
	nodes := e.nodesWithMaskedIDs()
	if len(nodes) == 0 {
		return nil
	}
	ids := rawIDs{}
	note := func(id string) {
		if masked := e.masker.ID(id); masked != id {
			ids[masked] = id
		}
	}
	for _, instances := range snapshot.Services {
		for _, i := range instances {
			if nodes[i.Node] || nodes[""] {
				note(i.ID)
			}
		}
	}
	for _, set := range sets {
		for _, service := range set.Services {
			if service.ID != nil {
				note(service.ID.String())
			}
		}
	}
	return ids
}

func (e *Engine) nodesWithMaskedIDs() map[string]bool {
	nodes := map[string]bool{}
	note := func(node, id string) {
		if secret.HoldsMask(id) {
			nodes[node] = true
		}
	}
	for _, changes := range [][]catalog.Change{e.recorder.Changes, e.recorder.HealthChanges} {
		for at := range changes {
			note(changes[at].Node, changes[at].ID)
		}
	}
	for key := range e.recorder.Critical {
		note(key.Node, key.ID)
	}
	for _, f := range e.state.Open {
		for _, i := range f.Instances {
			note(i.Node, i.ID)
		}
	}
	return nodes
}

func (ids rawIDs) of(id string) string {
	if raw, known := ids[id]; known {
		return raw
	}
	return id
}

func (ids rawIDs) inPast(past *history.Past) *history.Past {
	if len(ids) == 0 {
		return past
	}
	raw := *past
	raw.Changes = ids.inChanges(past.Changes)
	raw.HealthChanges = ids.inChanges(past.HealthChanges)
	return &raw
}

func (ids rawIDs) inChanges(changes []catalog.Change) []catalog.Change {
	raw := slices.Clone(changes)
	for at := range raw {
		raw[at].ID = ids.of(raw[at].ID)
	}
	return raw
}

func (ids rawIDs) inCritical(critical history.CriticalSince) history.CriticalSince {
	if len(ids) == 0 {
		return critical
	}
	return critical.WithIDs(ids.of)
}

func (ids rawIDs) inFindings(open map[string]*finding.Finding) map[string]*finding.Finding {
	if len(ids) == 0 {
		return open
	}
	raw := make(map[string]*finding.Finding, len(open))
	for id, masked := range open {
		f := *masked
		f.Instances = slices.Clone(f.Instances)
		for at := range f.Instances {
			f.Instances[at].ID = ids.of(f.Instances[at].ID)
		}
		raw[id] = &f
	}
	return raw
}
