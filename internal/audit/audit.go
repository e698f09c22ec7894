// Package audit judges a catalog. It is pure: expectations, a snapshot, changes and the time go in,
// and a Result comes out.
package audit

import (
	"cmp"
	"maps"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
)

// Run audits the input.
func Run(in Input) *finding.Result {
	if in.Specs == nil {
		in.Specs = &spec.Set{}
	}
	if in.Masker == nil {
		in.Masker = secret.New(secret.NewKey(), in.Specs.Secrets, in.Specs.SecretFields)
	}
	p := &pass{Input: in, byKey: map[catalog.ServiceKey]*service{}, result: &finding.Result{Schema: finding.Schema, Complete: true, Time: in.Now,
		Coverage: finding.Coverage{Catalog: in.Snapshot.Coverage, Rules: map[string]bool{}, Held: map[string]bool{}, Unknown: map[catalog.ServiceKey]bool{}}}}
	for _, key := range slices.SortedFunc(maps.Keys(in.Snapshot.Services), catalog.ServiceKey.Compare) {
		s := &service{ServiceKey: key, instances: in.Snapshot.Services[key]}
		for _, e := range in.Specs.Services {
			if e.Name.Match(key.Name) {
				s.expected = append(s.expected, e)
			}
		}
		p.services, p.byKey[key] = append(p.services, s), s
	}
	var all []finding.Finding
	for _, rule := range Rules() {
		p.result.Coverage.Rules[rule.ID] = true
		set := in.Settings.Rules[rule.ID]
		set.Threshold, set.Window = cmp.Or(set.Threshold, rule.Threshold), cmp.Or(set.Window, rule.Window)
		var found []finding.Finding
		if rule.whole != nil {
			found = rule.whole(p, set)
		}
		for _, s := range p.services {
			if rule.eachService != nil {
				found = append(found, rule.eachService(p, s)...)
			}
		}
		for _, f := range found {
			f.Rule, f.Severity = rule.ID, cmp.Or(f.Severity, set.Severity, rule.Severity)
			f.ID = f.Identify()
			all = append(all, f)
		}
	}
	p.summariseChurn()
	p.result.Findings = p.fold(all)
	finding.Sort(p.result.Findings)
	return p.result
}
