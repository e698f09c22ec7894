// Package audit runs rules over evidence. It is pure: evidence, the open findings and the time go in,
// and an outcome comes out. The rules themselves are in the packages below rules.
package audit

import (
	"cmp"
	"slices"
	"time"

	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
)

// Auditor audits one catalog again and again, and compares only the services that changed in between.
// It is not safe for concurrent use.
type Auditor struct {
	Rules    []*Rule
	Settings Settings

	// earlier is the catalog of the last audit, and byService what the checks of single services found in it.
	earlier   *match.Catalog
	byService map[catalog.ServiceKey]map[*Rule][]Draft
}

// Outcome is a finding.Outcome, with what the engine needs beside it.
type Outcome struct {
	finding.Outcome
	// Verify lists services of which a read by name would tell whether ACLs hide them.
	Verify []catalog.ServiceKey
	// RunningJobs are the Nomad jobs of the specs that have been seen running, now or before.
	RunningJobs map[string]bool
}

// run is one audit under way.
type run struct {
	*Facts
	Outcome
	rules []*Rule
	// drafts holds what each rule found, in the order of the table, and byID the same by ID.
	drafts []*ruledDraft
	byID   map[string]*ruledDraft
	// byService holds what the checks of single services found.
	byService map[catalog.ServiceKey]map[*Rule][]Draft
}

type ruledDraft struct {
	Draft
	rule *Rule
}

// Run audits the evidence. It says of each open or pending finding that it does not find again whether that was checked.
func (a *Auditor) Run(set *evidence.Set, open, pending map[string]*finding.Finding, masker *secret.Masker, now time.Time) *Outcome {
	r := &run{Facts: newFacts(set, a.earlier, now), rules: a.Rules, byID: map[string]*ruledDraft{}}
	r.Exhaustive = a.Settings.Exhaustive
	r.BeforeMerge = a.Settings.BeforeMerge
	r.FromSnapshot = a.Settings.FromSnapshot
	r.DeclaredBefore = a.Settings.DeclaredBefore
	r.OwnerKeys = a.Settings.OwnerKeys
	r.Masker = masker
	r.open = open
	a.earlier = r.Catalog

	r.Coverage = r.Snapshot.Coverage
	r.Verdicts = map[string]finding.Verdict{}
	r.IdleRules = map[string]bool{}
	r.describeEvidence()
	r.prepareInputs(&a.Settings)
	r.checkServices(a.byService)
	a.byService = r.byService
	skipped := map[*Rule]string{}
	for _, rule := range a.Rules {
		skipped[rule] = r.check(rule)
	}
	r.describeTopics(skipped)
	r.describePlan()
	r.judgePending(pending)
	r.allowForAgentRestarts()
	r.findCauses()
	r.noteRunningJobs()
	r.Report.Wanted = r.wanted()
	r.mask(masker)
	return &r.Outcome
}

// Needs reports whether a rule that is turned on needs some evidence.
func (a *Auditor) Needs(kind evidence.Kind) bool {
	return slices.ContainsFunc(a.Rules, func(rule *Rule) bool { return slices.Contains(rule.Needs, kind) && !a.Settings.isOffEverywhere(rule) })
}

// Recheck says what to read again before a finding opens or resolves.
func (a *Auditor) Recheck(f *finding.Finding) catalog.Recheck {
	at := slices.IndexFunc(a.Rules, func(rule *Rule) bool { return rule.ID == f.Rule })
	if at < 0 || a.Rules[at].Recheck == nil {
		return RecheckSubject(f)
	}
	return a.Rules[at].Recheck(f)
}

func (r *run) prepareInputs(settings *Settings) {
	for _, rule := range r.rules {
		r.inputs[rule.ID] = newInput(r.Facts, rule, settings)
	}
	for _, f := range r.open {
		in := r.inputs[f.Rule]
		switch {
		case f.IsAlarm():
		case in == nil:
			r.Verdicts[f.ID] = notAsked("its rule no longer exists")
		case in.For(*f).Off:
			r.Verdicts[f.ID] = notAsked("its rule is turned off")
		default:
			in.Open = append(in.Open, f)
		}
	}
}

