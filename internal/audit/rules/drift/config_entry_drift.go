package drift

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// ConfigEntryDrift is the rule config-entry-drift.
var ConfigEntryDrift = &audit.Rule{
	ID: "config-entry-drift", Severity: finding.Error, Requires: "specs", Needs: allSpecs,
	Summary: "A config entry differs from its spec",
	Explanation: `Fires when a config entry differs from its spec. A write replaces a whole entry, so a field that only Consul has is drift too. There is one finding for each entry and path, such as Protocol or Sources[web].Action.

Spelling, empty values, what the server fills in, and the order of intention sources, listeners and gateway services are not drift. The order of routes, splits, permissions and failover targets is. If two specs declare the entry, it is compared with the nearer one.

Example: the file says Protocol = "http", and somebody writes tcp to Consul. That is an error on the field Protocol.

Write the entry again, or correct the spec.`,
	Check: findEntryDrift,
}

// findEntryDrift holds each entry, and each source that is declared by itself, against the spec that it is nearest to.
func findEntryDrift(in *audit.Input) audit.Result {
	type part struct {
		entry  *catalog.Entry
		source string
		// What live Nomad wrote does not excuse a difference from a file.
		isLive bool
	}
	type nearestSpec struct {
		want    *spec.Entry
		changes []catalog.FieldChange
	}
	var parts []part
	nearest := map[part]nearestSpec{}
	for _, b := range in.ExpectedEntries {
		for _, entry := range b.Matches {
			changes := match.CompareEntry(b.Want, entry, in.Snapshot.Coverage.Site(entry.Scope))
			p := part{entry, b.Want.OnlySource, b.Want.Origin.IsLive()}
			best, seen := nearest[p]
			if !seen {
				parts = append(parts, p)
			}
			if !seen || len(changes) < len(best.changes) {
				nearest[p] = nearestSpec{b.Want, changes}
			}
		}
	}
	result := audit.Result{Unchecked: unseenEntries(in.Facts)}
	differing := map[catalog.EntryKey][]catalog.FieldChange{}
	for _, p := range parts {
		entry, m := p.entry, nearest[p]
		differing[entry.EntryKey] = append(differing[entry.EntryKey], m.changes...)
		if len(m.changes) == 0 {
			continue
		}
		advice, fix := entryRepair(in.Facts, m.want, entry.Scope)
		for _, change := range m.changes {
			f := aboutEntry(m.want, entry.Scope, entry.Writer)
			f.Field = change.Field
			f.Source = m.want.SourceOf(change.Field)
			f.Expected = change.Before
			f.Actual = change.After
			f.Message = describeEntryChange(change)
			f.Advice = advice + ", or update the spec if Consul is right."
			f.Fix = fix
			result.Add(f)
		}
	}
	// A path is not right while a path around it or within it differs.
	for _, open := range in.Open {
		for _, change := range differing[catalog.EntryKey{Scope: open.Scope, Kind: open.Kind, Name: open.Service}] {
			if configentry.Within(open.Field, change.Field) || configentry.Within(change.Field, open.Field) {
				result.NotChecked(open, "the entry now differs at "+change.Field)
			}
		}
	}
	return result
}

func describeEntryChange(change catalog.FieldChange) string {
	if change.Before.Kind == catalog.AbsentValue || change.After.Kind == catalog.AbsentValue {
		return describeDifference(&match.Difference{Field: change.Field, Expected: change.Before, Actual: change.After})
	}
	return change.Field + " differs"
}
