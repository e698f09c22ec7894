// Package mesh holds the rules on the service mesh: its config entries, and where its traffic goes.
package mesh

import (
	"cmp"
	"maps"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// UnexpectedConfigEntry is the rule unexpected-config-entry.
var UnexpectedConfigEntry = &audit.Rule{
	ID: "unexpected-config-entry", Severity: finding.Info, Requires: "specs",
	Needs:   []evidence.Kind{evidence.Specs, evidence.Nomad, evidence.Kubernetes},
	Summary: "No spec declares a config entry",
	Explanation: `Fires for each config entry that no spec declares, and shows what it holds. Where specs declare single sources of some intentions, it fires for each of the other sources. It is a warning if a spec file or the config sets exhaustive. Once any spec declares intentions, an undeclared one that allows traffic from * or to * is an error.

It leaves out the entries of consul-k8s, and those of the gateways that Nomad runs. With --kubernetes, it does report an entry of consul-k8s whose resource is gone. That is a warning for intentions that allow traffic, and where Consul refuses the deletion. It does not run without specs, or while one cannot be read.

Example: your specs declare some intentions, and somebody allows * to reach db by hand. That is an error.

Delete the entry, or adopt it with auditor init --config-entries FOLDER.`,
	Check: findUnexpectedEntries, InPlan: finding.PlanRemove,
}

func findUnexpectedEntries(in *audit.Input) audit.Result {
	var result audit.Result
	// A spec that could not be read may be the one that declares it.
	if !in.HasSpecs() || !in.SpecsWhole {
		for _, open := range in.Open {
			result.NotChecked(open, "no whole set of specs was read")
		}
		return result
	}
	declared := map[*catalog.Entry][]*spec.Entry{}
	for _, b := range in.ExpectedEntries {
		for _, entry := range b.Matches {
			declared[entry] = append(declared[entry], b.Want)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(in.Snapshot.Entries), catalog.EntryKey.Compare) {
		entry := in.Snapshot.Entries[key]
		switch {
		case !in.Snapshot.Coverage.Read(key.Scope):
		case len(declared[entry]) > 0:
			result.Add(unexpectedSources(in, entry, declared[entry])...)
		case entry.Writer == catalog.WriterK8s && in.Workload.Cluster() != nil:
			judgeControllerEntry(in, entry, &result)
		case configentry.Owner(entry, in.Snapshot) == "" && !isOfNomadJob(in.Facts, entry):
			result.Add(unexpectedEntry(in, entry))
		}
	}
	for _, open := range in.Open {
		entry := in.Snapshot.Entries[catalog.EntryKey{Scope: open.Scope, Kind: open.Kind, Name: open.Service}]
		if entry != nil && open.Field != "" && len(declared[entry]) == 0 {
			result.Drop(open, "no spec declares any of the entry now")
		}
	}
	for _, site := range in.Snapshot.Coverage.Sites {
		if site.Readable() && site.EntriesWhy != "" {
			result.Note("undeclared config entries in "+site.Label(), site.EntriesWhy)
		}
	}
	return result
}

// isOfNomadJob reports the entry of a gateway that a job declares. The gateway need not be running.
func isOfNomadJob(facts *audit.Facts, entry *catalog.Entry) bool {
	isGateway := entry.Kind == configentry.IngressGateway || entry.Kind == configentry.TerminatingGateway
	return isGateway && slices.ContainsFunc(facts.Specs.Services, func(want *spec.Service) bool {
		return want.Job != nil && !want.Name.Vacuous() && want.Name.Match(cmp.Or(entry.WrittenName, entry.Name))
	})
}

var declaresIntentions = audit.Shared(func(facts *audit.Facts) bool {
	return slices.ContainsFunc(facts.Specs.Entries, func(want *spec.Entry) bool { return want.Kind == configentry.Intentions })
})

func unexpectedEntry(in *audit.Input, entry *catalog.Entry) audit.Draft {
	allowsWildcard := entry.Kind == configentry.Intentions &&
		slices.ContainsFunc(configentry.Sources(entry, nil, true), func(s configentry.Source) bool { return s.AllowsWildcard })
	f := aboutUnexpected(in, entry, "no spec declares this config entry", allowsWildcard)
	f.Actual = catalog.Text(string(entry.Body))
	f.Advice = "Add it to the specs (auditor init --config-entries writes it as a file), or delete it with consul config delete."
	return f
}

// unexpectedSources leaves an entry that a spec declares whole to the rule on drift.
func unexpectedSources(in *audit.Input, entry *catalog.Entry, wanted []*spec.Entry) []audit.Draft {
	var parts []*catalog.Entry
	for _, want := range wanted {
		if want.OnlySource == "" {
			return nil
		}
		parts = append(parts, want.Entry)
	}
	var drafts []audit.Draft
	for _, source := range configentry.Sources(entry, parts, in.Snapshot.Coverage.Site(entry.Scope).Enterprise) {
		f := aboutUnexpected(in, entry, "no spec declares this source of the intentions", source.AllowsWildcard)
		f.Field = source.Field
		f.Actual = catalog.Text(source.JSON)
		f.Advice = "Add it to the specs, or delete it with consul intention delete."
		drafts = append(drafts, f)
	}
	return drafts
}

func aboutUnexpected(in *audit.Input, entry *catalog.Entry, message string, allowsWildcard bool) audit.Draft {
	f := audit.Draft{Finding: finding.Finding{
		Scope: entry.Scope, Kind: entry.Kind, Service: entry.Name, Count: 1, Writer: entry.Writer, Message: message,
	}}
	if allowsWildcard {
		f.Message += ", and it allows traffic from or to every service"
	}
	switch {
	case in.For(f.Finding).Severity != 0:
	case allowsWildcard && declaresIntentions(in.Facts):
		f.Severity = finding.Error
	case in.Specs.Exhaustive || in.Exhaustive:
		f.Severity = finding.Warning
	}
	f.RestsOn(in.SpecSource())
	return f
}
