package drift

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// InstanceCount is the rule instance-count.
var InstanceCount = &audit.Rule{
	ID: "instance-count", Severity: finding.Warning, Requires: "specs", Needs: allSpecs,
	Announced: "after the hold; after 30 minutes if it may be a rollout",
	Summary:   "A service has too few or too many instances",
	Explanation: `Fires when the number of registered instances, whatever their health, is outside what the spec allows. A spec file's count holds in each datacenter. A Nomad job's count is the total of all datacenters, and allows for canaries and scaling. Where the specs name every instance, as Terraform does, any further instance is one too many.

It is info for the first 30 minutes if a job file's group has one allocation that matches in full, or if a live scheduler is still starting or stopping instances. It stays info if as many run as the scheduler wants. If the scheduler cannot place them, there is no such wait.

Example: a spec file says count: 3, and 2 instances are registered. That is a warning. With 3 registered and one of them critical, this rule finds nothing.

Start or deregister instances, or correct the count.`,
	Check: findMiscounts, Worsens: finding.ByDistance,
}

// counter judges the counts of one audit.
type counter struct {
	*audit.Input
	result audit.Result
	unseen audit.Unseen
	// wrong holds each wrong count so far. Services are sorted, so a sidecar comes after its service.
	wrong map[wrongCount]bool
}

type wrongCount struct {
	catalog.ServiceKey
	count int
}

func findMiscounts(in *audit.Input) audit.Result {
	c := &counter{Input: in, unseen: audit.Unseen{}, wrong: map[wrongCount]bool{}}
	for _, s := range in.Services {
		for _, slot := range s.Slots {
			c.judgeSlot(s, slot)
		}
		c.judgeUndeclared(s)
	}
	c.result.Unchecked = c.unseen.Failures(in.Facts, "instance count")
	keepWhatFellToNone(in, &c.result)
	return c.result
}

// judgeSlot counts a job that runs in several datacenters as a whole, and in one of them only.
func (c *counter) judgeSlot(s *match.Service, slot *match.Slot) {
	want := slot.Alternatives[0]
	total, spansDatacenters := jobTotals(c.Facts)[slot]
	switch {
	case !spansDatacenters:
		c.judgeCount(s, slot, want)
	case total.counted == s:
		c.judgeCount(s, total.slot, want)
	case total.isWrong():
		c.result.NotChecked(c.Earlier(countOf(s)), "the job's total is wrong, and is reported in "+total.counted.Datacenter)
	}
}

func (c *counter) judgeCount(s *match.Service, slot *match.Slot, want *spec.Service) {
	count := len(slot.Instances)
	isRight := !slot.Short() && count <= slot.Count.Max
	if !slot.Selects || isRight {
		return
	}
	c.wrong[wrongCount{s.ServiceKey, count}] = true
	open := c.Earlier(countOf(s))
	switch {
	case want.Parent != nil && c.wrong[wrongCount{catalog.ServiceKey{Scope: s.Scope, Name: want.Parent.String()}, count}]:
		c.result.NotChecked(open, "its service has the same wrong count")
	case slot.Short() && mayRunUnseen(c.Facts, want):
		c.result.NotChecked(open, "its job may run in a datacenter that could not be seen")
	case slot.Short() && !c.Snapshot.Coverage.SeesService(s.ServiceKey):
		c.unseen.Add(s.Name, c.Snapshot.Coverage.Site(s.Scope))
		c.result.Verify = append(c.result.Verify, s.ServiceKey)
		c.result.NotChecked(open, "some of its instances may be out of sight")
	default:
		c.result.Add(c.finding(s, slot, want))
	}
}

func (c *counter) finding(s *match.Service, slot *match.Slot, want *spec.Service) audit.Draft {
	f := miscount(c.Input, s, slot.Instances, slot.Count, want)
	if intent := c.Workload.IntentFor(want); intent.IsKnown() {
		askSchedulerAboutCount(intent, len(slot.Instances), &f)
	} else if mayBeRollingOut(c.Facts, want) {
		allowRollout(&f)
	}
	if slot.Short() {
		allowForUnasked(c.Facts, want, &f)
	}
	return f
}

func (c *counter) judgeUndeclared(s *match.Service) {
	extra := undeclared(s)
	// A partial spec names only some of the instances.
	if len(extra) == 0 || len(c.Specs.Partial) > 0 {
		return
	}
	declared := len(s.Instances) - len(extra)
	f := miscount(c.Input, s, s.Instances, spec.Range{Min: declared, Max: declared}, s.Expected[0])
	f.Instances = c.About(extra...).Instances
	f.Message = phrase.Count(len(extra), "instance") + " beside those that the spec declares"
	c.result.Add(f)
}

// keepWhatFellToNone keeps a count open when its spec's last instance goes, and only those of others are left.
func keepWhatFellToNone(in *audit.Input, result *audit.Result) {
	for _, open := range in.Open {
		s := in.Service(open.ServiceKey())
		emptied := func(slot *match.Slot) bool {
			return !slot.Selects && slot.Count.Min > 0 && slot.Alternatives[0].Source.File == open.Source.File
		}
		if s != nil && slices.ContainsFunc(s.Slots, emptied) {
			result.NotChecked(open, "nothing is registered of part of its spec")
		}
	}
}

func countOf(s *match.Service) finding.Finding {
	return finding.Finding{Scope: s.Scope, Service: s.Name, Field: "count"}
}

func miscount(in *audit.Input, s *match.Service, instances []*catalog.Instance, want spec.Range, e *spec.Service) audit.Draft {
	f := audit.Draft{Finding: countOf(s)}
	f.Writer = in.Snapshot.Writer(s.Instances[0])
	if len(instances) > 0 {
		f = in.About(instances...)
		f.Field = countOf(s).Field
	}
	f.Expected = countValue(want)
	f.Actual = catalog.Number(len(instances))
	f.Source = e.SourceOf(f.Field)
	f.Message = fmt.Sprintf("%s registered, expected %s", phrase.Count(len(instances), "instance"), f.Expected.Text)
	if len(instances) > want.Max {
		f.Surplus = len(instances) - want.Max
		f.Advice = "Deregister the instances that are left over, or update the count in the spec."
	} else {
		f.Absent = audit.Absence{Service: s.ServiceKey, Count: want.Min - len(instances)}
		f.Advice = "Find the instances that stopped or failed to register, or update the count in the spec."
	}
	return f
}

// undeclared gives the instances beside those that the specs name, where they name every one.
func undeclared(s *match.Service) []*catalog.Instance {
	if len(s.Expected) == 0 || slices.ContainsFunc(s.Expected, func(e *spec.Service) bool { return !namesOneInstance(e) }) {
		return nil
	}
	taken := map[*catalog.Instance]bool{}
	for _, slot := range s.Slots {
		if !slot.Selects {
			return nil // It may be the absent one under another ID, which is reported as missing.
		}
		for _, i := range slot.Instances {
			taken[i] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(s.Instances), func(i *catalog.Instance) bool { return taken[i] })
}
