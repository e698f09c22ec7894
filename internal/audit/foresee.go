package audit

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// foresee runs a rule on the catalog as it would be, and adds what the specs would bring about or make worse.
func (r *run) foresee(present *Input) {
	facts := plannedFacts(r.Facts)
	if facts == nil {
		return
	}
	in := *present
	in.Facts = facts
	in.Open = nil
	in.general = &Subject{Input: &in, RuleSettings: present.general.RuleSettings}
	var result Result
	if in.rule.Check != nil {
		result = in.rule.Check(&in)
	}
	if in.rule.CheckService != nil {
		for _, s := range facts.Services {
			if !s.IsAsBefore {
				result.Add(in.rule.CheckService(facts, s)...)
			}
		}
	}
	for at := range result.Findings {
		if d := &result.Findings[at]; r.isBroughtAbout(&in, d) && r.reword(d) {
			r.addDraft(present, d)
		}
	}
}

// isBroughtAbout reports whether the rule finds less, or nothing, in the catalog as it is.
func (r *run) isBroughtAbout(in *Input, d *Draft) bool {
	d.Rule = in.rule.ID
	d.Severity = cmp.Or(d.Severity, in.For(d.Finding).Severity, in.rule.Severity)
	now := r.byID[d.Identify()]
	switch {
	case now == nil:
		return true
	case d.Severity == now.Severity:
		return d.Count > now.Count
	}
	return d.Severity > now.Severity
}

// reword makes a finding of the plan point at the spec that causes it. It reports false if none does.
func (r *run) reword(d *Draft) bool {
	plan := r.Plan()
	cause := plan.causeOf(d)
	isByEntry := d.Planned
	if cause == nil && !isByEntry {
		return false
	}
	if !isByEntry && d.Source.File != cause.Source.File {
		d.Source = cause.SourceOf(d.Field)
	}
	d.Planned = true
	d.Message = "once the specs are applied, " + d.Message
	// Nothing is down yet, and nobody but the author need act.
	d.Severity = min(d.Severity, finding.Warning)
	if !isByEntry && r.MayBeRetired(cause.Job) && !r.runsAnything(cause.Job) {
		d.Severity = finding.Info
	}
	d.Instances = slices.DeleteFunc(d.Instances, func(i finding.Instance) bool { return i.Node == plannedNode })
	for at := range d.Affected {
		d.Affected[at].CutOff = false
	}
	*d = Draft{Finding: d.Finding}
	d.Fix = ""
	return true
}

// causeOf gives the spec that writes one of a finding's instances, or that takes its service's sidecar away.
func (p *Plan) causeOf(d *Draft) *spec.Service {
	for _, service := range evidence.ServicesOf(&d.Finding) {
		for _, i := range d.Instances {
			if r := p.byKey[catalog.InstanceKey{Scope: service.Scope, Node: i.Node, ID: i.ID}]; r.Want != nil {
				return r.Want
			}
			// A finding on a service may come from its sidecar.
			if r := p.byKey[catalog.InstanceKey{Scope: service.Scope, Node: i.Node, ID: i.ID + catalog.SidecarSuffix}]; r.Want != nil {
				return r.Want
			}
		}
	}
	return p.reshaped[strings.ToLower(d.Service)]
}

// MayBeRetired reports a job, which may be nil, that was only come across in a folder and never seen running.
func (facts *Facts) MayBeRetired(job *spec.Job) bool {
	return job != nil && job.Found && !facts.Past.Jobs[job.Key()] && !facts.Exhaustive && !facts.BeforeMerge
}

func (r *run) runsAnything(job *spec.Job) bool {
	isLive := func(written Registration) bool { return written.Want.Job == job && !written.IsNew }
	hasSlot := func(b *match.ServiceBinding) bool {
		return b.Want.Job == job && len(b.Slots) == 1 && len(b.Slots[0].Alternatives) == 1
	}
	return slices.ContainsFunc(r.Plan().written, isLive) || slices.ContainsFunc(r.ExpectedServices, hasSlot)
}
