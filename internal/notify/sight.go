package notify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// The alerts about the auditor's own view. They go through the ledger as findings do.
const (
	ruleSightLost  = "sight-lost"
	ruleIncomplete = "audit-incomplete"
)

// ruleNarrowView is the audit's finding about ACLs, which says the same as a ruleSightLost alert.
const ruleNarrowView = "view-incomplete"

// sight is what a result says of the auditor's own view.
type sight struct {
	alerts []finding.Finding
	// readAny is false if nothing of Consul could be read.
	readAny bool
	// outOfScope holds the IDs of the alerts for sites that are no longer audited.
	outOfScope map[string]bool
}

func sightID(site string) string { return ruleSightLost + ":" + site }

func (l *ledger) assess(r *finding.Result) sight {
	sites := r.Coverage.Catalog.Sites
	s := sight{
		outOfScope: map[string]bool{},
		readAny:    slices.ContainsFunc(sites, func(z catalog.Site) bool { return z.Visibility != catalog.Unread }),
	}
	// An outage is one alert, whether or not the names of the sites can be learnt during it.
	if !s.readAny && (l.Alerts[sightID("")] != nil || len(sites)+len(l.Sites) == 0) {
		s.lose("", failures(r, nil), r)
		return s
	}
	if len(sites) == 0 {
		for name := range l.Sites {
			s.lose(name, failures(r, nil), r)
		}
		return s
	}

	best := map[string]catalog.Visibility{}
	for _, z := range sites {
		name := z.Datacenter + "/" + z.Partition
		best[name] = z.Visibility
		if before, known := l.Sites[name]; known {
			best[name] = min(before, z.Visibility)
		}
		if z.Visibility >= catalog.Partial || z.Visibility > best[name] {
			s.lose(name, z.Why, r)
		}
	}
	for name := range l.Sites {
		if _, still := best[name]; !still {
			s.outOfScope[sightID(name)] = true
		}
	}
	l.Sites = best

	if why := failures(r, sites); why != "" && s.readAny {
		s.alerts = append(s.alerts, finding.Finding{
			ID: ruleIncomplete, Rule: ruleIncomplete, Severity: finding.Error, Message: "The audit is incomplete. " + why,
			Advice: "What could not be read is not checked.",
		})
	}
	return s
}

func (s *sight) lose(site, why string, r *finding.Result) {
	f := finding.Finding{
		ID: sightID(site), Rule: ruleSightLost, Severity: finding.Error, Message: "Lost sight of Consul. " + why,
		Advice: "Nothing there is checked or resolved until it can be read again.",
	}
	f.Datacenter, f.Partition, _ = strings.Cut(site, "/")
	// A team that has waived a narrow view hears once that it narrowed, and is not reminded.
	z := r.Coverage.Catalog.Site(f.Scope)
	for at := range r.Waived {
		if waived := &r.Waived[at]; z != nil && z.Visibility < catalog.Partial && sameView(waived, &f) {
			f.WaivedFor = cmp.Or(waived.WaivedFor, "waived")
		}
	}
	s.alerts = append(s.alerts, f)
}

func sameView(f, lost *finding.Finding) bool {
	return f.Rule == ruleNarrowView && lost.Rule == ruleSightLost &&
		f.Datacenter == lost.Datacenter && cmp.Or(f.Partition, lost.Partition) == lost.Partition
}

// covers reports whether an alert already says what the finding does.
func (s *sight) covers(f *finding.Finding) bool {
	for at := range s.alerts {
		if sameView(f, &s.alerts[at]) {
			return true
		}
	}
	return false
}

// checked reports whether an alert that the result lacks is over.
func (s *sight) checked(f *finding.Finding, r *finding.Result) bool {
	if isAboutSight(f) {
		return s.readAny
	}
	return r.Coverage.Checked(f)
}

func isAboutSight(f *finding.Finding) bool {
	return f.Rule == ruleSightLost || f.Rule == ruleIncomplete
}

// failures says what could not be read, but for what follows from the state of the sites.
func failures(r *finding.Result, sites []catalog.Site) string {
	const named = 3
	var reasons []string
	for _, u := range r.Unchecked {
		explained := slices.ContainsFunc(sites, func(z catalog.Site) bool {
			return z.Visibility != catalog.Full && (z.Why != "" && strings.Contains(u.Why, z.Why) || u.Why == z.EntriesWhy)
		})
		if u.Failure && !u.Excused && !explained {
			reasons = append(reasons, u.What+": "+u.Why)
		}
	}
	if len(reasons) > named {
		reasons = append(reasons[:named], fmt.Sprintf("and %d more", len(reasons)-named))
	}
	return strings.Join(reasons, "; ")
}
