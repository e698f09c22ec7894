// Package drift holds the rules that compare the catalog with the specs.
package drift

import (
	"fmt"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// allSpecs is what every rule here needs: the files, live Nomad and live Kubernetes may declare the same thing.
var allSpecs = []evidence.Kind{evidence.Specs, evidence.Nomad, evidence.Kubernetes}

func countValue(r spec.Range) catalog.Value {
	switch r.Max {
	case r.Min:
		return catalog.Number(r.Min)
	case spec.Unbounded:
		return catalog.Text(fmt.Sprintf("at least %d", r.Min))
	}
	return catalog.Text(fmt.Sprintf("%d to %d", r.Min, r.Max))
}

func namesOneInstance(e *spec.Service) bool { return e.Node != "" && e.ID != nil && e.ID.Known() }

// recheckAnywhere reads a service in every namespace and partition, since it may have moved.
func recheckAnywhere(f *finding.Finding) catalog.Recheck {
	anywhere := *f
	anywhere.Partition = ""
	anywhere.Namespace = ""
	return audit.RecheckSubject(&anywhere)
}

// aboutEntry starts a finding on a config entry. Where the entry has no writer's mark, the spec tells whose it is.
func aboutEntry(want *spec.Entry, scope catalog.Scope, marked catalog.Writer) audit.Draft {
	if marked == catalog.WriterUnknown && want.Origin != spec.ConsulFile {
		marked = writerOfOrigin(want.Origin)
	}
	return audit.Draft{Finding: finding.Finding{Scope: scope, Kind: want.Kind, Service: want.Name, Count: 1, Source: want.Source, Writer: marked}}
}

// unseenEntries lists the expected config entries that could not be read, or that ACLs may hide.
var unseenEntries = audit.Shared(func(facts *audit.Facts) []finding.Unchecked {
	unseen := audit.Unseen{}
	for _, b := range facts.ExpectedEntries {
		unseen.Add(b.Want.Kind+"/"+b.Want.Name, b.Unseen...)
	}
	return unseen.Failures(facts, "config entry spec")
})
