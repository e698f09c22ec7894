package audit

import (
	"slices"
	"strings"

	"consul-auditor/internal/ascii"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/spec"
)

// JobKind says whether an instance is meant to last.
type JobKind int

// The kinds.
const (
	UnknownJob JobKind = iota
	BatchJob
	LastingJob
)

func kindOfJob(job *spec.Job) JobKind {
	if job.Transient {
		return BatchJob
	}
	return LastingJob
}

// declaredJobs is what the specs say of the jobs behind service names.
type declaredJobs struct {
	byName map[string]JobKind
	// batchNames are the names of batch jobs' services that are partly unknown.
	batchNames []spec.Pattern
}

var indexJobs = Shared(func(facts *Facts) *declaredJobs {
	jobs := &declaredJobs{byName: map[string]JobKind{}}
	for _, e := range facts.Specs.Services {
		switch {
		case e.Job == nil:
		case e.Name.Known() && jobs.byName[e.Name.String()] != BatchJob:
			jobs.byName[e.Name.String()] = kindOfJob(e.Job)
		case !e.Name.Known() && !e.Name.Vacuous() && e.Job.Transient:
			jobs.batchNames = append(jobs.batchNames, e.Name)
		}
	}
	return jobs
})

// JobKind tells what kind of job an instance of a service belongs to, even one that is gone.
func (facts *Facts) JobKind(service, instanceID string) JobKind {
	replica := facts.Workload.ReplicaBehind(instanceID)
	if earlier := evidence.Nomad.In(facts.Evidence).Earlier; earlier != nil {
		replica = earlier.Replicas[catalog.AllocationID(instanceID)]
	}
	if replica != nil && replica.Job != nil {
		return kindOfJob(replica.Job)
	}
	jobs := indexJobs(facts)
	matches := func(name spec.Pattern) bool { return name.Match(service) }
	if slices.ContainsFunc(jobs.batchNames, matches) || isChildJobName(service) || isChildJobName(instanceID) {
		return BatchJob
	}
	return jobs.byName[service]
}

// isChildJobName spots the "periodic-TIME" and "dispatch-TIME" with which Nomad names each run of a job.
func isChildJobName(name string) bool {
	for _, marker := range []string{"periodic-", "dispatch-"} {
		if _, rest, found := strings.Cut(name, marker); found && rest != "" && ascii.IsDigit(rest[0]) {
			return true
		}
	}
	return false
}
