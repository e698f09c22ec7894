package churn

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

// forgiven is how long a container must run for the kubelet to forget that it has failed.
const forgiven = 10 * time.Minute

// slot holds the replicas that have failed in one place of a job, or the one pod, oldest first.
type slot struct {
	replicas []*workload.Replica
	// services are sorted, so that a sidecar comes after its service.
	services []catalog.ServiceKey
}

func (s slot) newest() *workload.Replica { return s.replicas[len(s.replicas)-1] }

// failingSlots finds, in the schedulers' own account, the places in which a task or a container has failed.
func failingSlots(facts *audit.Facts) []slot {
	var failed []*workload.Replica
	for replica := range facts.Workload.Replicas {
		if replica.HasFailed() && !replica.Batch {
			failed = append(failed, replica)
		}
	}
	if len(failed) == 0 {
		return nil
	}
	slices.SortFunc(failed, func(a, b *workload.Replica) int {
		return cmp.Or(strings.Compare(a.Slot, b.Slot), a.Created.Compare(b.Created))
	})
	servicesOf := servicesOfFailed(facts)
	var slots []slot
	for _, replicas := range group.InOrder(failed, func(r *workload.Replica) string { return r.Slot }) {
		s := slot{replicas: replicas}
		for _, replica := range replicas {
			s.services = append(s.services, servicesOf[replica]...)
		}
		slices.SortFunc(s.services, catalog.ServiceKey.Compare)
		if s.services = slices.Compact(s.services); len(s.services) > 0 {
			slots = append(slots, s)
		}
	}
	return slots
}

// servicesOfFailed lists what each replica with a failure has registered, was seen to, or is expected to.
func servicesOfFailed(facts *audit.Facts) map[*workload.Replica][]catalog.ServiceKey {
	services := map[*workload.Replica][]catalog.ServiceKey{}
	add := func(replica *workload.Replica, key catalog.ServiceKey) {
		if replica != nil && replica.HasFailed() {
			services[replica] = append(services[replica], key)
		}
	}
	for _, tie := range facts.Workload.Ties {
		if tie.Ours && !tie.IsEnding() {
			add(tie.Replica, tie.ServiceKey())
		}
	}
	for _, t := range facts.History().Instances {
		add(facts.Workload.ReplicaBehind(t.ID), t.ServiceKey)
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
		add(facts.Workload.ReplicaBehind(b.Want.ID.String()), key)
	}
	return services
}

// finding is empty unless the slot keeps failing.
func (s slot) finding(in *audit.Subject) []audit.Draft {
	newest := s.newest()
	f := audit.Draft{Finding: finding.Finding{Scope: s.services[0].Scope, Service: s.services[0].Name, Cause: crashLoop}}
	open := in.Earlier(f.Finding)
	failures := s.timedFailures(in).latestRun(in, open)
	if len(failures) == 0 || s.hasRecovered(in, failures) || in.Workload.IntentOf(f.ServiceKey()).IsStopped() {
		return nil
	}
	count := len(failures) + s.untimedFailures(in, failures, open)
	if count < in.Threshold {
		return nil
	}
	for _, key := range s.services {
		f.AlsoAbout(key)
	}
	f.RestsOn(evidence.OfScheduler(newest.Scheduler()))
	f.Writer = catalog.WriterNomad
	if service := in.Service(f.ServiceKey()); service != nil {
		f.Writer = in.Snapshot.Writer(service.Instances[0])
	}
	if newest.Job != nil {
		f.Jobs = []string{newest.Job.Key()}
	}
	rate(in, &f, failures, true)
	f.Count = count
	when := failures.sayWhen()
	if len(failures) == 1 && count > 1 {
		when = ", the last" + strings.TrimPrefix(when, ",")
	}
	what, advice := newest.DescribeFailing()
	f.Message = fmt.Sprintf("%s failed at least %s%s", what, phrase.Count(count, "time"), when)
	f.Advice = advice
	sayCause(&f)
	return []audit.Draft{f}
}

// timedFailures gives those in the window, oldest first.
func (s slot) timedFailures(in *audit.Subject) (failures repeats) {
	for _, replica := range s.replicas {
		for _, at := range replica.Failures.Times {
			if !at.Before(in.WindowStart()) {
				failures = append(failures, &catalog.Change{Time: at})
			}
		}
	}
	slices.SortFunc(failures, func(a, b *catalog.Change) int { return a.Time.Compare(b.Time) })
	return failures
}

// untimedFailures counts the newest replica's failures whose times are lost, and that belong to the run all the same.
func (s slot) untimedFailures(in *audit.Subject, run repeats, open *finding.Finding) int {
	newest := s.newest()
	failures := newest.Failures
	switch {
	case failures.Times[0].Before(run[0].Time):
		return 0 // They came before a pause.
	case !newest.Created.Before(in.WindowStart()):
		return failures.Untimed
	}
	// They may be older than the window. These are the ones that something ties to the present loop.
	inLoop := failures.InARow - len(run)
	if len(run) > 1 {
		inLoop = max(inLoop, 1)
	}
	if open != nil {
		inLoop = max(inLoop, open.Count-len(run))
	}
	return min(max(inLoop, 0), failures.Untimed)
}

func (s slot) hasRecovered(in *audit.Subject, run repeats) bool {
	failures := s.newest().Failures
	switch {
	case failures.AwaitsRetry:
		return false
	case failures.UpSince.IsZero():
		return run.areOver(in)
	}
	quietTime := min(max(leastQuiet, 2*failures.LastRun), forgiven)
	return in.Now.Sub(failures.UpSince) >= quietTime
}
