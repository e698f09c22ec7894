package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// fieldDrift gathers the instances of a service that differ in one field.
type fieldDrift struct {
	difference
	expectation *spec.Service
	instances   []*catalog.Instance
	// settled is true if any of them cannot be put down to a rollout.
	settled bool
}

// driftOf makes the rule that reports one kind of difference: one finding for each service and field.
func driftOf(rule string) func(*pass, RuleSettings) []finding.Finding {
	return func(p *pass, _ RuleSettings) (findings []finding.Finding) {
		for _, s := range p.services {
			for _, d := range p.fieldDrifts(s, rule) {
				slices.SortFunc(d.instances, catalog.CompareInstances)
				f := p.about(slices.Compact(d.instances)...)
				f.Field, f.Expected, f.Actual, f.Source = d.field, d.expected, d.actual, sourceOf(d.expectation, d.field)
				f.Message = fmt.Sprintf("%s on %d of %s", describeDifference(d.difference), f.Count, counted(len(s.instances), "instance"))
				f.Advice = repairAdvice(rule, f.Writer)
				if !d.settled {
					p.allowRollout(rule, &f)
				}
				findings = append(findings, f)
			}
		}
		return findings
	}
}

func (p *pass) fieldDrifts(s *service, rule string) (drifts []*fieldDrift) {
	var byField map[string]*fieldDrift
	for _, slot := range s.slots {
		for _, off := range slot.drifted {
			for _, d := range off.differences {
				if d.rule != rule {
					continue
				}
				if byField == nil {
					byField = map[string]*fieldDrift{}
				}
				if byField[d.field] == nil {
					byField[d.field] = &fieldDrift{difference: d, expectation: off.expectation}
					drifts = append(drifts, byField[d.field])
				}
				drift := byField[d.field]
				drift.instances = append(drift.instances, off.instance)
				drift.settled = drift.settled || !p.mayBeRollingOut(off.expectation)
			}
		}
	}
	return drifts
}

func sourceOf(e *spec.Service, field string) finding.Source {
	parent, _, _ := strings.Cut(field, ".")
	return finding.Source{File: e.Source.File, Line: cmp.Or(e.Lines[field], e.Lines[parent], e.Source.Line)}
}

func describeDifference(d difference) string {
	switch {
	case d.rule == tagOrderID:
		return "the tags are in another order"
	case d.rule == checkDriftID:
		return "a declared check is not registered"
	case d.actual.Kind == catalog.AbsentValue:
		return d.field + " is absent"
	case d.expected.Kind == catalog.AbsentValue:
		return d.field + " is not declared, but is set"
	case d.actual.Kind == catalog.ListValue:
		return "the " + d.field + " differ"
	}
	return d.field + " differs"
}

// repairAdvice says how to make the writer register again.
func repairAdvice(rule string, writer catalog.Writer) string {
	const orSpec = ", or update the spec if the catalog is right."
	switch writer {
	case catalog.WriterNomad:
		if rule == tagOrderID {
			return "Nomad compares tags as sets and never repairs their order. Replace the allocations (nomad job restart -reschedule)" + orSpec
		}
		return "Run the job as it is written (nomad job run)" + orSpec
	case catalog.WriterTerraform:
		return "Apply the Terraform configuration again" + orSpec
	case catalog.WriterK8sSync, catalog.WriterK8sInject, catalog.WriterK8s:
		return "Correct the Kubernetes resource or its consul.hashicorp.com annotations" + orSpec
	case catalog.WriterAgent:
		return "Correct the service's definition on its agent and run consul reload" + orSpec
	default:
		return "Correct whatever registers the service" + orSpec
	}
}

// siblingOrder finds instances of a service that no spec names which hold the same tags in different orders.
func siblingOrder(p *pass, s *service) []finding.Finding {
	first := s.instances[0].Tags
	if len(s.expected) > 0 || !slices.ContainsFunc(s.instances, func(i *catalog.Instance) bool { return !slices.Equal(i.Tags, first) }) {
		return nil
	}
	type order struct{ set, list string }
	orders, holders := make([]order, len(s.instances)), map[order]int{}
	usual := map[string]int{}
	for at, i := range s.instances {
		o := order{strings.Join(slices.Sorted(slices.Values(i.Tags)), "\x00"), strings.Join(i.Tags, "\x00")}
		orders[at] = o
		holders[o]++
		if leader, seen := usual[o.set]; !seen || holders[o] > holders[orders[leader]] {
			usual[o.set] = at
		}
	}
	var odd []*catalog.Instance
	var expected []string
	for at, o := range orders {
		if leader := usual[o.set]; o != orders[leader] {
			if odd = append(odd, s.instances[at]); len(odd) == 1 {
				expected = s.instances[leader].Tags
			}
		}
	}
	if len(odd) == 0 {
		return nil
	}
	f := p.about(odd...)
	f.Severity, f.Field, f.Expected, f.Actual = finding.Info, "tags", catalog.List(expected), catalog.List(odd[0].Tags)
	f.Message = fmt.Sprintf("the tags are in another order than their siblings' on %d of %s", len(odd), counted(len(s.instances), "instance"))
	f.Advice = "Register the tags in one order everywhere: templates that read them by position differ from node to node."
	return []finding.Finding{f}
}

