package audit

import (
	"cmp"
	"errors"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

const noisiestShown = 10

func failure(what, why string) finding.Unchecked {
	return finding.Unchecked{What: what, Why: why, Failure: true}
}

func failureIn(site *catalog.Site, what, why string) finding.Unchecked {
	return finding.Unchecked{What: what, Why: why, Failure: true, Site: site.Scope()}
}

// hidden is a failure that ACLs cause.
func hidden(site *catalog.Site, what, why string) finding.Unchecked {
	u := failureIn(site, what, why)
	u.Hidden = true
	return u
}

// Unseen gathers, by site, the names of expected things that may be out of sight there.
type Unseen map[*catalog.Site][]string

// Add notes a name in some sites.
func (u Unseen) Add(name string, sites ...*catalog.Site) {
	for _, site := range sites {
		u[site] = append(u[site], name)
	}
}

// Failures words what was gathered. It makes the audit incomplete.
func (u Unseen) Failures(facts *Facts, noun string) []finding.Unchecked {
	var failures []finding.Unchecked
	for at := range facts.Snapshot.Coverage.Sites {
		site := &facts.Snapshot.Coverage.Sites[at]
		if len(u[site]) == 0 || !site.Readable() { // An unread site has its own failure.
			continue
		}
		what := phrase.CountAndName(u[site], noun) + " in " + site.Label()
		why := cmp.Or(site.Why, site.EntriesWhy, "they were not read")
		switch {
		case site.Visibility == catalog.Partial:
			failures = append(failures, failureIn(site, what, why))
		case site.Visibility != catalog.Full || site.EntriesHidden:
			failures = append(failures, hidden(site, what, why))
		default:
			failures = append(failures, failure(what, why))
		}
	}
	return failures
}

// noteUnchecked says each thing once, however many rules bring it up.
func (r *run) noteUnchecked(notes ...finding.Unchecked) {
	for _, note := range notes {
		if !slices.Contains(r.Report.Unchecked, note) {
			r.addUnchecked(note)
		}
	}
}

func (r *run) addUnchecked(note finding.Unchecked) {
	r.Report.Unchecked = append(r.Report.Unchecked, note)
	r.Report.Complete = r.Report.Complete && !note.Failure
}

func (r *run) noteChecked(texts ...string) {
	for _, text := range texts {
		if !slices.Contains(r.Report.Checked, text) {
			r.Report.Checked = append(r.Report.Checked, text)
		}
	}
}

// describeEvidence starts the report with what was read, and what was not.
func (r *run) describeEvidence() {
	r.Report = finding.Result{Schema: finding.Schema, Complete: true, Time: r.Now, ViewTime: cmp.Or(r.Snapshot.AsOf, r.Snapshot.Time)}
	r.describeCatalog()
	r.describeSpecs()
	r.describeCluster()
	r.describeExpectations()
	r.describeChanges()
	if len(r.Services) > 0 {
		r.noteChecked("catalog faults")
	}
}

func (r *run) describeCatalog() {
	summary := &r.Report.Summary
	*summary = finding.Summary{Services: len(r.Snapshot.Services), Nodes: len(r.Snapshot.Nodes), ConfigEntries: len(r.Snapshot.Entries)}
	for _, instances := range r.Snapshot.Services {
		summary.Instances += len(instances)
	}
	if err := r.Evidence.Of(evidence.Catalog).Err; err != nil {
		r.addUnchecked(failure("the catalog", err.Error()))
	}
	for at := range r.Coverage.Sites {
		site := &r.Coverage.Sites[at]
		if !slices.Contains(r.Report.Datacenters, site.Datacenter) {
			r.Report.Datacenters = append(r.Report.Datacenters, site.Datacenter)
		}
		if site.NewerServers != "" {
			r.noteUnchecked(finding.Unchecked{
				What: "kinds of config entry and fields that are new in Consul " + site.NewerServers,
				Why:  "the servers are newer than this auditor knows; upgrade it",
			})
		}
		switch site.Visibility {
		case catalog.Unread:
			r.addUnchecked(failureIn(site, "the catalog of "+site.Label(), site.Why))
		case catalog.Partial:
			r.addUnchecked(failureIn(site, "part of the catalog of "+site.Label(), site.Why))
		case catalog.Filtered:
			r.addUnchecked(hidden(site, "what is hidden in "+site.Label(), site.Why))
		case catalog.Full, catalog.Unverifiable:
		}
	}
}

func (r *run) describeSpecs() {
	r.describeFailure("the spec files", r.Evidence.Of(evidence.Specs).Err)
	r.describeFailure("live Nomad", r.Evidence.Of(evidence.Nomad).Err)
	r.describeFailure("Traefik", r.Evidence.Of(evidence.Traefik).Err)
	for _, err := range r.Specs.Errors {
		r.addUnchecked(failure("spec "+finding.Source{File: err.File, Line: err.Line}.String(), err.Message))
	}
	for _, u := range r.Specs.Unchecked {
		r.addUnchecked(u)
	}
	if !r.HasSpecs() && r.SpecsWhole {
		r.addUnchecked(finding.Unchecked{What: "drift", Why: "no --spec, --nomad or --kubernetes"})
	}
	if len(r.Services) > 0 && len(r.Specs.Files) > 0 {
		r.noteChecked("drift from " + phrase.Count(len(r.Specs.Files), "spec file"))
	}
	if len(r.Services) > 0 && r.Workload.View(workload.Nomad) != nil {
		r.noteChecked("drift from live Nomad")
	}
}

func (r *run) describeFailure(what string, err error) {
	if err != nil {
		u := failure(what, err.Error())
		u.Unanswered = errors.Is(err, evidence.ErrUnanswered)
		r.addUnchecked(u)
	}
}

// describeExpectations lists what the specs declare, and no rule can judge.
func (r *run) describeExpectations() {
	var services, entries, nodes, unreadable []string
	unknown := 0
	for _, b := range r.ExpectedServices {
		if len(b.Sites) == 0 {
			services = append(services, b.Want.Name.String())
		} else if b.Want.Origin != spec.Native && b.Want.Origin != spec.Wanted {
			unknown += unknownValues(b.Want)
		}
	}
	for _, b := range r.ExpectedEntries {
		if len(b.Sites) == 0 {
			entries = append(entries, b.Want.Kind+"/"+b.Want.Name)
		}
	}
	for _, b := range r.ExpectedNodes {
		if len(b.Sites) == 0 {
			nodes = append(nodes, b.Want.Name)
		}
	}
	for _, s := range r.Services {
		if nomad := r.Workload.View(workload.Nomad); nomad != nil && evidence.HasUnreadableJob(nomad, s.Instances) {
			unreadable = append(unreadable, s.Name)
		}
	}
	note := func(names []string, noun, why string) {
		if len(names) > 0 && len(r.Coverage.Sites) > 0 {
			r.addUnchecked(finding.Unchecked{What: phrase.CountAndName(names, noun), Why: why})
		}
	}
	const outside = "outside the datacenters, partitions and namespaces that were scanned"
	note(services, "expected service", outside)
	note(entries, "config entry spec", outside)
	note(nodes, "expected node", outside)
	note(unreadable, "Nomad service", "the Nomad token cannot read their jobs")
	if unknown > 0 {
		r.addUnchecked(finding.Unchecked{
			What: phrase.Count(unknown, "value") + " in the specs", Why: "known only at run time, so any text matches",
		})
	}
}

func unknownValues(e *spec.Service) int {
	n := 0
	count := func(pattern spec.Pattern) {
		if !pattern.Known() {
			n++
		}
	}
	count(e.Name)
	if e.Tags != nil {
		for _, tag := range e.Tags.Items {
			count(tag)
		}
	}
	for _, value := range e.Meta.Values {
		count(value)
	}
	return n
}

// describeChanges adds the recent changes, and says when their record starts.
func (r *run) describeChanges() {
	changes := r.History()
	r.Report.Changes = changes.All
	r.Report.HealthChanges = changes.AllHealth
	r.Report.Noisiest = noisiest(changes)
	if len(changes.All) > 0 {
		r.Report.ChangesSince = changes.All[0].Time
	}
	for _, site := range r.Coverage.Sites {
		observed := r.Observed(site.Scope())
		if len(observed) == 0 {
			continue
		}
		if r.Report.ChangesSince.IsZero() || observed[0].From.Before(r.Report.ChangesSince) {
			r.Report.ChangesSince = observed[0].From
		}
	}
}

func noisiest(changes *history.Index) []finding.Noise {
	noise := make([]finding.Noise, 0, len(changes.ByService))
	for key, timelines := range changes.ByService {
		n := finding.Noise{Scope: key.Scope, Service: key.Name}
		for _, t := range timelines {
			n.Changes += len(t.Changes)
		}
		noise = append(noise, n)
	}
	slices.SortFunc(noise, func(a, b finding.Noise) int {
		return cmp.Or(b.Changes-a.Changes, cmp.Compare(a.Service, b.Service), a.Compare(b.Scope))
	})
	return slices.Clone(noise[:min(len(noise), noisiestShown)])
}

// describeTopics lists the rules of each topic that were skipped: in one line, if none of them ran.
func (r *run) describeTopics(skipped map[*Rule]string) {
	for _, rules := range group.InOrder(r.rules, func(rule *Rule) string { return rule.Topic }) {
		topic := rules[0].Topic
		on := slices.DeleteFunc(rules, func(rule *Rule) bool { return r.inputs[rule.ID].general.Off })
		switch {
		case topic == "":
		case len(on) == 0:
			r.addUnchecked(finding.Unchecked{What: topic, Why: "its rules are turned off"})
		case !slices.ContainsFunc(on, func(rule *Rule) bool { return skipped[rule] == "" }):
			r.addUnchecked(finding.Unchecked{What: topic, Why: skipped[on[0]]})
		default:
			for _, rule := range on {
				if skipped[rule] != "" {
					r.addUnchecked(finding.Unchecked{What: rule.ID, Why: skipped[rule]})
				}
			}
		}
	}
}
