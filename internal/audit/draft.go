package audit

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

// Draft is a finding as a rule returns it. ID, Rule and times stay unset, and Severity too unless it is not
// the rule's usual one. Messages hold no tag or meta value: Expected and Actual carry those, and are masked.
type Draft struct {
	finding.Finding
	// Wait says how long it must last. The lifecycle does the timing.
	Wait finding.Wait
	// AccountsFor lists the instances and nodes whose state it explains.
	AccountsFor []Target
	// Absent says which instances it finds absent, and Surplus how many it finds left over.
	Absent  Absence
	Surplus int
	// PartOf is the subject of a finding of the same rule that tells of this one and others together. It may be nil.
	PartOf *finding.Finding
	// Replaces lists open findings of the same rule that are now part of this one.
	Replaces []*finding.Finding

	// SpecField is the field of a spec that leads to a finding of the plan, if that is not Field.
	SpecField string

	// Failing marks a finding on instances that are critical, which whatever explains their failures can be the cause of.
	Failing bool
	// KeepsSeverity marks one that takes no severity from the outages that it explains.
	KeepsSeverity bool
	// ToldByCause and NarrowView are as in finding.Found.
	ToldByCause, NarrowView bool
}

// Target is an instance or, with no ID, a whole node. With only a name it is whatever a service lacks.
type Target struct {
	Node    catalog.NodeKey
	ID      string
	Service string
}

// Lack is the target for what a service lacks in one site.
func Lack(service catalog.ServiceKey) Target {
	return Target{Node: service.Node(""), Service: service.Name}
}

// EntryTarget is the target for a site's config entry, which is named as KIND/NAME.
func EntryTarget(site catalog.Scope, label string) Target {
	return Target{Node: site.Node(""), ID: label}
}

// CutsOff notes a service that loses traffic, so that its team hears of the finding.
func (d *Draft) CutsOff(service catalog.ServiceKey) {
	affected := finding.Affected{Scope: service.Scope, Service: service.Name, CutOff: true}
	isSubject := service == d.ServiceKey() && d.Kind == ""
	if !isSubject && !slices.Contains(d.Affected, affected) {
		d.Affected = append(d.Affected, affected)
	}
}

// Absence is a number of instances that a service lacks.
type Absence struct {
	// Service may have empty parts in its scope, as a spec's has.
	Service catalog.ServiceKey
	Count   int
	// Instances names them, where that is possible.
	Instances []finding.Instance
}

// About starts a finding on some instances. The service of the first is its subject.
func (facts *Facts) About(instances ...*catalog.Instance) Draft {
	first := instances[0]
	var d Draft
	d.Scope = first.Scope
	d.Service = first.Service
	d.Count = len(instances)
	d.Writer = facts.Snapshot.Writer(first)
	for _, i := range instances[:min(len(instances), finding.MaxInstances)] {
		d.Instances = append(d.Instances, finding.Instance{Node: i.Node, ID: i.ID})
		d.AlsoAbout(i.ServiceKey())
	}
	return d
}

// AboutTimelines starts a finding on some instances that need not exist any more.
func AboutTimelines(timelines []*history.Timeline) Draft {
	first := timelines[0]
	var d Draft
	d.Scope = first.Scope
	d.Service = first.Name
	d.Writer = first.Last().Writer
	sorted := slices.SortedFunc(slices.Values(timelines), func(a, b *history.Timeline) int {
		return cmp.Or(strings.Compare(a.Node, b.Node), strings.Compare(a.ID, b.ID))
	})
	for _, t := range sorted[:min(len(sorted), finding.MaxInstances)] {
		d.Instances = append(d.Instances, finding.Instance{Node: t.Node, ID: t.ID})
		d.AlsoAbout(t.ServiceKey)
	}
	return d
}

// AlsoAbout notes a further service that must be read again, and be in sight, for a verdict on the finding.
func (d *Draft) AlsoAbout(service catalog.ServiceKey) {
	if service != d.ServiceKey() && !slices.Contains(d.Services, service) {
		d.Services = append(d.Services, service)
	}
}

// MoveToNode makes a node the subject of the finding. A node with no name stands for its whole site.
func (d *Draft) MoveToNode(node catalog.NodeKey) {
	former := d.ServiceKey()
	d.Scope = node.Scope()
	d.Service = ""
	d.Node = node.Name
	if former.Name != "" {
		d.AlsoAbout(former)
	}
}

// RestsOn notes a source without which the finding would not have been made, so that it is read again first.
// The source of a finding's spec needs no such note.
func (d *Draft) RestsOn(kind evidence.Kind) {
	if !evidence.RestsOn(&d.Finding, kind) {
		d.Evidence = append(slices.Clip(d.Evidence), kind.Name())
	}
}

// Replace makes an open finding, which may be nil, part of this one.
func (d *Draft) Replace(open *finding.Finding) {
	if open != nil && !slices.Contains(d.Replaces, open) {
		d.Replaces = append(d.Replaces, open)
	}
}

// MustLast makes the finding wait until one of its symptoms has lasted.
func (d *Draft) MustLast(symptom finding.Symptom, meanwhile finding.Meanwhile) {
	d.Wait.Symptoms = append(d.Wait.Symptoms, symptom)
	d.Wait.Meanwhile = meanwhile
}

// shorterWait is that of a finding which two drafts make. It is believed as soon as either would be.
func shorterWait(a, b finding.Wait) finding.Wait {
	switch {
	case len(a.Symptoms) > 0 && len(b.Symptoms) > 0:
		a.Symptoms = slices.Concat(a.Symptoms, b.Symptoms)
		return a
	case len(a.Symptoms) == 0 && a.For == 0:
		return a
	case len(b.Symptoms) > 0, b.For < a.For, b.For == 0:
		return b
	}
	return a
}

// merge takes in another draft with the same ID. The worse of the two names the instances of both.
func (d *Draft) merge(other Draft) {
	if other.Severity > d.Severity {
		*d, other = other, *d
	}
	for _, i := range other.Instances {
		if len(d.Instances) < finding.MaxInstances && !slices.Contains(d.Instances, i) {
			d.Instances = append(slices.Clip(d.Instances), i)
		}
	}
	d.Count = max(d.Count, other.Count)
	d.Down = d.Down || other.Down
	if other.Severity == d.Severity {
		d.Wait = shorterWait(d.Wait, other.Wait)
	}
	d.AccountsFor = append(slices.Clip(d.AccountsFor), other.AccountsFor...)
}