func namespaceDrift(p *pass, settings RuleSettings) (findings []finding.Finding) {
	strayed := map[string]bool{}
	for _, c := range p.claims {
		if c.strayed {
			strayed[c.Name.String()] = true
		}
	}
	for _, c := range p.claims {
		// A sidecar goes wherever its service goes.
		if !c.strayed || c.Parent != nil && strayed[c.Parent.String()] {
			continue
		}
		for _, slot := range c.slots {
			if len(slot.instances) == 0 {
				continue
			}
			f := p.about(slot.instances...)
			field, want, have := "namespace", c.Scope.Namespace, f.Namespace
			if !fits(c.Scope.Partition, f.Partition) {
				field, want, have = "partition", c.Scope.Partition, f.Partition
			}
			f.Field, f.Expected, f.Actual, f.Source = field, catalog.Text(want), catalog.Text(have), sourceOf(c.Service, field)
			f.Message = fmt.Sprintf("expected in %s %q and found in %q", field, want, have)
			f.Advice = fmt.Sprintf("Register it in the right %s (a token without one writes to its own), or update the spec.", field)
			if !p.Snapshot.Coverage.Site(f.Scope).Enterprise {
				f.Advice = fmt.Sprintf("This Consul has no %ss, so the spec's was ignored. Take it out of the spec, or use Consul Enterprise.", field)
			}
			findings = append(findings, f)
		}
	}
	return append(findings, entryNamespaceDrift(p, settings)...)
}

func duplicateOwner(p *pass, settings RuleSettings) (findings []finding.Finding) {
	first := map[catalog.InstanceKey]*claim{}
	for _, c := range p.claims {
		if !namesOneInstance(c.Service) || len(c.sites) == 0 {
			continue
		}
		key := catalog.InstanceKey{Scope: c.place().Scope, Node: strings.ToLower(c.Node), ID: c.ID.String()}
		other := first[key]
		if other == nil {
			first[key] = c
			continue
		}
		if field := disagreement(other.Service, c.Service); field != "" {
			findings = append(findings, finding.Finding{
				Scope: key.Scope, Service: other.Name.String(), Field: "owner", Count: 1, Source: c.Source, Writer: writerOfOrigin(c.Origin),
				Instances: []finding.Instance{{Node: c.Node, ID: key.ID}},
				Expected:  catalog.Text("one declaration"), Actual: catalog.List([]string{other.Source.String(), c.Source.String()}),
				Message: "two specs declare one instance and disagree on its " + field,
				Advice:  "Keep one of the two declarations: each writer undoes the other's work.",
			})
		}
	}
	return append(findings, entryDuplicateOwners(p, settings)...)
}

func namesOneInstance(e *spec.Service) bool { return e.Node != "" && e.ID != nil && e.ID.Known() }

// disagreement names a field that both declare, and differently.
func disagreement(a, b *spec.Service) string {
	differ := func(x, y spec.Pattern) bool { return !x.Match(y.String()) && !y.Match(x.String()) }
	within := func(x, y *spec.Service) bool {
		texts := patternTexts(y.Tags.Items)
		return inOrder(x.Tags, texts) || (!x.Tags.Ordered || !y.Tags.Ordered) && mismatches(x.Tags, texts) == 0
	}
	switch {
	case differ(a.Name, b.Name):
		return "name"
	case a.Port != nil && b.Port != nil && *a.Port != *b.Port:
		return "port"
	case a.Address != nil && b.Address != nil && differ(*a.Address, *b.Address):
		return "address"
	case a.Tags != nil && b.Tags != nil && !within(a, b) && !within(b, a):
		return "tags"
	}
	for key, value := range a.Meta.Values {
		if other, declared := b.Meta.Values[key]; declared && differ(value, other) {
			return "meta"
		}
	}
	return ""
}

// writerOfOrigin tells who should have registered what is absent.
func writerOfOrigin(origin spec.Origin) catalog.Writer {
	switch origin {
	case spec.NomadFile, spec.NomadLive:
		return catalog.WriterNomad
	case spec.Terraform:
		return catalog.WriterTerraform
	case spec.ConsulFile:
		return catalog.WriterAgent
	case spec.Kubernetes:
		return catalog.WriterK8s
	default:
		return catalog.WriterUnknown
	}
}
