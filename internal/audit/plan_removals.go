package audit

import (
	"slices"
	"strings"

	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// declared lists what the spec files write of the catalog, for a later audit that has this one as its baseline.
func declared(facts *Facts) []finding.Declared {
	all := []finding.Declared{}
	for _, s := range facts.Services {
		for _, slot := range writersSlots(facts, s) {
			want := slot.Alternatives[0]
			// A spec that gives no part of a name only guesses which instances are its own.
			if len(slot.Instances) == 0 || isNameless(want) {
				continue
			}
			d := finding.Declared{Scope: s.Scope, Name: s.Name, File: want.Source.File}
			if len(slot.Instances) < len(s.Instances) {
				for _, i := range slot.Instances {
					d.Instances = append(d.Instances, finding.Instance{Node: i.Node, ID: i.ID})
				}
			}
			all = append(all, d)
		}
	}
	for _, b := range facts.ExpectedEntries {
		for _, entry := range b.Matches {
			if isWhole := b.Want.OnlySource == ""; isWhole {
				all = append(all, finding.Declared{Scope: entry.Scope, Kind: entry.Kind, Name: entry.Name, File: b.Want.Source.File})
			}
		}
	}
	return all
}

// writersSlots leaves out the slots of live schedulers, and of specs that only describe.
func writersSlots(facts *Facts, s *match.Service) []*match.Slot {
	return slices.DeleteFunc(slices.Clone(s.Slots), func(slot *match.Slot) bool { return !isWriter(facts, slot.Alternatives[0]) })
}

// claimedInstances holds the live instances that some spec file writes.
var claimedInstances = Shared(func(facts *Facts) map[*catalog.Instance]bool {
	claimed := map[*catalog.Instance]bool{}
	for _, s := range facts.Services {
		for _, slot := range writersSlots(facts, s) {
			for _, i := range slot.Instances {
				claimed[i] = true
			}
		}
	}
	return claimed
})

// removeUndeclared takes out what the specs of the baseline wrote, and none writes now.
func (p *Plan) removeUndeclared(facts *Facts) {
	for _, before := range facts.DeclaredBefore {
		entryKey := catalog.EntryKey{Scope: before.Scope, Kind: before.Kind, Name: before.Name}
		losesEntry := facts.Snapshot.Entries[entryKey] != nil && !claimedEntries(facts)[entryKey]
		instances := abandonedInstances(facts, before)
		switch {
		case !losesEntry && len(instances) == 0:
			continue
		case filesNotReadWhole(facts)[before.File]:
			p.leaveOut(WithoutSidecar(before.Name), whyFileUnread)
			continue
		case losesEntry:
			p.deleted = append(p.deleted, entryKey)
		}
		for _, i := range instances {
			p.replaced[i] = true
		}
		p.removals = append(p.removals, before)
	}
}

var claimedEntries = Shared(func(facts *Facts) map[catalog.EntryKey]bool {
	claimed := map[catalog.EntryKey]bool{}
	for _, b := range facts.ExpectedEntries {
		for _, entry := range b.Matches {
			claimed[entry.EntryKey] = true
		}
	}
	return claimed
})

func abandonedInstances(facts *Facts, before finding.Declared) []*catalog.Instance {
	if before.Kind != "" {
		return nil
	}
	key := catalog.ServiceKey{Scope: before.Scope, Name: before.Name}
	var instances []*catalog.Instance
	if len(before.Instances) == 0 {
		instances = slices.Clone(facts.Snapshot.Services[key])
	}
	for _, i := range before.Instances {
		instances = append(instances, facts.Snapshot.Find(key, i.Node, i.ID))
	}
	return slices.DeleteFunc(instances, func(i *catalog.Instance) bool { return i == nil || claimedInstances(facts)[i] })
}

// filesNotReadWhole holds those that may still declare what they did.
var filesNotReadWhole = Shared(func(facts *Facts) map[string]bool {
	files := map[string]bool{}
	for _, err := range facts.Specs.Errors {
		files[err.File] = true
	}
	for _, part := range facts.Specs.Uncompared {
		files[part.Source.File] = true
	}
	for _, want := range facts.Specs.Services {
		files[want.Source.File] = files[want.Source.File] || isNameless(want)
	}
	for _, file := range facts.Specs.Partial {
		files[file] = true
	}
	return files
})

// removeScaledToZero takes out the instances of a spec that wants none.
func (p *Plan) removeScaledToZero(b *match.ServiceBinding) {
	for _, slot := range b.Slots {
		if slot.Count.Max > 0 {
			continue
		}
		for _, i := range slot.Instances {
			p.replaced[i] = true
			p.reshaped[strings.ToLower(WithoutSidecar(i.Service))] = b.Want
		}
	}
}

// removeRenamed takes out what live Nomad runs for a job whose file has new services in its place.
func (p *Plan) removeRenamed(facts *Facts) {
	renaming := map[string]*spec.Service{}
	for _, r := range p.written {
		if r.IsNew && r.Want.Job != nil {
			renaming[r.Want.Job.Key()] = r.Want
		}
	}
	if len(renaming) == 0 || facts.Workload.IsEmpty() {
		return
	}
	for _, s := range facts.Services {
		for _, i := range s.Instances {
			replica := facts.Workload.ReplicaBehind(i.ID)
			if replica == nil || replica.Job == nil || claimedInstances(facts)[i] {
				continue
			}
			if want := renaming[replica.Job.Key()]; want != nil {
				p.replaced[i] = true
				p.reshaped[strings.ToLower(WithoutSidecar(i.Service))] = want
			}
		}
	}
}

// Removes reports whether the specs no longer declare some instances of a service.
func (p *Plan) Removes(service string) bool {
	return slices.ContainsFunc(p.removals, func(d finding.Declared) bool { return d.Kind == "" && strings.EqualFold(d.Name, service) })
}
