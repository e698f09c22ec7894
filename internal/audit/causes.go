package audit

import (
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// accounts gives the ID of the finding, of one rule, that accounts for each instance or node.
type accounts map[Target]string

// of gives the finding that accounts for an instance or for its whole node, if there is one.
func (a accounts) of(scope catalog.Scope, node, instance string) string {
	if id := a[Target{Node: scope.Node(node), ID: instance}]; id != "" {
		return id
	}
	return a[Target{Node: scope.Node(node)}]
}

// findCauses turns the drafts into what was found, each with the findings from which it may follow.
// Which of those is its cause depends on the waivers, and so is for the lifecycle to say.
func (r *run) findCauses() {
	byRule := map[*Rule]accounts{}
	for _, d := range r.drafts {
		for _, target := range d.AccountsFor {
			if byRule[d.rule] == nil {
				byRule[d.rule] = accounts{}
			}
			byRule[d.rule][target] = d.ID
		}
	}
	r.Found = make([]finding.Found, 0, len(r.drafts))
	for _, d := range r.drafts {
		settings := r.inputs[d.Rule].For(d.Finding)
		r.Found = append(r.Found, finding.Found{
			Finding: d.Finding, Wait: d.Wait, OwnHold: settings.Hold, Causes: r.causesOf(d, byRule), Sudden: d.rule.Explains.OnlyLater,
			Outage: d.rule.Outage, ToldByCause: d.ToldByCause, NarrowView: d.NarrowView,
			SeverityFixed: d.KeepsSeverity || settings.Severity != 0,
		})
		r.keepReplaced(d)
	}
}

// keepReplaced keeps open, as effects of a finding, the earlier ones that are now part of it.
func (r *run) keepReplaced(d *ruledDraft) {
	for _, open := range d.Replaces {
		if _, notFound := r.Verdicts[open.ID]; !notFound {
			continue
		}
		delete(r.Verdicts, open.ID)
		part := finding.Found{Finding: *open, Causes: []string{d.ID}, ToldByCause: true}
		part.Reason = ""
		r.Found = append(r.Found, part)
	}
}

func (r *run) causesOf(d *ruledDraft, byRule map[*Rule]accounts) []string {
	var causes []string
	if parent := WithoutSidecar(d.Service); parent != d.Service && d.rule.SidecarFollows {
		same := d.Finding
		same.Service = parent
		same.Matter = ""
		causes = append(causes, same.Identify())
	}
	if d.PartOf != nil {
		whole := *d.PartOf
		whole.Rule = d.Rule
		causes = append(causes, whole.Identify())
	}
	if len(byRule) == 0 || d.Planned {
		return causes
	}
	for _, rule := range r.rules {
		accounted := byRule[rule]
		if accounted == nil {
			continue
		}
		if d.Kind != "" {
			if slices.Contains(rule.Explains.Rules, d.rule) {
				causes = append(causes, accounted[EntryTarget(d.Scope, d.Kind+"/"+d.Service)])
			}
			continue
		}
		if rule.Explains.Failures && d.Failing {
			causes = append(causes, accounted[Target{Service: d.Service}], causeOfAll(accounted, d))
		}
		if rule.Explains.Removals && d.Absent.Count > 0 {
			causes = append(causes, accounted[Target{Service: d.Absent.Service.Name}], r.causeOfAbsence(rule, accounted, d.Absent))
		}
		if rule.Explains.Leftovers && d.Surplus > 0 {
			causes = append(causes, r.causeOfSurplus(accounted, d))
		}
		if slices.Contains(rule.Explains.Rules, d.rule) {
			causes = append(causes, causeOfAll(accounted, d), accounted[Lack(d.Absent.Service)])
		}
	}
	return slices.DeleteFunc(causes, func(id string) bool { return id == "" })
}

// causeOfAll gives a finding if all that the draft is about is accounted for.
func causeOfAll(accounted accounts, d *ruledDraft) string {
	if len(d.Instances) == 0 {
		return accounted.of(d.Scope, d.Node, "")
	}
	if d.Count > len(d.Instances) && d.Worsens != finding.ByRepeats {
		return ""
	}
	if slices.ContainsFunc(d.Instances, func(i finding.Instance) bool { return accounted.of(d.Scope, i.Node, i.ID) == "" }) {
		return ""
	}
	return accounted.of(d.Scope, d.Instances[0].Node, d.Instances[0].ID)
}

// causeOfAbsence gives a finding if enough of the instances that were removed are accounted for.
func (r *run) causeOfAbsence(rule *Rule, accounted accounts, absent Absence) string {
	needed := absent.Count
	for t := range r.removalsBehind(absent) {
		if rule.Explains.RemovalsFor > 0 && r.Now.Sub(t.Last().Time) > rule.Explains.RemovalsFor {
			continue
		}
		id := accounted.of(t.Scope, t.Node, t.ID)
		if id != "" {
			needed--
		}
		if needed == 0 {
			return id
		}
	}
	return ""
}

// causeOfSurplus gives a finding if enough of the service's instances are accounted for.
func (r *run) causeOfSurplus(accounted accounts, d *ruledDraft) string {
	needed := d.Surplus
	for _, i := range r.Snapshot.Services[d.ServiceKey()] {
		id := accounted.of(i.Scope, i.Node, i.ID)
		if id != "" {
			needed--
		}
		if needed == 0 {
			return id
		}
	}
	return ""
}
