package drift

import (
	"fmt"
	"reflect"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// noteCompetingFiles says, in one line, where an instance passes if it fits any of several files.
func noteCompetingFiles(in *audit.Input, result *audit.Result) {
	var services, firstFiles []string
	for _, s := range in.Services {
		for _, slot := range s.Slots {
			files := competingFiles(slot)
			if len(files) == 0 {
				continue
			}
			if len(services) == 0 {
				firstFiles = files
			}
			services = append(services, s.Name)
		}
	}
	if len(services) > 0 {
		result.Note("which file applies to "+phrase.CountAndName(services, "service"), fmt.Sprintf(
			"%s compete for %q, so an instance that fits any of them passes; give only this cluster's files, or name each after its node",
			phrase.CountAndName(firstFiles, "file"), services[0]))
	}
}

// competingFiles lists the files that declare a slot's instances differently. Different jobs are not rivals:
// each has instances of its own. Nor are specs that name a node, which the rule itself reports.
func competingFiles(slot *match.Slot) []string {
	origin := slot.Alternatives[0].Origin
	isFile := origin == spec.ConsulFile || origin == spec.NomadFile
	if !slot.Undecided || !isFile {
		return nil
	}
	var files []string
	firstOfJob := map[string]*spec.Service{}
	for _, e := range slot.Alternatives {
		job := ""
		if e.Job != nil {
			job = e.Job.Key()
		}
		first := firstOfJob[job]
		if first == nil {
			firstOfJob[job] = e
		} else if first.Source.File != e.Source.File && !reflect.DeepEqual(withoutPlace(*first), withoutPlace(*e)) {
			files = append(files, first.Source.File, e.Source.File)
		}
	}
	return files
}

func withoutPlace(e spec.Service) spec.Service {
	e.Source = finding.Source{}
	e.Lines = nil
	e.Hosts = nil
	e.Job = nil
	return e
}
