package churn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/spec"
)

// slot is a place in a job, which each replacement of an allocation takes in turn.
type slot struct {
	job  *spec.Job
	name string
}

// failingTasks finds, in Nomad's own account, the slots whose tasks keep failing.
func failingTasks(in *audit.Input) []audit.Draft {
	if in.Specs.Allocations == nil {
		return nil
	}
	all := in.Specs.Allocations.ByID
	bySlot := map[slot][]string{}
	for id, a := range all {
		if len(a.Failures) > 0 && a.Job != nil && !a.Job.Transient {
			bySlot[slot{a.Job, a.Slot}] = append(bySlot[slot{a.Job, a.Slot}], id)
		}
	}
	bySlotName := func(a, b slot) int {
		return cmp.Or(strings.Compare(a.job.Key(), b.job.Key()), strings.Compare(a.name, b.name))
	}
	var drafts []audit.Draft
	for _, s := range slices.SortedFunc(maps.Keys(bySlot), bySlotName) {
		ids := slices.SortedFunc(slices.Values(bySlot[s]), func(a, b string) int { return all[a].Created.Compare(all[b].Created) })
		if services := servicesOfAllocations(in, ids); len(services) > 0 {
			drafts = append(drafts, failingSlot(in.ForService(services[0]), ids, services)...)
		}
	}
	return drafts
}

// failingSlot judges the allocations that have failed in one slot, oldest first.
func failingSlot(in *audit.Input, ids []string, services []catalog.ServiceKey) []audit.Draft {
	var failures repeats
	for _, id := range ids {
		for _, at := range in.Specs.Allocations.ByID[id].Failures {
			if !at.Before(in.WindowStart()) {
				failures = append(failures, &catalog.Change{Time: at})
			}
		}
	}
	if len(failures) == 0 {
		return nil
	}
	slices.SortFunc(failures, func(a, b *catalog.Change) int { return a.Time.Compare(b.Time) })
	newestID := ids[len(ids)-1]
	newest := in.Specs.Allocations.ByID[newestID]

	loop := newLoop(in, services, evidence.Nomad, catalog.WriterNomad)
	loop.failures = failures.latestRun(in, loop.open)
	loop.count = len(loop.failures) + forgottenFailures(in, newest, loop.failures)
	loop.isOver = loop.failures.areOver(in) && !newest.AwaitsRetry
	loop.what = fmt.Sprintf("a task of job %q", newest.Job.Name)
	loop.Jobs = []string{newest.Job.Key()}
	loop.Advice = fmt.Sprintf("Look at why it exits or fails its checks: nomad alloc status %.8s shows its events.", newestID)
	return loop.finding(in)
}

// forgottenFailures counts those that belong to the run, and whose events Nomad no longer keeps.
func forgottenFailures(in *audit.Input, a spec.Allocation, run repeats) int {
	switch {
	case len(run) < 2 || a.Failures[0].Before(run[0].Time):
		return 0
	case a.Created.Before(in.WindowStart()):
		return min(a.EarlierFailures, 1)
	}
	return a.EarlierFailures
}

// servicesByAllocation lists what each allocation with a failure registers, or has been seen to.
var servicesByAllocation = audit.Shared(func(facts *audit.Facts) map[string][]catalog.ServiceKey {
	services := map[string][]catalog.ServiceKey{}
	add := func(instanceID string, key catalog.ServiceKey) {
		if a, _ := facts.Allocation(instanceID); len(a.Failures) > 0 {
			id := catalog.AllocationID(instanceID)
			services[id] = append(services[id], key)
		}
	}
	for _, t := range facts.History().Instances {
		add(t.ID, t.ServiceKey)
	}
	for _, b := range facts.ExpectedServices {
		if b.Want.Origin != spec.NomadLive || b.Want.ID == nil || !b.Want.Name.Known() || len(b.Sites) != 1 {
			continue
		}
		key := catalog.ServiceKey{Scope: b.Sites[0].Scope(), Name: b.Want.Name.String()}
		key.Namespace = catalog.Default
		if b.Sites[0].Enterprise {
			key.Namespace = cmp.Or(b.Want.Scope.Namespace, catalog.Default)
		}
		add(b.Want.ID.String(), key)
	}
	return services
})

// servicesOfAllocations is sorted, so that a sidecar comes after its service.
func servicesOfAllocations(in *audit.Input, ids []string) []catalog.ServiceKey {
	var services []catalog.ServiceKey
	for _, id := range ids {
		services = append(services, servicesByAllocation(in.Facts)[id]...)
	}
	slices.SortFunc(services, catalog.ServiceKey.Compare)
	return slices.Compact(services)
}
