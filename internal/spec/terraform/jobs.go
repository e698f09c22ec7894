package terraform

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/spec/jobspec"
	"consul-auditor/internal/tree"
)

const nomadJob = "nomad_job"

// jobs reads the text that each resource gives to Nomad, as that of a job file.
func (r reader) jobs(f *spec.File, jobs []*resource) {
	hasSeveralProviders := slices.ContainsFunc(jobs, func(res *resource) bool { return res.provider != jobs[0].provider })
	for _, res := range jobs {
		text := res.values.Get("jobspec")
		switch {
		case hasSeveralProviders:
			r.Uncompare(res.values, "the jobs of several Nomad providers", "audit each cluster with --nomad")
		case document.IsUnknown(text):
			r.unknown(res, "jobspec")
		default:
			r.job(f, res, text)
		}
	}
}

func (r reader) job(f *spec.File, res *resource, text *tree.Node) {
	file := &spec.File{Path: filepath.Join(f.Root, "job.nomad"), Root: f.Root, Text: []byte(text.String()), Named: true}
	file.Vars, file.SensitiveVars = map[string]string{}, slices.Clone(f.SensitiveVars)
	for _, variable := range document.Field(res.values, "hcl2", "vars").Children() {
		file.Vars[variable.Key] = variable.Text
		if res.sensitive[variable] {
			file.SensitiveVars = append(file.SensitiveVars, variable.Key)
		}
	}
	if holds(res.values.Get("hcl2"), document.IsUnknown) {
		r.unknown(res, "hcl2")
		return
	}
	set, err := jobspec.Read(file)
	if err != nil {
		// The reason is left out, as it may quote what is sensitive.
		r.Uncompare(res.values, "a nomad_job whose jobspec could not be read", "pass the job's own file, or use --nomad")
		return
	}
	// All of the job is on one line of the file.
	source := f.At(text.Line)
	for _, s := range set.Services {
		s.Source, s.Lines = source, nil
		s.Job.Source, s.Job.InTerraform = source, true
		if res.sensitive[text] {
			r.hideLabels(s)
		}
	}
	for _, e := range set.Entries {
		e.Source = source
		if res.sensitive[text] {
			r.hideField(e.Name, "Listeners")
		}
	}
	for at := range set.Unchecked {
		set.Unchecked[at].What = strings.ReplaceAll(set.Unchecked[at].What, file.Path, source.String()+", jobspec")
	}
	r.Merge(set)
}

// hideLabels is for a job that is sensitive as a whole. Terraform does not say which part is the secret.
func (r reader) hideLabels(s *spec.Service) {
	fields := []string{"tags", "address", catalog.FieldUpstreams}
	for _, meta := range []spec.Meta{s.Meta, cmp.Or(s.Canary, &spec.Canary{}).Meta} {
		for key := range meta.Values {
			fields = append(fields, "meta."+key)
		}
	}
	for _, field := range fields {
		r.hideField(s.Name.String(), field)
	}
}
