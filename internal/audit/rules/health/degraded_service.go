package health

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/audit/rules/drift"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/workload"
)

// DegradedService is the rule degraded-service.
var DegradedService = &audit.Rule{
	ID: "degraded-service", Severity: finding.Warning, Window: 5 * time.Minute,
	Announced: "after the hold; after 2 minutes for a new instance, and 5 for one that is not registered",
	Summary:   "A service is served by at most half of its instances, or keeps going down for a moment",
	Explanation: `Fires when Consul would hand out at most half as many instances as are wanted. A live scheduler or a spec's count says how many that is. Without either, it is as many as were seen to serve together for a minute. It also fires when every instance in service has a warning, and when the service was down for a third of the window, in three or more spells.

It leaves out maintenance, batch jobs, a rollout that a live scheduler reports, and a service whose spec sets healthy. One passing instance beside others that were never seen to pass may be a leader with its standbys, and is only info.

Example: web has four passing instances, and two go critical. That is a warning. If only one does, this rule finds nothing.

Repair what the failing checks report. To accept fewer instances, set healthy in a spec file.`,
	Needs: []evidence.Kind{evidence.Specs, evidence.Nomad, evidence.Kubernetes}, Check: findDegradedServices, SidecarFollows: true,
	Worsens:  finding.ByDistance,
	Explains: audit.Effects{Rules: []*audit.Rule{drift.InstanceCount}},
}

// capacity is how much of a service is left.
type capacity struct {
	*match.Service
	intent workload.Intent
	// served counts what Consul would hand out, and passing those of them without a warning.
	served, passing int
	// failing are critical, and excused counts those that are out of service on purpose or by design.
	failing []*catalog.Instance
	excused int
}

func findDegradedServices(in *audit.Input) audit.Result {
	var result audit.Result
	unsteady := servicesWithHealthChanges(in)
	for _, s := range in.Services {
		c := capacityOf(in, s)
		isWhole := c.passing > 0 && len(c.failing) == 0 && c.served >= c.intent.Wanted()
		if isWhole && !unsteady[s.ServiceKey] {
			continue
		}
		if !c.isJudged(in) {
			continue
		}
		own := in.ForService(s.ServiceKey)
		if f, isUnsteady := c.spellsFinding(own); isUnsteady {
			result.Add(f)
			continue
		}
		switch {
		case c.served == 0:
			result.NotChecked(earlierOn(in, s), "the service is down")
		case c.intent.IsRollingOut():
			result.NotChecked(earlierOn(in, s), "it is being rolled out")
		default:
			result.Add(c.findings(in)...)
		}
	}
	for _, open := range in.Open {
		judgeSpells(in, open, &result)
		judgeGone(in, open, &result)
	}
	return result
}

func capacityOf(in *audit.Input, s *match.Service) capacity {
	c := capacity{Service: s}
	if !in.Workload.IsEmpty() {
		c.intent = in.Workload.IntentOf(s.ServiceKey)
	}
	for _, i := range s.Instances {
		switch health := in.Snapshot.Health(i); {
		case health == catalog.Passing:
			c.passing++
			c.served++
		case health == catalog.Warning:
			c.served++
		case isOutOnPurpose(in, i), isStandby(in, i):
			c.excused++
		default:
			c.failing = append(c.failing, i)
		}
	}
	return c
}

func (c capacity) isJudged(in *audit.Input) bool {
	setsItsOwnLeast := slices.ContainsFunc(c.Expected, func(e *spec.Service) bool { return e.Healthy != nil })
	isBatchWork := in.JobKind(c.Name, c.Instances[0].ID) == audit.BatchJob
	return !setsItsOwnLeast && !isBatchWork && in.Snapshot.Coverage.SeesService(c.ServiceKey)
}

// stated is how many instances a scheduler or a spec wants in service, or 0. What a spec misses is for instance-count.
func (c capacity) stated() int {
	if c.intent.IsKnown() && !c.intent.SpansDatacenters() {
		return c.intent.Wanted() - c.excused
	}
	stated := 0
	for _, slot := range c.Slots {
		if slot.Count != spec.AtLeastOne {
			stated += slot.Count.Min
		}
	}
	return min(stated, len(c.Instances)) - c.excused
}

func (c capacity) findings(in *audit.Input) []audit.Draft {
	before := c.servedBefore(in)
	wanted := c.stated()
	if wanted <= 0 {
		wanted = before
	}
	switch {
	case 2*c.served <= wanted:
		return []audit.Draft{c.halfFinding(in, wanted, before)}
	case c.passing == 0:
		return []audit.Draft{c.warningsFinding(in)}
	}
	return nil
}

func (c capacity) draft(in *audit.Input, named []*catalog.Instance, message string) audit.Draft {
	if len(named) == 0 {
		named = c.Instances
	}
	f := in.About(named...)
	f.Message = message
	f.Advice = repairAdvice
	f.LastChange = in.LastChange(c.ServiceKey)
	sayFailingChecks(in, &f, named)
	return f
}

func (c capacity) halfFinding(in *audit.Input, wanted, before int) audit.Draft {
	f := c.draft(in, c.failing, fmt.Sprintf("Consul would hand out only %d of %s", c.served, phrase.Count(wanted, "instance")))
	f.Expected = catalog.Number(wanted)
	f.Actual = catalog.Number(c.served)
	f.ValueLabels = [2]string{"wanted", "served"}
	f.ServedBefore = before
	absent := wanted - c.served - len(c.failing)
	f.Failing = absent <= 0
	for _, i := range c.failing {
		f.MustLast(allowForBlip(in, i, symptomOf(in, i)), finding.LeftPending)
	}
	for n := range absent {
		f.MustLast(finding.Symptom{What: "absent " + strconv.Itoa(n), MustLast: audit.StartUpInAll}, finding.LeftPending)
	}
	// It is believed once too few of the symptoms are young enough to come good.
	mayComeGood := wanted/2 - c.served
	f.Wait.Needed = len(f.Wait.Symptoms) - mayComeGood
	if absent > 0 {
		f.Absent = audit.Absence{Service: c.ServiceKey, Count: absent}
		f.Message += fmt.Sprintf("; %d are not registered", absent)
		f.Advice = "See why they do not run: " + c.intent[0].Inspect
		for _, i := range c.Instances {
			f.AccountsFor = append(f.AccountsFor, audit.Target{Node: i.NodeKey(), ID: i.ID})
		}
	}
	if why := c.intent.Unplaced(); why != "" {
		f.Message += "; they cannot be placed: " + why
	}
	if mayBeStandbys := c.served == 1 && before <= 1 && absent <= 0 && !c.hasFailedNode(); mayBeStandbys {
		f.Severity = finding.Info
		f.Message += "; the others were never seen to pass, and may be standbys"
	}
	return f
}

func (c capacity) hasFailedNode() bool {
	return slices.ContainsFunc(c.failing, func(i *catalog.Instance) bool { return i.Health() != catalog.Critical })
}

func (c capacity) warningsFinding(in *audit.Input) audit.Draft {
	warned := slices.DeleteFunc(slices.Clone(c.Instances), func(i *catalog.Instance) bool { return !in.InService(i) })
	return c.draft(in, warned, "every instance in service has a warning, so a query with ?passing finds none")
}
