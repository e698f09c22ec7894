package drift

import (
	"path"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// jobTotal is one service of a job, in all the datacenters and partitions over which Nomad has spread it.
type jobTotal struct {
	// slot holds all the instances, and is counted under the first service.
	slot    *match.Slot
	counted *match.Service
}

// jobTotals holds the slots of job files that are counted together.
var jobTotals = audit.Shared(func(facts *audit.Facts) map[*match.Slot]*jobTotal {
	totals := map[*match.Slot]*jobTotal{}
	if len(facts.Snapshot.Coverage.Sites) < 2 {
		return totals
	}
	for _, b := range facts.ExpectedServices {
		if b.Want.Origin != spec.NomadFile || !b.Want.Name.Known() || len(b.Slots) < 2 || b.Slots[0].Alternatives[0] != b.Want {
			continue
		}
		sum := &match.Slot{Alternatives: b.Slots[0].Alternatives, Count: b.Slots[0].Count, Selects: true}
		for _, slot := range b.Slots {
			sum.Instances = append(sum.Instances, slot.Instances...)
		}
		// One file may be run in several regions, each of which then has the whole count.
		isWhole := func(slot *match.Slot) bool { return !slot.Short() }
		isRunInSeveralRegions := len(sum.Instances) > sum.Count.Max && slices.ContainsFunc(b.Slots, isWhole)
		if len(sum.Instances) == 0 || isRunInSeveralRegions {
			continue
		}
		at := slices.IndexFunc(b.Matches, func(s *match.Service) bool { return s.ServiceKey == sum.Instances[0].ServiceKey() })
		total := &jobTotal{slot: sum, counted: b.Matches[at]}
		for _, slot := range b.Slots {
			totals[slot] = total
		}
	}
	return totals
})

func (t *jobTotal) isWrong() bool { return t.slot.Short() || len(t.slot.Instances) > t.slot.Count.Max }

// mayRunUnseen reports whether a job file's instances may be in a site that could not be read.
func mayRunUnseen(facts *audit.Facts, e *spec.Service) bool {
	return e.Origin == spec.NomadFile &&
		slices.ContainsFunc(facts.Snapshot.Coverage.SitesFor(e.Scope), func(site *catalog.Site) bool { return !site.Readable() })
}

// allowForUnasked makes a shortage info where the rest of the job may run in a datacenter that is not audited.
// Nomad's datacenters need not be named after Consul's, but the name is the only sign that a job file gives.
func allowForUnasked(facts *audit.Facts, e *spec.Service, f *audit.Draft) {
	if e.Origin != spec.NomadFile || e.Job == nil || e.Scope.Datacenter != "" {
		return
	}
	candidates := slices.DeleteFunc(slices.Clone(facts.Snapshot.Coverage.Unasked), func(name string) bool {
		return len(e.Job.Datacenters) > 0 && !slices.ContainsFunc(e.Job.Datacenters, func(glob string) bool {
			matches, _ := path.Match(glob, name)
			return matches
		})
	})
	if len(candidates) > 0 {
		f.Severity = finding.Info
		f.Message += "; the rest may run in " + phrase.Names(candidates) + ", which this audit leaves out"
		f.Advice = "Audit every datacenter in which the job runs, or give its spec path a datacenter in the config."
	}
}
