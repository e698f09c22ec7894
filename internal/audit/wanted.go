package audit

import (
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

// wanted lists how many instances of each service a scheduler or a spec wants. A live scheduler overrules the files.
func (facts *Facts) wanted() []finding.Wanted {
	var all []finding.Wanted
	add := func(key catalog.ServiceKey, intent workload.Intent, counts ...spec.Range) {
		w := finding.Wanted{ServiceKey: key, Count: intent.Wanted(), ByScheduler: intent.IsKnown()}
		if !w.ByScheduler {
			for _, count := range counts {
				w.Count += count.Min
				w.OrMore = w.OrMore || count.Max != count.Min
			}
		}
		if w.ByScheduler || len(counts) > 0 {
			all = append(all, w)
		}
	}
	isListed := make(map[string]bool, len(facts.Services))
	for _, s := range facts.Services {
		isListed[s.Name] = true
		counts := make([]spec.Range, len(s.Slots))
		for at, slot := range s.Slots {
			counts[at] = slot.Count
		}
		add(s.ServiceKey, facts.Workload.IntentOf(s.ServiceKey), counts...)
	}
	for _, e := range facts.Specs.Services {
		if name := e.Name.String(); !isListed[name] {
			isListed[name] = true
			add(catalog.ServiceKey{Scope: e.Scope, Name: name}, facts.Workload.IntentFor(e), e.Count)
		}
	}
	return all
}
