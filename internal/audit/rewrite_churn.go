package audit

import (
	"fmt"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

var rewriteChurnRule = Rule{
	ID: rewriteChurnID, Severity: finding.Warning, Basis: OnChanges, Threshold: churnThreshold, Window: churnWindow,
	Summary: "An instance or config entry keeps being rewritten to earlier values, or with no real change",
	Explanation: `Every write wakes each watcher of the service, and so reloads proxies and templates. This rule counts the writes that achieve nothing: those that only shuffle the tags, those that put back earlier values, and those after which nothing differs, such as null against empty tags. The finding names the field and shows the values before and after the last such write. The count is a lower bound.

It stays silent about a write that brings any new value, so deploys and canary promotions do not count. A role tag that moves and moves back, or a deploy that is rolled back and tried again, stays under the default threshold.

Sort the tags in the writer, or leave the registration to one writer.`,
	whole: findRewriteChurn,
}

// needlessWrites picks the writes that brought no new value in any field.
func needlessWrites(changes []*catalog.Change) []*catalog.Change {
	type fieldValue struct{ field, value string }
	valueOf := func(field string, v catalog.Value) fieldValue {
		if field == "tags" {
			v = catalog.List(slices.Sorted(slices.Values(v.List)))
		}
		return fieldValue{field, v.String()}
	}
	var needless []*catalog.Change
	held := map[fieldValue]bool{}
	for _, c := range changes {
		if c.Type != catalog.Changed {
			// What starts afresh goes through its start-up values again.
			clear(held)
			continue
		}
		nothingNew := true
		for _, f := range c.Fields {
			held[valueOf(f.Field, f.Before)] = true
			nothingNew = nothingNew && held[valueOf(f.Field, f.After)]
		}
		if nothingNew {
			needless = append(needless, c)
		}
	}
	return needless
}

type rewritten struct {
	*trail
	writes []*catalog.Change
}

func findRewriteChurn(p *pass, set RuleSettings) []finding.Finding {
	var churning []rewritten
	for _, t := range slices.Concat(p.history().instances, p.history().entries) {
		if len(t.changes) < set.Threshold {
			continue
		}
		if writes := needlessWrites(t.from(p.Now.Add(-set.Window))); len(writes) >= set.Threshold {
			churning = append(churning, rewritten{t, writes})
		}
	}
	var found []finding.Finding
	for _, same := range groupInOrder(churning, func(r rewritten) trailKey { return trailKey{ServiceKey: r.ServiceKey, kind: r.kind} }) {
		found = append(found, p.rewriteFinding(same))
	}
	return found
}

func (p *pass) rewriteFinding(same []rewritten) finding.Finding {
	var writes tally
	var trails []*trail
	var fields []string
	latest := map[string]catalog.FieldChange{}
	for _, r := range same {
		writes.add(r.writes)
		trails = append(trails, r.trail)
		for _, c := range r.writes {
			for _, change := range c.Fields {
				if _, known := latest[change.Field]; !known {
					fields = append(fields, change.Field)
				}
				latest[change.Field] = change
			}
		}
	}
	f := aboutTrails(trails)
	f.Count = writes.count
	subject := counted(len(same), "instance")
	if f.Kind = same[0].kind; f.Kind != "" {
		f.Instances, subject = nil, "the entry"
	}
	f.Field = p.rewrittenField(f, fields)

	last, seen := latest[f.Field]
	f.Expected, f.Actual = last.Before, last.After
	switch {
	case !seen:
		f.Cause = "writes with no real change"
		f.Message = fmt.Sprintf("%s had writes that left everything as it was, %s", subject, writes.say(p.Now))
		f.Advice = "Look for a writer that sends null and empty tags or meta in turn, or that writes without comparing first, or for two that undo each other. scan --watch shows values that last only a moment."
	case f.Field == "tags" && slices.Equal(slices.Sorted(slices.Values(last.Before.List)), slices.Sorted(slices.Values(last.After.List))):
		f.Cause = "shuffled tags"
		f.Message = fmt.Sprintf("%s had the same tags rewritten in another order %s", subject, writes.say(p.Now))
		f.Advice = "Sort the tags in the writer: it probably builds them from a map or a set."
	default:
		f.Cause = "two writers fighting"
		f.Message = fmt.Sprintf("%s had %s rewritten to earlier values %s; likely cause: %s", subject, firstNames(fields), writes.say(p.Now), f.Cause)
		f.Advice = "Find the two writers and leave it to one. If a role tag is moving, look at why the leader keeps changing."
	}
	return f
}

// rewrittenField picks the field that names the finding. It keeps that of an open finding, since which fields
// are caught changing is partly luck, and the finding's ID should not be.
func (p *pass) rewrittenField(f finding.Finding, fields []string) string {
	if len(fields) == 0 {
		for _, open := range p.Memory.Open {
			if open.Rule == rewriteChurnID && open.Scope == f.Scope && open.Kind == f.Kind && open.Service == f.Service {
				f.Field = max(f.Field, open.Field)
			}
		}
		return f.Field
	}
	p.hold(idUnder(rewriteChurnID, f))
	for _, f.Field = range fields {
		if _, open := p.Memory.Open[idUnder(rewriteChurnID, f)]; open {
			return f.Field
		}
	}
	return fields[0]
}
