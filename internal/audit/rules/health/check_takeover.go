package health

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/drift"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// CheckTakeover is the rule check-takeover.
var CheckTakeover = &audit.Rule{
	ID: "check-takeover", Severity: finding.Warning,
	Summary: "One service has taken over the ID of another's check",
	Explanation: `Fires when an instance has no check, and the check that was registered with it now belongs to a newer instance of another service. A check's ID is unique on its node, so a second service with the same check ID takes it away. Consul then hands out the first service whatever state it is in.

It cannot see the loss of a check that was registered apart from its instance.

Example: web and then api are registered on one node, each with a check whose ID is health. That is a warning on web.

Give each check an ID of its own, or leave the ID out, and register both services again.`,
	Check:    findTakenChecks,
	Explains: audit.Effects{Rules: []*audit.Rule{drift.CheckDrift}},
}

func findTakenChecks(in *audit.Input) audit.Result {
	// A write is one registration, of an instance with its checks.
	type write struct {
		node  catalog.NodeKey
		index uint64
	}
	type takenCheck struct {
		id string
		by *catalog.Instance
	}
	var result audit.Result
	taken := map[write]takenCheck{}
	for _, s := range in.Services {
		for _, i := range s.Instances {
			for _, c := range i.Checks {
				if c.Create != 0 && c.Create < i.Create {
					taken[write{i.NodeKey(), c.Create}] = takenCheck{c.ID, i}
				}
			}
		}
	}
	for _, s := range in.Services {
		for _, i := range s.Instances {
			if len(taken) == 0 || len(i.Checks) > 0 {
				continue
			}
			if c, found := taken[write{i.NodeKey(), i.Create}]; found && c.by.Service != i.Service {
				f := in.About(i)
				f.AlsoAbout(c.by.ServiceKey())
				f.AccountsFor = []audit.Target{{Node: i.NodeKey(), ID: i.ID}}
				f.Message = fmt.Sprintf("it has no check: the service %q has taken over the check ID %q", c.by.Service, c.id)
				f.Advice = "Give each check on a node an ID of its own, or leave the ID out. Then register both services again."
				result.Add(f)
			}
		}
	}
	// Removing the service that took the check removes the check too, and gives nothing back.
	for _, open := range in.Open {
		if slices.ContainsFunc(namedBy(in, open), func(i *catalog.Instance) bool { return len(i.Checks) == 0 }) {
			result.NotChecked(open, "it still has no check")
		}
	}
	return result
}
