package drift

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
)

// InstanceCount is the rule instance-count.
var InstanceCount = &audit.Rule{
	ID: "instance-count", Severity: finding.Warning, Requires: "specs", Needs: allSpecs,
	Summary:     "A service has too few or too many instances",
	Explanation: `Counts registered instances, whatever their health, in each datacenter that has the service. A Nomad job's count is the total of all datacenters, unless each runs the whole job, and its range allows for canaries and scaling. Where the specs name every instance of a service, as Terraform does, any further instance is one too many.`,
	Check:       findMiscounts,
}

func findMiscounts(in *audit.Input) audit.Result {
	type counted struct {
		catalog.ServiceKey
		count int
	}
	var result audit.Result
	unseen := audit.Unseen{}
	miscounted := map[counted]bool{}
	for _, s := range in.Services {
		for _, slot := range s.Slots {
			e := slot.Alternatives[0]
			if total := jobTotals(in.Facts)[slot]; total != nil {
				if total.counted != s {
					why := "the job's total is wrong, and is reported in " + total.counted.Datacenter
					result.NotChecked(total.ifWrong(in.Earlier(countOf(s))), why)
					continue
				}
				slot = total.slot
			}
			n := len(slot.Instances)
			if !slot.Selects || !slot.Short() && n <= slot.Count.Max {
				continue
			}
			// Services are sorted, so a sidecar comes after its service.
			miscounted[counted{s.ServiceKey, n}] = true
			if e.Parent != nil && miscounted[counted{catalog.ServiceKey{Scope: s.Scope, Name: e.Parent.String()}, n}] {
				result.NotChecked(in.Earlier(countOf(s)), "its service has the same wrong count")
				continue
			}
			if slot.Short() && mayRunUnseen(in.Facts, e) {
				result.NotChecked(in.Earlier(countOf(s)), "its job may run in a datacenter that could not be seen")
				continue
			}
			if slot.Short() && !in.Snapshot.Coverage.SeesService(s.ServiceKey) {
				unseen.Add(s.Name, in.Snapshot.Coverage.Site(s.Scope))
				result.Verify = append(result.Verify, s.ServiceKey)
				result.NotChecked(in.Earlier(countOf(s)), "some of its instances may be out of sight")
				continue
			}
			f := miscount(in, s, slot.Instances, slot.Count, e)
			if mayBeRollingOut(in.Facts, e) {
				allowRollout(&f)
			}
			if slot.Short() {
				allowForUnasked(in.Facts, e, &f)
			}
			result.Add(f)
		}
		// A partial spec names only some of the instances.
		if extra := undeclared(s); len(extra) > 0 && len(in.Specs.Partial) == 0 {
			declared := len(s.Instances) - len(extra)
			f := miscount(in, s, s.Instances, spec.Range{Min: declared, Max: declared}, s.Expected[0])
			f.Instances = in.About(extra...).Instances
			f.Message = phrase.Count(len(extra), "instance") + " beside those that the spec declares"
			result.Add(f)
		}
	}
	result.Unchecked = unseen.Failures(in.Facts, "instance count")
	keepWhatFellToNone(in, &result)
	return result
}

// keepWhatFellToNone keeps a count open when its spec's last instance goes, and only those of others are left.
func keepWhatFellToNone(in *audit.Input, result *audit.Result) {
	for _, open := range in.Open {
		s := in.Service(open.ServiceKey())
		emptied := func(slot *audit.Slot) bool {
			return !slot.Selects && slot.Count.Min > 0 && slot.Alternatives[0].Source.File == open.Source.File
		}
		if s != nil && slices.ContainsFunc(s.Slots, emptied) {
			result.NotChecked(open, "nothing is registered of part of its spec")
		}
	}
}

func countOf(s *audit.Service) finding.Finding {
	return finding.Finding{Scope: s.Scope, Service: s.Name, Field: "count"}
}

func miscount(in *audit.Input, s *audit.Service, instances []*catalog.Instance, want spec.Range, e *spec.Service) audit.Draft {
	f := audit.Draft{Finding: countOf(s)}
	f.Writer = in.Snapshot.Writer(s.Instances[0])
	if len(instances) > 0 {
		f = in.About(instances...)
		f.Field = countOf(s).Field
	}
	f.Expected = countValue(want)
	f.Actual = catalog.Number(len(instances))
	f.Source = sourceOf(e, f.Field)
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
func undeclared(s *audit.Service) []*catalog.Instance {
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
