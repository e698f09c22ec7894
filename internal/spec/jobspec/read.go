// Package jobspec turns Nomad job specifications into expectations.
package jobspec

import (
	"cmp"
	"errors"
	"fmt"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/spec/filekind"
)

// Read is the spec.Reader for job files: HCL2, HCL1 and Nomad's JSON.
func Read(file *spec.File) (*spec.Set, error) {
	var read jobReader
	switch {
	case looksLikeJSONJob(file.Text):
		read = readJSON
	case looksLikeHCLJob(file):
		read = readHCL
	case document.LooksLikeJSON(file.Text) && jobInHCLsJSON().Match(filekind.Head(file.Text)):
		return nil, file.Uncompared("a Nomad job in HCL's JSON syntax", "pass the output of nomad job run -output")
	default:
		return nil, spec.ErrOtherKind
	}
	engine := templateByName(file)
	if engine == "" {
		set, err := readJobs(file, read, forReaders)
		if _, isTemplate := errors.AsType[*spec.Uncompared](err); !isTemplate {
			return set, err
		}
		return readTemplate(file, read, err)
	}
	return readTemplate(file, read, skipTemplate(file, engine))
}

type jobReader func(*spec.File, *spec.Set) ([]*RawJob, error)

// readTemplate compares what a template makes known, if all its holes lie inside strings. Otherwise it gives the refusal.
func readTemplate(file *spec.File, read jobReader, refusal error) (*spec.Set, error) {
	holed := filekind.WithHoles(file)
	if holed == nil {
		return nil, refusal
	}
	set, err := readJobs(holed, read, func(string) bool { return false })
	if err != nil {
		return nil, refusal
	}
	return set, nil
}

// readJobs takes a test for the tags and meta in which a template's marks are meant as they stand.
func readJobs(file *spec.File, read jobReader, isLiteral func(text string) bool) (*spec.Set, error) {
	set := &spec.Set{}
	jobs, err := read(file, set)
	if err != nil {
		return nil, err
	}
	for _, job := range jobs {
		if engine := templateByValues(job, isLiteral); engine != "" {
			return nil, skipTemplate(file, engine)
		}
		if err := expectJob(file, job, set); err != nil {
			return nil, err
		}
	}
	markSecretFields(set)
	return set, nil
}

// markSecretFields marks where the secrets land, since what Consul holds there is a secret too: often the one before.
func markSecretFields(set *spec.Set) {
	if len(set.Secrets) == 0 {
		return
	}
	locate := secret.Locator(set.Secrets)
	for _, s := range set.Services {
		mark := func(path string, value spec.Pattern) {
			if prefix, found := locate(value.String()); found {
				// Only a tag has to be told from its neighbours.
				if path != "tags" {
					prefix = ""
				}
				set.SecretFields = append(set.SecretFields, secret.Field{Owner: s.Name.String(), Path: path, Prefix: prefix})
			}
		}
		for _, labels := range []*spec.Canary{{Tags: s.Tags, Meta: s.Meta}, cmp.Or(s.Canary, &spec.Canary{})} {
			for _, tag := range cmp.Or(labels.Tags, &spec.Tags{}).Items {
				mark("tags", tag)
			}
			for key, value := range labels.Meta.Values {
				mark("meta."+key, value)
			}
		}
		if s.Address != nil {
			mark("address", *s.Address)
		}
	}
}

// expectJob adds what any allocation of the job registers.
func expectJob(file *spec.File, raw *RawJob, set *spec.Set) error {
	job := &spec.Job{
		Namespace: cmp.Or(known(raw.Namespace), "default"), Name: spec.WithHoles(raw.ID).String(), Source: file.At(raw.line),
		Found: !file.Named, Transient: IsBatch(raw.Type) || raw.launchesChildren(), MayRollOut: true,
	}
	for _, name := range raw.Datacenters {
		job.Datacenters = append(job.Datacenters, cmp.Or(known(name), "*"))
	}
	scope := newJobScope(raw, Placement{})
	for i := range raw.TaskGroups {
		group := &raw.TaskGroups[i]
		count, canaries := allocationCount(raw, group), canaryCount(raw, group)
		for _, r := range scope.registrations(group) {
			s := r.Service
			s.Origin, s.Source, s.Job, s.Count, s.Lines = spec.NomadFile, file.At(r.line), job, count, r.lines
			if group.countLine > 0 && s.Lines != nil {
				s.Lines["count"] = group.countLine
			}
			s.DeploysCanaries = canaries > 0
			if canaries == 0 {
				s.Canary = nil
			}
			if !r.IsLasting() {
				s.Count.Min = 0
			}
			// The allocations may each have a name of their own, and the file may be run many times.
			if !s.Name.Known() {
				s.Count.Min = min(s.Count.Min, 1)
			}
			if r.Optional || !s.Name.Known() || spec.HasHole(raw.ID) {
				s.Count.Max = spec.Unbounded
			}
			// Group and port labels are too alike from job to job to say whose an instance is.
			if name := cmp.Or(s.Parent, &s.Name); name.Vacuous() {
				ClaimOnly(s)
				set.Unchecked = append(set.Unchecked, finding.Unchecked{
					What: fmt.Sprintf("service %s (%s)", s.Name, s.Source), Why: "the job file does not give any part of its name",
				})
			}
			set.Services = append(set.Services, s)
			r.AddEntryTo(set)
		}
		if scope.left < 0 {
			return file.Errorf(raw.line, "the job's services come to more than %d MiB of text", maxText>>20)
		}
	}
	return nil
}

func canaryCount(job *RawJob, group *RawGroup) int {
	for _, update := range []*rawUpdate{group.Update, job.Update} {
		if update != nil && update.Canary != nil {
			return *update.Canary
		}
	}
	return 0
}

// allocationCount is how many allocations of a group may run at once.
func allocationCount(job *RawJob, group *RawGroup) spec.Range {
	least := valueOr(group.Count, 1)
	most := least
	if scaling := group.Scaling; scaling != nil {
		least, most = valueOr(scaling.Min, least), valueOr(scaling.Max, unknownNumber)
	}
	switch canaries := canaryCount(job, group); {
	case IsBatch(job.Type), job.launchesChildren(), job.Stop, spec.HasHole(job.Type):
		return spec.Range{Max: spec.Unbounded}
	case job.Type == "system", job.Multiregion != nil:
		least, most = min(least, 1), spec.Unbounded
	case most < 0, canaries < 0:
		most = spec.Unbounded
	case most > 0:
		most = min(most, spec.Unbounded) + min(canaries, spec.Unbounded)
	}
	least = min(max(least, 0), spec.Unbounded)
	return spec.Range{Min: least, Max: min(max(most, least), spec.Unbounded)}
}
