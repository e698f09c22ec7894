package audit

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
)

func notAsked(why string) finding.Verdict {
	return finding.Verdict{Decision: finding.NotAsked, Reason: why}
}

func notChecked(why string) finding.Verdict {
	return finding.Verdict{Decision: finding.NotChecked, Reason: why}
}

// verdictOn decides what becomes of an open finding that its rule did not find again. It is found right only
// if everything that the rule needs was read for its subject. The rule can keep it open, but cannot resolve it.
func (r *run) verdictOn(f *finding.Finding, in *Input, result *Result) finding.Verdict {
	if why := r.whyNotAsked(f, in.rule); why != "" {
		return notAsked(why)
	}
	if why := r.Evidence.Of(evidence.Catalog).WhyUnchecked(f); why != "" {
		r.noteUnseen(f)
		return notChecked(why)
	}
	read := []string{evidence.Catalog.Name()}
	needs := in.rule.Needs
	if f.Planned && !slices.Contains(needs, evidence.Kind(evidence.Specs)) {
		needs = append(slices.Clip(needs), evidence.Specs)
	}
	for _, kind := range needs {
		reading := r.Evidence.Of(kind)
		if why := reading.WhyUnchecked(f); why != "" {
			return notChecked(why)
		}
		if reading.Asked() {
			read = append(read, kind.Name())
		}
	}
	if why := r.whyNothingToJudge(f, in.rule); why != "" {
		return notChecked(why)
	}
	if r.mayLackItsChecks(f) {
		return notChecked(whyTooNew)
	}
	if result.Skipped != "" && !slices.Contains(result.lookedAt, f) {
		return notChecked(result.Skipped)
	}
	if verdict, decided := result.verdicts[f.ID]; decided {
		return verdict
	}
	return finding.Verdict{Decision: finding.FoundRight, Reason: "its rule no longer finds it, and has read: " + strings.Join(read, ", ")}
}

const whyTooNew = "an instance has only just been registered"

// mayLackItsChecks reports an outage whose service passes only by a new instance of Nomad's with no check. Nomad registers those a moment later.
func (r *run) mayLackItsChecks(f *finding.Finding) bool {
	s := r.Service(f.ServiceKey())
	isBare := func(i *catalog.Instance) bool { return len(i.Checks) == 0 && IsNomadTask(i.ID) }
	return f.Down && s != nil && slices.ContainsFunc(s.Instances, isBare) && r.SeenChanging(s.ServiceKey, SameMoment)
}

// whyNotAsked says why nobody asks about the finding any more, or nothing if somebody may.
func (r *run) whyNotAsked(f *finding.Finding, rule *Rule) string {
	if r.leftTheScope(f.Scope) {
		return "its datacenter, partition or namespace is no longer audited"
	}
	for _, kind := range f.Evidence {
		if !r.Evidence.Named(kind).Asked() {
			return "the audit no longer reads " + kind
		}
	}
	schedulersSeeIt := r.Evidence.Of(evidence.Nomad).WhyUnchecked(f) == "" && r.Evidence.Of(evidence.Kubernetes).WhyUnchecked(f) == ""
	if wasDeclared(f, rule) && r.SpecsWhole && schedulersSeeIt && len(r.declarationsOf(f, rule)) == 0 {
		return "no spec declares it any more"
	}
	return ""
}

// wasDeclared reports whether the finding is a difference from a spec that asked for its subject.
func wasDeclared(f *finding.Finding, rule *Rule) bool {
	return f.Source.File != "" && rule.Source != RefersToIt && !f.Planned
}

func (r *run) leftTheScope(scope catalog.Scope) bool {
	sites := r.Coverage.Sites
	// The partitions of a datacenter that cannot be read are not known.
	unknown := slices.ContainsFunc(sites, func(site catalog.Site) bool {
		return !site.Readable() && cmp.Or(scope.Datacenter, site.Datacenter) == site.Datacenter
	})
	return len(sites) > 0 && !unknown && len(r.Coverage.SitesFor(scope)) == 0
}

// whyNothingToJudge keeps a difference from a spec from resolving because its subject has gone altogether.
func (r *run) whyNothingToJudge(f *finding.Finding, rule *Rule) string {
	if !wasDeclared(f, rule) {
		return ""
	}
	declarations := r.declarationsOf(f, rule)
	switch {
	case len(declarations) == 0:
		return "its spec was not read"
	case slices.ContainsFunc(declarations, func(d declaration) bool { return d.registered }):
		return ""
	case slices.ContainsFunc(declarations, func(d declaration) bool { return d.required }):
		return "nothing of it is registered"
	}
	return ""
}

// noteUnseen deals with a finding that ACLs may hide: it asks for a read by name, where that would settle it.
// Where Consul does not say what it hides, the audit cannot be called complete.
func (r *run) noteUnseen(f *finding.Finding) {
	site := evidence.UncheckedSite(r.Snapshot, f)
	switch {
	case site == nil:
	case site.Visibility == catalog.Filtered:
		r.Verify = append(r.Verify, evidence.ServicesOf(f)...)
	case site.Visibility == catalog.Unverifiable && f.Severity > finding.Info:
		r.noteUnchecked(hidden(site, "what earlier findings in "+site.Label()+" are about", site.Why))
	}
}

// judgePending lets a pending finding that was not found again be forgotten, unless its rule lacked evidence for it.
func (r *run) judgePending(pending map[string]*finding.Finding) {
	for id, f := range pending {
		if r.byID[id] != nil {
			continue
		}
		r.Verdicts[id] = finding.Verdict{Decision: finding.FoundRight}
		in := r.inputs[f.Rule]
		if in == nil || r.leftTheScope(f.Scope) {
			continue
		}
		if r.mayLackItsChecks(f) {
			r.Verdicts[id] = notChecked(whyTooNew)
		}
		for _, kind := range append([]evidence.Kind{evidence.Catalog}, in.rule.Needs...) {
			if why := r.Evidence.Of(kind).WhyUnchecked(f); why != "" {
				r.Verdicts[id] = notChecked(why)
				break
			}
		}
	}
}
