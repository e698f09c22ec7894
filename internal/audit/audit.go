// Package audit judges a catalog. It is pure: expectations, a snapshot, changes and the time go in,
// and a Result comes out.
package audit

import (
	"cmp"
	"fmt"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
)

// Auditor audits one catalog again and again, and judges only the services that changed in between.
// The zero value is ready. It is not safe for concurrent use.
type Auditor struct {
	services map[catalog.ServiceKey]*service
}

// verdict is a finding of a rule's eachService, by the rule's place in the table.
type verdict struct {
	rule    int
	finding finding.Finding
}

// Run audits the input once.
func Run(in Input) *finding.Result { return new(Auditor).Run(in) }

// Run gives the same result as the package's Run.
func (a *Auditor) Run(in Input) *finding.Result {
	p := newPass(in)
	p.bind(a.services)
	a.services = p.byKey
	p.noteCoverage()

	rules := Rules()
	found := make([][]finding.Finding, len(rules))
	for _, s := range p.services {
		for _, v := range p.judge(s, rules) {
			found[v.rule] = append(found[v.rule], v.finding)
		}
	}
	for _, rule := range rules {
		p.result.Coverage.Rules[rule.ID] = !in.Settings.Rules[rule.ID].Off
		if rule.Basis == OnSpecs && len(p.Specs.Errors) > 0 {
			p.blind(rule.ID)
		}
	}
	var all []finding.Finding
	for at, rule := range rules {
		settings := in.Settings.Rules[rule.ID]
		if settings.Off {
			continue
		}
		settings.Threshold, settings.Window = cmp.Or(settings.Threshold, rule.Threshold), cmp.Or(settings.Window, rule.Window)
		if rule.whole != nil {
			found[at] = append(found[at], rule.whole(p, settings)...)
		}
		for _, f := range found[at] {
			f.Rule, f.Severity = rule.ID, cmp.Or(f.Severity, settings.Severity, rule.Severity)
			f.ID, f.FirstSeen = f.Identify(), in.Now
			all = append(all, f)
		}
	}
	p.summariseChurn()
	all = p.fold(merge(all))
	for at := range all {
		p.mask(&all[at])
	}
	finding.Sort(all)
	p.waive(all)
	p.maskNotes()
	return p.result
}

func newPass(in Input) *pass {
	if in.Specs == nil {
		in.Specs = &spec.Set{}
	}
	if in.Masker == nil {
		in.Masker = secret.New(secret.NewKey(), in.Specs.Secrets, in.Specs.SecretFields)
	}
	return &pass{
		Input: in, groups: map[allocationGroup]bool{}, narrowed: map[*catalog.Site][]int{},
		result: &finding.Result{
			Schema: finding.Schema, Complete: true, Time: in.Now, ViewTime: in.Snapshot.Time,
			Coverage: finding.Coverage{
				Catalog: in.Snapshot.Coverage,
				Rules:   map[string]bool{}, Held: map[string]bool{}, Unknown: map[catalog.ServiceKey]bool{},
			},
		},
	}
}

func (p *pass) judge(s *service, rules []Rule) []verdict {
	if !s.judged {
		s.judged = true
		for at, rule := range rules {
			if rule.eachService != nil {
				for _, f := range rule.eachService(p, s) {
					s.verdicts = append(s.verdicts, verdict{at, f})
				}
			}
		}
	}
	return s.verdicts
}

// merge leaves one finding for each ID: the worst, naming the instances of all.
func merge(findings []finding.Finding) []finding.Finding {
	var merged []finding.Finding
	places := make(map[string]int, len(findings))
	for _, f := range findings {
		at, seen := places[f.ID]
		if !seen {
			places[f.ID], merged = len(merged), append(merged, f)
			continue
		}
		kept := &merged[at]
		if f.Severity > kept.Severity {
			*kept, f = f, *kept
		}
		for _, i := range f.Instances {
			if len(kept.Instances) < finding.MaxInstances && !slices.Contains(kept.Instances, i) {
				kept.Instances = append(slices.Clip(kept.Instances), i)
			}
		}
		kept.Count = max(kept.Count, f.Count)
	}
	return merged
}

func (p *pass) mask(f *finding.Finding) {
	owner := cmp.Or(f.Service, f.Node)
	f.Expected, f.Actual = p.Masker.Value(owner, f.Field, f.Expected), p.Masker.Value(owner, f.Field, f.Actual)
	f.Message, f.Advice = p.Masker.Text(f.Message), p.Masker.Text(f.Advice)
}

func (p *pass) maskNotes() {
	for at := range p.result.Unchecked {
		u := &p.result.Unchecked[at]
		u.What, u.Why = p.Masker.Text(u.What), p.Masker.Text(u.Why)
	}
}

// counted writes a number with its noun.
func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
