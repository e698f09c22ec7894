package drift

import (
	"fmt"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// NamespaceDrift is the rule namespace-drift.
var NamespaceDrift = &audit.Rule{
	ID: "namespace-drift", Severity: finding.Error, Requires: "specs", Needs: allSpecs,
	Summary: "Expected in one namespace or partition, and found in another",
	Explanation: `Fires when a service or config entry is absent from the namespace or partition that its spec names, and is present in another. It also fires on Community Edition, where writers ignore a spec's namespace.

Example: a job asks for the Consul namespace shop, and its service is in default. That is one error, and not one missing and one unexpected service.

Register it in the right place, or correct the spec. On Community Edition, take the namespace out of the spec.`,
	Check: findMisplaced, Recheck: recheckAnywhere, Source: audit.DeclaresItElsewhere,
}

func findMisplaced(in *audit.Input) audit.Result {
	result := audit.Result{Unchecked: unseenEntries(in.Facts)}
	misplaced := map[string]bool{}
	for _, b := range in.ExpectedServices {
		if b.WrongNamespace {
			misplaced[b.Want.Name.String()] = true
		}
	}
	for _, b := range in.ExpectedServices {
		// A sidecar goes wherever its service goes.
		followsItsService := b.Want.Parent != nil && misplaced[b.Want.Parent.String()]
		if !b.WrongNamespace || followsItsService {
			continue
		}
		for _, slot := range b.Slots {
			if len(slot.Instances) > 0 {
				result.Add(misplacedService(in, b.Want, slot.Instances))
			}
		}
	}
	for _, b := range in.ExpectedEntries {
		if !b.WrongNamespace {
			continue
		}
		for _, entry := range b.Matches {
			result.Add(misplacedEntry(in, b.Want, entry))
		}
	}
	return result
}

// compareScopes sets the field in which a finding's scope is not the wanted one.
func compareScopes(f *audit.Draft, want catalog.Scope) {
	if want.Partition != "" && want.Partition != f.Partition {
		f.Field = "partition"
		f.Expected = catalog.Text(want.Partition)
		f.Actual = catalog.Text(f.Partition)
		return
	}
	f.Field = "namespace"
	f.Expected = catalog.Text(want.Namespace)
	f.Actual = catalog.Text(f.Namespace)
}

func misplacedService(in *audit.Input, want *spec.Service, instances []*catalog.Instance) audit.Draft {
	f := in.About(instances...)
	compareScopes(&f, want.Scope)
	f.Source = want.SourceOf(f.Field)
	f.Message = fmt.Sprintf("expected in %s %q and found in %q", f.Field, f.Expected.Text, f.Actual.Text)
	f.Advice = fmt.Sprintf("Register it in the right %s (a token without one writes to its own), or update the spec.", f.Field)
	if !in.Snapshot.Coverage.Site(f.Scope).Enterprise {
		f.Advice = fmt.Sprintf("This Consul has no %ss, so the spec's was ignored. Take it out of the spec, or use Consul Enterprise.", f.Field)
	}
	return f
}

func misplacedEntry(in *audit.Input, want *spec.Entry, entry *catalog.Entry) audit.Draft {
	f := aboutEntry(want, entry.Scope, entry.Writer)
	compareScopes(&f, want.Scope)
	f.Message = "the config entry is in another " + f.Field + " than expected"
	f.Advice = fmt.Sprintf("Write it in the right %s and delete this one, or update the spec.", f.Field)
	if !in.Snapshot.Coverage.Site(f.Scope).Enterprise {
		f.Advice = fmt.Sprintf("This Consul has no %ss. Take the %[1]s out of the spec or the auditor's config, or use Consul Enterprise.", f.Field)
	}
	return f
}
