package audit

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// plannedPrefix starts whatever is said of the catalog as it would be.
const plannedPrefix = "once the specs are applied, "

// foresee runs a rule on the catalog as it would be, and adds what the specs would bring about or make worse.
// The notes are those that the rule made on the catalog as it is.
func (r *run) foresee(present *Input, notes []finding.Unchecked) {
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
		r.addForeseen(present, &result.Findings[at])
	}
	for _, note := range result.Unchecked {
		if r.BeforeMerge && !slices.Contains(notes, note) {
			r.noteUnchecked(finding.Unchecked{What: plannedPrefix + note.What, Why: note.Why})
		}
	}
}

// addForeseen adds a finding of the plan, unless the catalog has that fault already or no spec causes it.
func (r *run) addForeseen(in *Input, d *Draft) {
	plan := r.Plan()
	d.Rule = in.rule.ID
	d.Severity = cmp.Or(d.Severity, in.For(d.Finding).Severity, in.rule.Severity)
	writers := plan.writersOf(d)
	d.Parties = partiesOf(d, writers)
	newcomers := d.Parties
	if now := r.byID[d.Identify()]; now != nil {
		newcomers = finding.Newcomers(d.Parties, partiesOf(&now.Draft, nil))
		if len(newcomers) == 0 && !isWorse(d, &now.Draft) {
			return
		}
	}
	// A rule marks by itself what a config entry causes.
	if isByEntry := d.Planned; isByEntry || r.pointAtCause(d, writers, newcomers) {
		reword(d)
		r.addDraft(in, d)
	}
}

func isWorse(planned, now *Draft) bool {
	if planned.Severity == now.Severity {
		return planned.Count > now.Count
	}
	return planned.Severity > now.Severity
}

// pointAtCause makes a finding of the plan point at the spec that causes it. It reports false if none does.
func (r *run) pointAtCause(d *Draft, writers []Registration, newcomers []finding.Party) bool {
	cause := r.Plan().reshaped[strings.ToLower(d.Service)]
	if len(writers) > 0 {
		cause = writers[0].Want
	}
	if cause == nil {
		return r.Plan().pointAtRemoval(d)
	}
	d.Source = sourceIn(cause, d)
	d.PointAtFirst(newcomers)
	if r.MayBeRetired(cause.Job) && !r.runsAnything(cause.Job) {
		d.Severity = finding.Info
	}
	return true
}

func reword(d *Draft) {
	d.Planned = true
	d.Message = plannedPrefix + d.Message
	// Nothing is down yet, and nobody but the author need act.
	d.Severity = min(d.Severity, finding.Warning)
	d.Instances = slices.DeleteFunc(slices.Clone(d.Instances), func(i finding.Instance) bool { return i.Node == plannedNode })
	for at := range d.Affected {
		d.Affected[at].CutOff = false
	}
	*d = Draft{Finding: d.Finding}
	d.Fix = ""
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
