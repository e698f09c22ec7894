package audit

import (
	"cmp"
	"fmt"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// aboutEntry starts a finding on a config entry. Where the entry has no writer's mark, the spec tells whose it is.
func aboutEntry(want *spec.Entry, scope catalog.Scope, marked catalog.Writer) finding.Finding {
	if marked == catalog.WriterUnknown && want.Origin != spec.ConsulFile {
		marked = writerOfOrigin(want.Origin)
	}
	return finding.Finding{Scope: scope, Kind: want.Kind, Service: want.Name, Count: 1, Source: want.Source, Writer: marked}
}

// rewriteAdvice says how to make the owner write an entry or a node again.
func rewriteAdvice(origin spec.Origin) string {
	switch origin {
	case spec.Terraform:
		return "Apply the Terraform configuration again"
	case spec.Kubernetes:
		return "consul-k8s does not watch Consul. See why the resource is not synced (kubectl describe), or restart its controller"
	default:
		return "Write the entry again (consul config write)"
	}
}

func configEntryMissing(p *pass, _ RuleSettings) (findings []finding.Finding) {
	for _, c := range p.entryClaims() {
		if len(c.homes) > 0 || len(c.sites) == 0 || c.mayBeUnscanned() || !c.surelySeen() {
			continue
		}
		f := aboutEntry(c.Entry, c.place(), catalog.WriterUnknown)
		f.Expected, f.Message = catalog.Text(c.label()), "the config entry does not exist"
		f.Advice = rewriteAdvice(c.Origin) + ", or take it out of the spec if it is retired."
		findings = append(findings, f)
	}
	return findings
}

// configEntryDrift holds each entry against the spec that it is nearest to. That its specs disagree is
// duplicate-owner's to report.
func configEntryDrift(p *pass, _ RuleSettings) (findings []finding.Finding) {
	type match struct {
		want    *spec.Entry
		changes []catalog.FieldChange
	}
	var entries []*catalog.Entry
	nearest := map[*catalog.Entry]match{}
	for _, c := range p.entryClaims() {
		for _, home := range c.homes {
			best, seen := nearest[home]
			if !seen {
				entries = append(entries, home)
			}
			if changes := entryChanges(c.Entry, home); !seen || len(changes) < len(best.changes) {
				nearest[home] = match{c.Entry, changes}
			}
		}
	}
	for _, entry := range entries {
		m := nearest[entry]
		for _, change := range m.changes {
			f := aboutEntry(m.want, entry.Scope, entry.Writer)
			f.Field, f.Message = change.Field, describeEntryChange(change)
			f.Expected, f.Actual = p.Masker.EntryValue(entry.Name, f.Field, change.Before), p.Masker.EntryValue(entry.Name, f.Field, change.After)
			f.Advice = rewriteAdvice(m.want.Origin) + ", or update the spec if Consul is right."
			findings = append(findings, f)
		}
	}
	return findings
}

func describeEntryChange(change catalog.FieldChange) string {
	if change.Before.Kind == catalog.AbsentValue || change.After.Kind == catalog.AbsentValue {
		return describeDifference(difference{field: change.Field, expected: change.Before, actual: change.After})
	}
	return change.Field + " differs"
}

func entryNamespaceDrift(p *pass, _ RuleSettings) (findings []finding.Finding) {
	for _, c := range p.entryClaims() {
		if !c.strayed {
			continue
		}
		for _, home := range c.homes {
			f := aboutEntry(c.Entry, home.Scope, home.Writer)
			field, want, have := "namespace", c.Namespace, home.Namespace
			if !fits(c.Partition, home.Partition) {
				field, want, have = "partition", c.Partition, home.Partition
			}
			f.Field, f.Expected, f.Actual = field, catalog.Text(want), catalog.Text(have)
			f.Message = "the config entry is in another " + field + " than expected"
			f.Advice = fmt.Sprintf("Write it in the right %s and delete this one, or update the spec.", field)
			if !p.Snapshot.Coverage.Site(home.Scope).Enterprise {
				f.Advice = fmt.Sprintf("This Consul has no %ss. Take the %[1]s out of the spec or the auditor's config, or use Consul Enterprise.", field)
			}
			findings = append(findings, f)
		}
	}
	return findings
}

func entryDuplicateOwners(p *pass, _ RuleSettings) (findings []finding.Finding) {
	first := map[catalog.EntryKey]*entryClaim{}
	for _, c := range p.entryClaims() {
		for _, site := range c.sites {
			if site.Enterprise && site.Partition != cmp.Or(c.Partition, catalog.Default) && len(c.sites) > 1 {
				continue
			}
			key := catalog.EntryKey{Kind: c.Kind, Name: c.Name}
			key.Scope = catalog.Scope{Datacenter: site.Datacenter, Partition: site.Partition, Namespace: c.namespaceIn(site)}
			other := first[key]
			if other == nil {
				first[key] = c
				continue
			}
			if changes := withoutPaths(entryChanges(other.Entry, c.Entry.Entry), c.Ignore); len(changes) > 0 {
				f := aboutEntry(c.Entry, c.place(), catalog.WriterUnknown)
				f.Field, f.Expected = "owner", catalog.Text("one declaration")
				f.Actual = catalog.List([]string{other.Source.String(), c.Source.String()})
				f.Message = "two specs declare this config entry and disagree on " + changes[0].Field
				f.Advice = "Keep one of the two declarations: each write replaces the whole entry. If they are for different clusters, exclude one."
				findings = append(findings, f)
			}
		}
	}
	return findings
}