// checkServices runs the checks of single services on those that have changed. The others keep their earlier drafts.
func (r *run) checkServices(earlier map[catalog.ServiceKey]map[*Rule][]Draft) {
	rules := slices.DeleteFunc(slices.Clone(r.rules), func(rule *Rule) bool { return rule.CheckService == nil })
	r.byService = map[catalog.ServiceKey]map[*Rule][]Draft{}
	for _, s := range r.Services {
		if s.IsAsBefore {
			if drafts := earlier[s.ServiceKey]; drafts != nil {
				r.byService[s.ServiceKey] = drafts
			}
			continue
		}
		for _, rule := range rules {
			drafts := rule.CheckService(r.Facts, s)
			if len(drafts) == 0 {
				continue
			}
			if r.byService[s.ServiceKey] == nil {
				r.byService[s.ServiceKey] = map[*Rule][]Draft{}
			}
			r.byService[s.ServiceKey][rule] = drafts
		}
	}
}

// check runs one rule, and says why it was skipped if it was.
func (r *run) check(rule *Rule) (skipped string) {
	in := r.inputs[rule.ID]
	if in.offEverywhere {
		return ""
	}
	var result Result
	if rule.Check != nil {
		in.Unchecked = r.Report.Unchecked
		result = rule.Check(in)
	}
	if rule.CheckService != nil {
		for _, s := range r.Services {
			result.Add(r.byService[s.ServiceKey][rule]...)
		}
	}
	for at := range result.Findings {
		r.addDraft(in, &result.Findings[at])
	}
	if rule.Foresees {
		r.foresee(in, result.Unchecked)
	}
	for _, open := range in.Open {
		if r.byID[open.ID] == nil {
			r.Verdicts[open.ID] = r.verdictOn(open, in, &result)
		}
	}
	r.noteChecked(result.Checked...)
	r.noteUnchecked(result.Unchecked...)
	r.Verify = append(r.Verify, result.Verify...)
	r.IdleRules[rule.ID] = result.Skipped != ""
	return result.Skipped
}

func (r *run) addDraft(in *Input, d *Draft) {
	d.Rule = in.rule.ID
	own := in.For(d.Finding)
	if own.Off || r.lacksItsScheduler(d, in.rule) || r.isOnUnreadField(d) {
		return
	}
	d.Severity = cmp.Or(d.Severity, own.Severity, in.rule.Severity)
	d.ValueLabels = cmp.Or(d.ValueLabels, in.rule.ValueLabels)
	d.Worsens = in.rule.Worsens
	d.ID = d.Identify()
	r.allowForController(d)
	if same := r.byID[d.ID]; same != nil {
		same.merge(*d)
		return
	}
	r.noteDeclarations(d, in.rule)
	r.byID[d.ID] = &ruledDraft{Draft: *d, rule: in.rule}
	r.drafts = append(r.drafts, r.byID[d.ID])
}

// isOnUnreadField reports a difference in a field that the agent in use has dropped from its answers.
func (r *run) isOnUnreadField(d *Draft) bool {
	site := r.Coverage.Site(d.Scope)
	if site == nil || !site.DropsField(d.Field) {
		return false
	}
	r.noteUnchecked(finding.Unchecked{What: d.Field + " in " + site.Label(), Why: site.EntriesWhy, Failure: true})
	return true
}

// lacksItsScheduler reports a draft on a scheduler's instances, by a rule that asks that scheduler, while it does not answer.
// Its word might have excused them. An outage is one whatever it would say.
func (r *run) lacksItsScheduler(d *Draft, rule *Rule) bool {
	scheduler := evidence.Nomad
	isNomads := func(i finding.Instance) bool { return IsNomadTask(i.ID) }
	switch {
	case rule.Outage:
		return false
	case d.Writer == catalog.WriterK8sInject, d.Writer == catalog.WriterK8sSync:
		scheduler = evidence.Kubernetes
	case d.Writer != catalog.WriterNomad && !slices.ContainsFunc(d.Instances, isNomads):
		return false
	}
	return r.Evidence.Of(scheduler).Err != nil && slices.Contains(rule.Needs, evidence.Kind(scheduler))
}

func (r *run) noteRunningJobs() {
	r.RunningJobs = map[string]bool{}
	for _, b := range r.ExpectedServices {
		job := b.Want.Job
		if job == nil {
			continue
		}
		if len(b.Slots) > 0 || r.Past.Jobs[job.Key()] {
			r.RunningJobs[job.Key()] = true
		}
	}
	// A job that no spec names is forgotten, unless one that could not be read may name it.
	for job := range r.Past.Jobs {
		if !r.SpecsWhole {
			r.RunningJobs[job] = true
		}
	}
}
