package audit

import (
	"cmp"
	"fmt"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

const viewIncompleteID = "view-incomplete"

// viewRules come last in the table, since the other rules find out what is hidden.
var viewRules = []Rule{{
	ID: viewIncompleteID, Severity: finding.Warning, Basis: OnCatalog, whole: viewIncomplete,
	Summary: "ACLs hide part or all of the catalog",
	Explanation: `Consul answers a token that may not see something with a shorter list, not with an error. This rule fires when Consul says that it hid something, when not even Consul's own service shows, and when something expected is absent and Consul cannot say whether it is hidden: with ACLs on and no token, or on servers before 1.11.

What is hidden is never reported as missing, and the audit exits with 2. Give the auditor a token with the policy in configs/consul-policy.hcl. To audit a narrow view on purpose, waive this rule: the report stays incomplete, but the exit code then follows the findings.`,
}}

func viewIncomplete(p *pass, _ RuleSettings) (findings []finding.Finding) {
	for at := range p.Snapshot.Coverage.Sites {
		site := &p.Snapshot.Coverage.Sites[at]
		if len(p.narrowed[site]) == 0 {
			continue
		}
		findings = append(findings, finding.Finding{
			Scope:    site.Scope(),
			Expected: catalog.Text("the whole catalog"), Actual: catalog.Text("a view that ACLs narrow"),
			Count: 1, Writer: catalog.WriterConsul,
			Message: p.result.Unchecked[p.narrowed[site][0]].Why,
			Advice:  `Give the auditor a token that may read node_prefix "", service_prefix "" and mesh.`,
		})
	}
	return findings
}

// excuse lets a waived view-incomplete finding cover the failures that it stands for.
func (p *pass) excuse(f *finding.Finding) {
	if f.Rule == viewIncompleteID {
		for _, at := range p.narrowed[p.Snapshot.Coverage.Site(f.Scope)] {
			p.result.Unchecked[at].Excused = true
		}
	}
}

func siteLabel(z *catalog.Site) string {
	if z.Partition == catalog.Default {
		return z.Datacenter
	}
	return z.Datacenter + ", partition " + z.Partition
}

// noteCoverage says what was read, and what was not.
func (p *pass) noteCoverage() {
	r := p.result
	r.Summary = finding.Summary{Services: len(p.Snapshot.Services), Nodes: len(p.Snapshot.Nodes), ConfigEntries: len(p.Snapshot.Entries)}
	for _, instances := range p.Snapshot.Services {
		r.Summary.Instances += len(instances)
	}
	if len(p.Snapshot.Coverage.Sites) == 0 {
		r.Fail("the catalog", cmp.Or(p.Snapshot.Coverage.Unreachable, "nothing was read"))
	}
	for at := range p.Snapshot.Coverage.Sites {
		site := &p.Snapshot.Coverage.Sites[at]
		if !slices.Contains(r.Datacenters, site.Datacenter) {
			r.Datacenters = append(r.Datacenters, site.Datacenter)
		}
		switch site.Visibility {
		case catalog.Unread:
			r.Fail("the catalog of "+siteLabel(site), site.Why)
		case catalog.Partial:
			r.Fail("part of the catalog of "+siteLabel(site), site.Why)
		case catalog.Filtered:
			p.hidden(site, "what is hidden in "+siteLabel(site), site.Why)
		case catalog.Full, catalog.Unverifiable:
		}
	}
	p.noteSpecs()
}

func (p *pass) noteSpecs() {
	for _, err := range p.Specs.Errors {
		p.result.Fail("spec "+finding.Source{File: err.File, Line: err.Line}.String(), err.Message)
	}
	for _, u := range p.Specs.Unchecked {
		p.result.Unchecked, p.result.Complete = append(p.result.Unchecked, u), p.result.Complete && !u.Failure
	}
	if !p.Specs.Given() {
		if len(p.Specs.Errors) == 0 {
			p.unchecked("drift", "no --spec or --nomad")
		}
		return
	}
	if len(p.services) > 0 && len(p.Specs.Files) > 0 {
		p.checked("drift from " + counted(len(p.Specs.Files), "spec file"))
	}
	if len(p.services) > 0 && p.Specs.Allocations != nil {
		p.checked("drift from live Nomad")
	}
	unknown := 0
	var outside []string
	for _, c := range p.claims {
		if len(c.sites) == 0 {
			outside = append(outside, c.Name.String())
		} else if c.Origin != spec.Native {
			unknown += unknownValues(c.Service)
		}
	}
	if len(outside) > 0 && len(p.Snapshot.Coverage.Sites) > 0 {
		p.unchecked(namesOrCount(outside, "expected service"), "outside the datacenters, partitions and namespaces that were scanned")
	}
	if unknown > 0 {
		p.unchecked(counted(unknown, "value")+" in the specs", "known only at run time, so any text matches")
	}
}

func unknownValues(e *spec.Service) (n int) {
	count := func(pattern spec.Pattern) {
		if !pattern.Known() {
			n++
		}
	}
	count(e.Name)
	for _, tag := range cmp.Or(e.Tags, &spec.Tags{}).Items {
		count(tag)
	}
	for _, value := range e.Meta.Values {
		count(value)
	}
	return n
}

// namesOrCount names a few, and counts the rest.
func namesOrCount(names []string, noun string) string {
	const shown = 3
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	text := counted(len(names), noun) + " ("
	for at, name := range names[:min(len(names), shown)] {
		if at > 0 {
			text += ", "
		}
		text += name
	}
	if len(names) > shown {
		text += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return text + ")"
}
