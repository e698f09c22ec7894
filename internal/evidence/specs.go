package evidence

import (
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// OfSpecs covers a finding if each file that declared its subject was read whole, or has gone.
// While any file is broken, a file that seems gone may be that one.
func OfSpecs(set *spec.Set, readAt time.Time, err error) Evidence[*spec.Set] {
	intact := sync.OnceValue(func() map[string]bool {
		files := make(map[string]bool, len(set.Files))
		for _, file := range set.Files {
			files[file] = true
		}
		for _, fault := range set.Errors {
			delete(files, fault.File)
		}
		return files
	})
	omits := func(f *finding.Finding) string {
		if f.Source.File == "" {
			// No spec declares its subject, so any that was not read might.
			return WhyNotWhole(set)
		}
		for _, file := range filesOf(f) {
			switch {
			case slices.Contains(set.Partial, file):
				return "its spec, " + file + ", leaves resources out"
			case len(set.Errors) > 0 && !intact()[file]:
				return "its spec, " + file + ", could not be read"
			}
		}
		return ""
	}
	return Evidence[*spec.Set]{set, Reading{ReadAt: readAt, Err: err, Omits: omits}}
}

// WhyNotWhole says why the specs may declare more than was read of them, or nothing if they cannot.
func WhyNotWhole(set *spec.Set) string {
	switch {
	case len(set.Errors) > 0:
		return "the spec " + set.Errors[0].File + " could not be read"
	case len(set.Partial) > 0:
		return "the spec " + set.Partial[0] + " leaves resources out"
	}
	return ""
}

func filesOf(f *finding.Finding) []string {
	if RestsOnScheduler(f) {
		return f.SpecFiles
	}
	return append([]string{f.Source.File}, f.SpecFiles...)
}

// RestsOn reports whether a finding would not have been made without a source.
func RestsOn(f *finding.Finding, kind Kind) bool { return slices.Contains(f.Evidence, string(kind)) }

// OfNomad covers a finding unless the token may be kept from the jobs behind it. The set is nil with an error.
func OfNomad(set *spec.Set, snapshot *catalog.Snapshot, readAt time.Time, err error) Evidence[*spec.Set] {
	const why = "the Nomad token cannot read its job"
	// readable holds each job of which an allocation is listed.
	readable := sync.OnceValue(func() map[string]bool {
		jobs := map[string]bool{}
		for _, a := range set.Allocations.ByID {
			if a.Job != nil {
				soFar, listed := jobs[a.Job.Key()]
				jobs[a.Job.Key()] = (soFar || !listed) && !a.Unreadable
			}
		}
		return jobs
	})
	isHidden := func(job string) bool {
		canRead, listed := readable()[job]
		return !canRead && (listed || !set.Allocations.All)
	}
	omits := func(f *finding.Finding) string {
		if HasUnreadableJob(set.Allocations, snapshot.Services[f.ServiceKey()]) || slices.ContainsFunc(f.Jobs, isHidden) {
			return why
		}
		return ""
	}
	return Evidence[*spec.Set]{set, Reading{ReadAt: readAt, Err: err, Omits: omits}}
}

// HasUnreadableJob reports whether one of the instances belongs to a job that the token cannot read.
func HasUnreadableJob(allocations *spec.Allocations, instances []*catalog.Instance) bool {
	return slices.ContainsFunc(instances, func(i *catalog.Instance) bool {
		id := catalog.AllocationID(i.ID)
		allocation, listed := allocations.ByID[id]
		return allocation.Unreadable || id != "" && !listed && !allocations.All
	})
}
