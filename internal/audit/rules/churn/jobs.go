package churn

import (
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
	"consul-auditor/internal/spec"
)

// jobKind says whether an instance is meant to last.
type jobKind int

const (
	unknownJob jobKind = iota
	batchJob
	lastingJob
)

func kindOfJob(job *spec.Job) jobKind {
	if job.Transient {
		return batchJob
	}
	return lastingJob
}

// declaredJobs is what the specs say of the jobs behind service names.
type declaredJobs struct {
	byName map[string]jobKind
	// batchNames are the names of batch jobs' services that are partly unknown.
	batchNames []spec.Pattern
}

var indexJobs = audit.Shared(func(facts *audit.Facts) *declaredJobs {
	jobs := &declaredJobs{byName: map[string]jobKind{}}
	for _, e := range facts.Specs.Services {
		switch {
		case e.Job == nil:
		case e.Name.Known() && jobs.byName[e.Name.String()] != batchJob:
			jobs.byName[e.Name.String()] = kindOfJob(e.Job)
		case !e.Name.Known() && !e.Name.Vacuous() && e.Job.Transient:
			jobs.batchNames = append(jobs.batchNames, e.Name)
		}
	}
	return jobs
})

// jobKindOf tells what kind of job an instance belongs to, even one that is gone.
func jobKindOf(facts *audit.Facts, t *history.Timeline) jobKind {
	if live := facts.Specs.Allocations; live != nil {
		if job := live.ByID[catalog.AllocationID(t.ID)].Job; job != nil {
			return kindOfJob(job)
		}
	}
	jobs := indexJobs(facts)
	matches := func(name spec.Pattern) bool { return name.Match(t.Name) }
	if slices.ContainsFunc(jobs.batchNames, matches) || isChildJobName(t.Name) || isChildJobName(t.ID) {
		return batchJob
	}
	return jobs.byName[t.Name]
}

// isChildJobName spots the "periodic-TIME" and "dispatch-TIME" with which Nomad names each run of a job.
func isChildJobName(name string) bool {
	for _, marker := range []string{"periodic-", "dispatch-"} {
		if _, rest, found := strings.Cut(name, marker); found && rest != "" && '0' <= rest[0] && rest[0] <= '9' {
			return true
		}
	}
	return false
}
