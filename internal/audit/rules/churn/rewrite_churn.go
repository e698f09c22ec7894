package churn

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// RewriteChurn is the rule rewrite-churn.
var RewriteChurn = &audit.Rule{
	ID: "rewrite-churn", Severity: finding.Warning, Threshold: churnThreshold, Window: churnWindow,
	Announced: "one hold after the 3rd write, or after the 6th if it goes back to earlier values",
	Summary:   "An instance or config entry keeps being rewritten to earlier values, or with no real change",
	Explanation: `Fires when an instance or config entry has had 3 writes (the threshold) within the window that achieved nothing: they shuffled the tags, left everything as it was, or put back earlier values. Each such write wakes every watcher of the service, and so reloads proxies and templates.

A rollback or a moving role tag also puts back earlier values. So that kind is info until there are twice as many, or each of four scheduled scans in a row finds one. A write that brings a new value never counts, and neither does the status that Consul writes to gateways and routes.

Example: a script registers web every minute, with its tags in random order. That is a warning at the third shuffle.

Sort the tags in the writer, or leave the registration to one writer.`,
	Requires: watchOrScans, Needs: []evidence.Kind{evidence.History},
	Check: findRewriteChurn, Topic: topic, Worsens: finding.ByRepeats, ValueLabels: [2]string{"before", "after"},
}

// needlessWrites picks the writes that brought no new value in any field.
func needlessWrites(changes []*catalog.Change) repeats {
	type fieldValue struct{ field, value string }
	valueOf := func(field string, v catalog.Value) fieldValue {
		if field == "tags" {
			v = catalog.List(slices.Sorted(slices.Values(v.List)))
		}
		return fieldValue{field, v.String()}
	}
	var needless repeats
	held := map[fieldValue]bool{}
	for _, c := range changes {
		if c.Type != catalog.Changed {
			// What starts afresh goes through its start-up values again.
			clear(held)
			continue
		}
		nothingNew := len(c.Fields) > 0 || !configentry.KindNamed(c.Kind).HasStatus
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
	*history.Timeline
	writes repeats
}

func findRewriteChurn(in *audit.Input) audit.Result {
	var churning []rewritten
	for _, t := range slices.Concat(in.History().Instances, in.History().Entries) {
		own := in.ForTimeline(t)
		if len(t.Changes) < own.Threshold {
			continue
		}
		var open *finding.Finding
		if earlier := openOn(in, t.Key); len(earlier) > 0 {
			open = earlier[0]
		}
		writes := needlessWrites(t.From(own.WindowStart())).latestRun(own, open)
		if len(writes) >= own.Threshold && !writes.areOver(own) {
			churning = append(churning, rewritten{t, writes})
		}
	}
	var result audit.Result
	subjectOf := func(r rewritten) history.Key { return history.Key{ServiceKey: r.ServiceKey, Kind: r.Kind} }
	for _, same := range group.InOrder(churning, subjectOf) {
		result.Add(rewriteFinding(in, same))
	}
	counting{counts: func(c *catalog.Change) bool { return c.Type == catalog.Changed }}.describe(in, &result)
	return result
}

func rewriteFinding(in *audit.Input, same []rewritten) audit.Draft {
	worst := slices.MaxFunc(same, func(a, b rewritten) int { return len(a.writes) - len(b.writes) })
	own := in.ForTimeline(worst.Timeline)
	var timelines []*history.Timeline
	var fields []string
	latest := map[string]catalog.FieldChange{}
	for _, r := range same {
		timelines = append(timelines, r.Timeline)
		for _, c := range r.writes {
			for _, change := range c.Fields {
				if _, known := latest[change.Field]; !known {
					fields = append(fields, change.Field)
				}
				latest[change.Field] = change
			}
		}
	}
	f := audit.AboutTimelines(timelines)
	subject := phrase.Count(len(same), "instance")
	f.Kind = same[0].Kind
	if f.Kind != "" {
		f.Instances = nil
		subject = "the entry"
	}
	chooseField(in, &f, fields)

	often := worst.writes.say()
	if len(same) > 1 {
		often = "(the worst of them " + often + ")"
	}
	last, seen := latest[f.Field]
	f.Expected = last.Before
	f.Actual = last.After
	switch {
	case !seen:
		f.Cause = "writes with no real change"
		f.Message = fmt.Sprintf("%s had writes that left everything as it was, %s", subject, often)
		f.Advice = "Look for a writer that sends null and empty tags or meta in turn, or that writes without comparing first, " +
			"or for two that undo each other. scan --watch shows values that last only a moment."
	case f.Field == "tags" && slices.Equal(slices.Sorted(slices.Values(last.Before.List)), slices.Sorted(slices.Values(last.After.List))):
		f.Cause = "shuffled tags"
		f.Message = fmt.Sprintf("%s had the same tags rewritten in another order %s", subject, often)
		f.Advice = "Sort the tags in the writer: it probably builds them from a map or a set."
	default:
		f.Cause = "two writers fighting"
		f.Message = fmt.Sprintf("%s had %s rewritten to earlier values %s", subject, phrase.Names(fields), often)
		f.Advice = "Find the two writers and leave it to one. If a role tag is moving, look at why the leader keeps changing."
		isFault := goesOn(own, len(worst.writes)) || needlessWrites(worst.Changes).foundByEachScan()
		rate(own, &f, worst.writes, isFault)
		sayCause(&f)
		return f
	}
	// No operation shuffles tags, or writes without a change.
	rate(own, &f, worst.writes, true)
	return f
}

// chooseField picks the field that names the finding. It keeps that of an open finding, since which fields
// are caught changing is partly luck, and the finding's ID should not be.
func chooseField(in *audit.Input, f *audit.Draft, fields []string) {
	open := openOn(in, history.Key{ServiceKey: f.ServiceKey(), Kind: f.Kind})
	if len(fields) > 0 {
		f.Field = fields[0]
	}
	for _, earlier := range open {
		if len(fields) == 0 || slices.Contains(fields, earlier.Field) {
			f.Field = earlier.Field
		}
		f.Replace(earlier)
	}
}

// openOn lists the rule's open findings on a service or config entry, whatever their field.
func openOn(in *audit.Input, subject history.Key) []*finding.Finding {
	var open []*finding.Finding
	for _, earlier := range in.Open {
		if earlier.ServiceKey() == subject.ServiceKey && earlier.Kind == subject.Kind {
			open = append(open, earlier)
		}
	}
	slices.SortFunc(open, finding.Compare)
	return open
}
